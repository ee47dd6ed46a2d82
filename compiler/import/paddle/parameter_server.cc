#include "compiler/import/paddle/parameter_server.h"

#include <algorithm>
#include <set>

#include "compiler/import/paddle/dataflow.h"
#include "core/error.h"
#include "core/suggest.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

using ops::SourceOp;
using ops::SourceProgram;

// The name of the table behind a pull that names none.
constexpr const char* kPulledTable = "embedding";
constexpr std::string_view kShowClickEntry = "show_click_entry:";

bool is_pull(const SourceOp& op) {
  return op.type == "pull_box_sparse" || op.type == "pull_gpups_sparse";
}

std::vector<std::string> arguments(const ops::Arguments& all, std::string_view parameter) {
  const auto found = all.find(parameter);
  return found == all.end() ? std::vector<std::string>{} : found->second;
}

class Rewriter {
 public:
  explicit Rewriter(RankProgram& program) : main_(program.main), startup_(program.startup) {}

  void run() {
    for (const SourceOp& op : main_.ops) {
      try {
        take(op);
      } catch (const InputError& error) {
        throw InputError("{}: {}", describe(main_, op), error.what());
      }
    }
    main_.ops = std::move(ops_);
    std::erase_if(startup_.ops, [&](const SourceOp& op) {
      return std::ranges::count(server_op_types(), op.type) > 0 ||
             std::ranges::any_of(
                 pulled_, [&](const auto& table) { return table.second == op.output("Out"); });
    });
  }

 private:
  void take(const SourceOp& op) {
    if (is_pull(op) || op.type == "distributed_lookup_table") {
      add_lookups(op);
    } else if (std::ranges::count(server_op_types(), op.type) == 0) {
      ops_.push_back(op);
    } else if (op.type.find("push") != std::string::npos) {
      add_gradients(op);
    }
  }

  void add_lookups(const SourceOp& op) {
    const std::vector<std::string> ids = arguments(op.inputs, "Ids");
    const std::vector<std::string> rows = arguments(op.outputs, is_pull(op) ? "Out" : "Outputs");
    const Dims widths = op.integers("size");
    if (ids.size() != rows.size() || (is_pull(op) && widths.empty())) {
      throw InputError("it needs one output and one size for each of Ids");
    }
    for (size_t i = 0; i < ids.size(); ++i) {
      const std::string table =
          is_pull(op) ? pulled_table(op, widths[std::min(i, widths.size() - 1)]) : op.input("W");
      SourceOp lookup = op;
      lookup.type = op.text("lookup_table_version", "lookup_table");
      if (!is_lookup(lookup)) throw InputError("{} is no lookup", quote(lookup.type));
      lookup.inputs = {{"Ids", {ids[i]}}, {"W", {table}}};
      lookup.outputs = {{"Out", {rows[i]}}};
      lookup.attributes["is_distributed"] = {{1}};
      lookups_by_ids_.emplace(ids[i], lookup);
      ops_.push_back(std::move(lookup));
    }
  }

  // All pulls share one server, and their W, if any, only stands in for it.
  const std::string& pulled_table(const SourceOp& op, int64_t width) {
    if (const auto found = pulled_.find(width); found != pulled_.end()) return found->second;
    std::string name = op.inputs.contains("W") ? op.input("W") : kPulledTable;
    if (!pulled_.empty()) name += fmt::format("_{}", width);
    if (main_.find(name) == nullptr) main_.variable_names.push_back(name);
    main_.variables[name] = {.name = name,
                             .is_tensor = true,
                             .type = ops::ElementType::kFloat32,
                             .dims = {1, width},
                             .persistable = true,
                             .is_parameter = true};
    return pulled_[width] = name;
  }

  void add_gradients(const SourceOp& push) {
    if (push.inputs.contains("Shows")) note_counts(push);
    for (const std::string& ids : arguments(push.inputs, "Ids")) {
      const auto [first, end] = lookups_by_ids_.equal_range(ids);
      for (auto found = first; found != end; ++found) {
        const SourceOp& lookup = found->second;
        ops_.push_back({.type = lookup.type + "_grad",
                        .index = push.index,
                        .role = ops::OpRole::kBackward,
                        .outputs = {{"W@GRAD", {gradient_name(lookup.input("W"))}}}});
      }
    }
  }

  // Fleet moves a ShowClickEntry from the lookups to their push.
  void note_counts(const SourceOp& push) {
    const std::vector<std::string> ids = arguments(push.inputs, "Ids");
    const std::string entry =
        fmt::format("{}{}:{}", kShowClickEntry, push.input("Shows"), push.input("Clicks"));
    for (SourceOp& op : ops_) {
      if (is_lookup(op) && std::ranges::count(ids, op.input("Ids")) > 0) {
        op.attributes["entry"] = {.texts = {entry}};
      }
    }
  }

