#include "compiler/passes/table_placement.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "core/network.h"
#include "core/table_work.h"

namespace lockstep {
namespace {

using namespace primitive;

class TableFinder {
 public:
  explicit TableFinder(const Graph& graph) : graph_(graph), live_(graph.live_nodes()) {}

  std::vector<FoundTable> run() && {
    for (int id = 0; id < graph_.size(); ++id) {
      if (live_[id]) note_table(graph_[id]);
    }
    for (int id = 0; id < graph_.size(); ++id) {
      if (live_[id]) note_other_uses(graph_[id]);
    }
    return std::move(tables_);
  }

 private:
  void note_table(const Node& node) {
    if (const auto* lookup = node.as<Lookup>(); lookup && graph_[node.inputs[0]].as<State>()) {
      add_bags(table_at(node.inputs[0]), lookup->bags);
    } else if (const auto* update = node.as<UpdateRows>()) {
      FoundTable& table = table_at(node.inputs[1]);
      add_bags(table, update->rows.bags);
      table.is_trained = true;
      for (int i = 2; i <= update->states; ++i)
        add_state(table_of_.at(node.inputs[1]), node.inputs[i]);
    }
  }

  void note_other_uses(const Node& node) {
    const auto* update = node.as<UpdateRows>();
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const bool by_rows = node.as<Lookup>() || (update && i >= 1 && i <= update->states);
      if (by_rows || !table_of_.contains(node.inputs[i])) continue;
      tables_[table_of_.at(node.inputs[i])].obstacle =
          fmt::format("{} uses all its rows", quote(node.source));
    }
  }

  FoundTable& table_at(int node) {
    if (!table_of_.contains(node)) {
      tables_.emplace_back();
      add_state(tables_.size() - 1, node);
    }
    return tables_[table_of_.at(node)];
  }

  void add_state(size_t table, int node) {
    table_of_[node] = table;
    tables_[table].nodes.push_back(node);
    tables_[table].layout.states.push_back(graph_.spec_of(node));
  }

  static void add_bags(FoundTable& table, const std::vector<BagSource>& bags) {
    for (const BagSource& bag : bags) {
      const bool keyed = bag.words - (bag.weighted ? 1 : 0) == 2;
      if (!table.bags.empty() && keyed != table.layout.grows)
        table.obstacle = "only some of its slots hold keys";
      table.layout.grows |= keyed;
      const auto same = std::ranges::find_if(table.bags, [&](const BagSource& other) {
        return other.column == bag.column && other.ragged == bag.ragged;
      });
      if (same == table.bags.end()) {
        table.bags.push_back(bag);
      } else if (same->first_row != bag.first_row || same->padding_id != bag.padding_id ||
                 (bag.padding_id >= 0 && same->trains_padding != bag.trains_padding)) {
        table.obstacle = "it reads one slot in two ways";
      }
    }
  }

  const Graph& graph_;
  std::vector<bool> live_;
  std::vector<FoundTable> tables_;
  std::map<int, size_t> table_of_;
};

// Gives each table, the smallest first, the fastest placement that still fits.
//
// On several ranks, a replicated table rounds its sums differently from the others. So free memory
// never decides that: only tables this small in all are candidates, and they must fit.
constexpr int64_t kMostReplicatedBytes = int64_t{128} << 20;

class Placer {
 public:
  Placer(const CompileOptions& options, const WholeStates& used_whole)
      : compile_(options),
        options_(options.tables),
        used_whole_(used_whole),
        left_{options_.device_bytes, options_.host_bytes},
        left_for_replicas_(std::min(kMostReplicatedBytes, options_.allowed_device_bytes)) {}

  int64_t rows_of(const TableLayout& table) const {
    return table.grows
               ? (options_.expected_rows > 0 ? options_.expected_rows : options_.keys.max_rows)
               : table.states[0].type.dims[0];
  }

