#include "compiler/passes/table_placement.h"

#include <algorithm>
#include <map>

#include "base/error.h"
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
class Placer {
 public:
  explicit Placer(const CompileOptions& options)
      : options_(options.tables), left_{options_.device_bytes, options_.host_bytes} {}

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
    if (!found.obstacle.empty()) {
      if (table.grows) refuse_obstacle(found);
      table.reason = found.obstacle;
    } else if (options_.placement) {
      table.placement = *options_.placement;
      table.reason = "strategy.tables says so";
    } else {
      choose(table);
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

  void choose(TableLayout& table) const {
    if (rows_of(table) == 0) {
      table.placement = TablePlacement::kSharded;
      table.reason = "it has no strategy.expected_rows, so it gets all the room there is";
      return;
    }
    table.reason = "it fits on one device";
    if (fits(table)) return;
    table.placement = TablePlacement::kSharded;
    table.reason = fmt::format("it does not fit in the {} bytes left on one device", left_.device);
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
      cure = "set strategy.tables to AUTO or HOST, or " + cure;
    } else if (!on_host) {
      cure = "lower strategy.table_cache_fraction, or " + cure;
    }
    throw InputError(
        "the table {} needs {} bytes of {} memory on each rank, and {} are free for it; {}",
        quote(table.name()), on_host ? bytes.host : bytes.device, on_host ? "host" : "device",
        on_host ? left_.host : left_.device, cure);
  }

  const TableOptions& options_;
  TableBytes left_;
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

std::vector<FoundTable> place_tables(const Graph& graph, Mode mode, const CompileOptions& options) {
  std::vector<FoundTable> tables = TableFinder(graph).run();
  Placer placer(options);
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
    if (found.obstacle.empty()) found.obstacle = general_obstacle(graph, options, table);
  }
  std::ranges::stable_sort(tables, {}, [&](const FoundTable& found) {
    return placer.rows_of(found.layout) * found.layout.row_bytes();
  });
  for (FoundTable& found : tables) placer.place(found);
  return tables;
}

}  // namespace lockstep