  SourceProgram& main_;
  SourceProgram& startup_;
  std::vector<SourceOp> ops_;
  std::map<int64_t, std::string> pulled_;
  std::multimap<std::string, SourceOp> lookups_by_ids_;
};

bool is_served(const SourceOp& lookup) {
  return lookup.flag("is_distributed") ||
         (lookup.flag("remote_prefetch") && lookup.attributes.contains("entry"));
}

// The tables whose rows reach a cvm op, at most pooled on the way.
std::set<std::string> tables_with_counts(const SourceProgram& main) {
  std::map<std::string, std::string> table_behind;
  std::set<std::string> tables;
  for (const SourceOp& op : main.ops) {
    if (is_lookup(op)) table_behind[op.output("Out")] = table_of(main, op);
    for (const std::string& name : arguments(op.inputs, "X")) {
      const auto found = table_behind.find(name);
      if (found == table_behind.end()) continue;
      if (op.type == "cvm" || op.type == "fused_seqpool_cvm") tables.insert(found->second);
      if (op.type == "sequence_pool" || op.type.starts_with("reshape")) {
        table_behind[op.output("Out")] = found->second;
      }
    }
  }
  return tables;
}

void read_show_click_entry(const SourceOp& lookup, ops::Growth& growth) {
  const std::string entry = lookup.text("entry");
  const size_t colon = entry.find(':', kShowClickEntry.size());
  if (!entry.starts_with(kShowClickEntry) || colon == std::string::npos) return;
  growth.counts = true;
  growth.shows = entry.substr(kShowClickEntry.size(), colon - kShowClickEntry.size());
  growth.clicks = entry.substr(colon + 1);
}

}  // namespace

const std::vector<std::string>& server_op_types() {
  static const std::vector<std::string> types{"distributed_lookup_table",
                                              "pull_box_sparse",
                                              "pull_gpups_sparse",
                                              "distributed_push_sparse",
                                              "push_box_sparse",
                                              "push_gpups_sparse",
                                              "send",
                                              "send_barrier",
                                              "recv",
                                              "fetch_barrier",
                                              "fake_init"};
  return types;
}

void drop_parameter_server(RankProgram& program) { Rewriter(program).run(); }

bool is_lookup(const SourceOp& op) {
  return op.type == "lookup_table" || op.type == "lookup_table_v2";
}

std::string table_of(const SourceProgram& main, const SourceOp& lookup) {
  const std::string name = lookup.input("W");
  const ops::Variable* variable = main.find(name);
  if (variable != nullptr && variable->persistable) return name;
  for (const SourceOp& op : main.ops) {
    if (op.type == "cast" && op.output("Out") == name) return op.input("X");
  }
  return name;
}

std::set<std::string> tables_without_optimizer(const SourceProgram& main) {
  std::set<std::string> tables;
  for (const SourceOp& op : main.ops) {
    if (is_lookup(op) && is_served(op)) tables.insert(table_of(main, op));
  }
  for (const SourceOp& op : main.ops) tables.erase(op.output("ParamOut"));
  return tables;
}

void require_table(const SourceProgram& main, const std::string& field, const std::string& table) {
  std::set<std::string> tables;
  for (const SourceOp& op : main.ops) {
    const ops::Variable* found = is_lookup(op) ? main.find(table_of(main, op)) : nullptr;
    if (found != nullptr && found->persistable && found->dims.size() == 2)
      tables.insert(found->name);
  }
  if (tables.contains(table)) return;
  throw InputError("{}: {} has no table {}. {}", field, main.file, quote(table),
                   suggest(table, {tables.begin(), tables.end()}));
}

std::map<std::string, ops::Growth> growing_tables(const Paddle& options, const SourceProgram& main,
                                                  bool counts_shows) {
  std::map<std::string, ops::Growth> tables;
  for (const std::string& name : options.growing_table()) tables[name];
  for (const SourceOp& op : main.ops) {
    if (is_lookup(op) && is_served(op)) tables[table_of(main, op)];
  }
  for (const Paddle::HashedTable& hashed : options.hashed_table()) {
    if (std::ranges::count(options.growing_table(), hashed.name()) > 0) {
      throw InputError("paddle.growing_table: {} is a hashed_table too; keep one of the two",
                       quote(hashed.name()));
    }
    tables.erase(hashed.name());
  }
  const std::set<std::string> counting = tables_with_counts(main);
  for (auto& [name, growth] : tables) {
    require_table(main, "paddle.growing_table", name);
    growth.counts = counting.contains(name);
    for (const SourceOp& op : main.ops) {
      if (counts_shows && !growth.counts && is_lookup(op) && table_of(main, op) == name) {
        read_show_click_entry(op, growth);
      }
    }
  }
  return tables;
}

}  // namespace lockstep