  void place(FoundTable& found) {
    TableLayout& table = found.layout;
    if (const auto settled = options_.settled.find(table.name());
        settled != options_.settled.end()) {
      table.placement = settled->second.placement;
      table.exchange_keys = settled->second.exchange_keys;
      if (table.is_managed() && !found.obstacle.empty()) refuse_obstacle(found);
      return;
    }
    if (options_.placement) {
      table.placement = *options_.placement;
      table.reason = "strategy.tables says so";
    } else if (found.is_trained && table.ranks > 1 && !table.grows) {
      choose_by_cost(found);
    } else {
      choose_by_size(found);
    }
    if (found.obstacle.empty() && table.is_managed() && is_whole_elsewhere(table))
      found.obstacle = "evaluation uses all its rows";
    if (!found.obstacle.empty()) {
      if (table.grows) refuse_obstacle(found);
      table.placement = TablePlacement::kReplicated;
      table.reason = found.obstacle;
    }
    if (table.ranks == 1 && table.placement == TablePlacement::kSharded) {
      table.placement = TablePlacement::kReplicated;
      table.reason = "there is one rank";
    }
    table.planned_rows = rows_of(table);
    const TableBytes bytes = table.bytes = table_bytes(table, table.planned_rows, options_);
    if (!fits(table)) refuse_size(found, bytes);
    left_ = {left_.device - bytes.device, left_.host - bytes.host};
  }

 private:
  bool fits(const TableLayout& table) const {
    const TableBytes bytes = table_bytes(table, rows_of(table), options_);
    return bytes.device <= left_.device && bytes.host <= left_.host;
  }

  bool is_whole_elsewhere(const TableLayout& table) {
    if (!whole_) whole_ = used_whole_();
    return whole_->contains(table.name());
  }

  void choose_by_cost(FoundTable& found) {
    TableLayout& table = found.layout;
    const auto whole = [](const TableCosts& costs) {
      return std::min(costs.summed, costs.gathered);
    };
    const TableCosts costs = costs_of(found.use, compile_);
    CompileOptions on_one_host = compile_;
    on_one_host.ranks = std::min(compile_.ranks, kUsualRanksPerHost);
    const TableCosts fewer = costs_of(found.use, on_one_host);
    const int64_t bytes = rows_of(table) * table.row_bytes();
    table.reason =
        fmt::format("a modelled step spends {:.0f} us on it sharded, and {:.0f} us whole",
                    costs.sharded, whole(costs));
    if (whole(costs) > costs.sharded) return spread(table);
    if (whole(fewer) > fewer.sharded) {
      table.reason += ", but whole it would make a rank send and hold more than on fewer ranks";
    } else if (bytes > left_for_replicas_) {
      table.reason +=
          fmt::format(", but only {} bytes are left for whole tables", left_for_replicas_);
    } else {
      left_for_replicas_ -= bytes;
      return;
    }
    spread(table);
  }

  void choose_by_size(FoundTable& found) const {
    TableLayout& table = found.layout;
    if (rows_of(table) == 0) {
      table.placement = TablePlacement::kSharded;
      table.reason = "it has no strategy.expected_rows, so it gets all the free memory";
      return;
    }
    if (found.is_trained && table.ranks > 1) {
      table.reason = "every copy of a table that grows would take in the keys of all ranks";
    } else if (fits(table)) {
      table.reason = "it fits on one device";
      return;
    } else {
      table.reason =
          fmt::format("it does not fit in the {} bytes left on one device", left_.device);
    }
    spread(table);
  }

  // These two placements give the same bytes.
  void spread(TableLayout& table) const {
    table.placement = TablePlacement::kSharded;
    if (fits(table)) return;
    table.placement = TablePlacement::kHost;
    table.reason = fmt::format("it does not fit in the {} bytes left on each device", left_.device);
  }

  [[noreturn]] static void refuse_obstacle(const FoundTable& found) {
    throw InputError(
        "the table {} cannot grow or leave the device, since {}; change that, or give it a fixed "
        "number of rows",
        quote(found.layout.name()), found.obstacle);
  }

  [[noreturn]] void refuse_size(const FoundTable& found, const TableBytes& bytes) const {
    const TableLayout& table = found.layout;
    const bool on_host = bytes.host > left_.host;
    std::string cure = "use more ranks, fewer rows, or table_optimizer { rowwise_adagrad {} }";
    if (!found.obstacle.empty()) {
      cure = fmt::format("it stays whole on each device since {}, so give it fewer rows",
                         found.obstacle);
    } else if (table.placement != TablePlacement::kHost) {
      cure = fmt::format("set strategy.tables to {} or HOST, or {}",
                         options_.placement ? "AUTO" : "SHARDED", cure);
    } else if (!on_host) {
      cure = "lower strategy.table_cache_fraction, or " + cure;
    }
    throw InputError(
        "the table {} needs {} bytes of {} memory on each rank, and {} are free for it; {}",
        quote(table.name()), on_host ? bytes.host : bytes.device, on_host ? "host" : "device",
        on_host ? left_.host : left_.device, cure);
  }

  const CompileOptions& compile_;
  const TableOptions& options_;
  const WholeStates& used_whole_;
  std::optional<std::set<std::string>> whole_;
  TableBytes left_;
  int64_t left_for_replicas_;
};

std::string general_obstacle(const Graph& graph, const CompileOptions& options,
                             const TableLayout& table) {
  if (graph.for_one_rank() && options.ranks > 1) return "the program brings its own collectives";
  if (std::ssize(table.states) > kMaxTableStates) return "its optimizer has too many states";
  const StateSpec& weights = table.states[0];
  if (weights.type.dims[0] > (table.grows ? kMaxTableParts : kMaxManagedRows * options.ranks)) {
    return table.grows ? fmt::format("it has over {} slots", kMaxTableParts)
                       : "a rank would hold over 2^31 rows";
  }
  return "";
}

// The ids in a step of all ranks. Results depend on this guess, so it comes from the job alone, and
// not from the batches that a rank has seen.
int64_t usual_ids(const FoundTable& found, const TableOptions& options) {
  int64_t ids = 0;
  for (const BagSource& bag : found.bags) ids += bag.ragged ? kAssumedIdsInBag : 1;
  return ids * options.batch_rows;
}

}  // namespace

std::vector<FoundTable> place_tables(const Graph& graph, Mode mode, const CompileOptions& options,
                                     const WholeStates& used_whole) {
  std::vector<FoundTable> tables = TableFinder(graph).run();
  Placer placer(options, used_whole);
  for (FoundTable& found : tables) {
    TableLayout& table = found.layout;
    table.counted_columns = table.states[0].counted_columns;
    table.rank = options.rank;
    table.ranks = options.ranks;
    table.step_keys = std::max<int64_t>(
        graph.row_capacity() * graph.schema().id_columns() + options.ragged_id_capacity, 1);
    if (std::ranges::any_of(found.bags, is_drawn)) table.step_keys += graph.list_sizes().drawn;
    if (table.grows && mode == Mode::kTrain) {
      table.waiting = waiting_limit(options.tables.keys, usual_ids(found, options.tables));
    }
    const Dims& dims = table.states[0].type.dims;
    found.use = estimate_use({dims[0], dims[1], table.row_bytes()}, graph, found.bags, table.grows);
    if (found.obstacle.empty()) found.obstacle = general_obstacle(graph, options, table);
  }
  std::ranges::stable_sort(tables, {}, [&](const FoundTable& found) {
    return placer.rows_of(found.layout) * found.layout.row_bytes();
  });
  for (FoundTable& found : tables) placer.place(found);
  return tables;
}

std::set<std::string> states_used_whole(const Graph& graph) {
  std::set<std::string> names;
  const std::vector<bool> live = graph.live_nodes();
  for (int id = 0; id < graph.size(); ++id) {
    if (!live[id] || graph[id].is<Lookup, UpdateRows>()) continue;
    for (const int input : graph[id].inputs) {
      if (graph[input].is<State>()) names.insert(graph.spec_of(input).name);
    }
  }
  return names;
}

}  // namespace lockstep
