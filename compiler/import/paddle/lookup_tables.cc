#include "compiler/import/paddle/lookup_tables.h"

#include <algorithm>
#include <vector>

#include "compiler/import/paddle/dataflow.h"
#include "core/error.h"
#include "core/suggest.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

using ops::SourceOp;
using ops::SourceProgram;

// Each lookup with its table, which it may read through a cast. They are in the program's order,
// since they point into one array.
using Lookups = std::map<const SourceOp*, std::string>;

Lookups lookups_of(const SourceProgram& main) {
  std::map<std::string, std::string> cast_from;
  for (const SourceOp& op : main.ops) {
    if (op.type == "cast") cast_from.try_emplace(op.output("Out"), op.input("X"));
  }
  Lookups lookups;
  for (const SourceOp& op : main.ops) {
    if (!is_lookup(op)) continue;
    const std::string name = op.input("W");
    const auto cast = cast_from.find(name);
    lookups[&op] = main.is_persistable(name) || cast == cast_from.end() ? name : cast->second;
  }
  return lookups;
}

bool is_served(const SourceOp& lookup) {
  return lookup.flag("is_distributed") ||
         (lookup.flag("remote_prefetch") && lookup.attributes.contains("entry"));
}

// The tables whose rows reach a cvm op, at most pooled on the way.
std::set<std::string> tables_with_counts(const SourceProgram& main, const Lookups& lookups) {
  std::map<std::string, std::string> table_behind;
  std::set<std::string> tables;
  for (const SourceOp& op : main.ops) {
    if (is_lookup(op)) table_behind[op.output("Out")] = lookups.at(&op);
    for (const std::string& name : op.inputs_under("X")) {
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

std::set<std::string> stored_matrices(const SourceProgram& main, const Lookups& lookups) {
  std::set<std::string> matrices;
  for (const auto& [op, table] : lookups) {
    if (is_stored(main, table) && main.find(table)->dims.size() == 2) matrices.insert(table);
  }
  return matrices;
}

}  // namespace

bool is_lookup(const SourceOp& op) {
  return op.type == "lookup_table" || op.type == "lookup_table_v2";
}

std::set<std::string> tables_without_optimizer(const SourceProgram& main) {
  std::set<std::string> tables;
  for (const auto& [op, table] : lookups_of(main)) {
    if (is_served(*op)) tables.insert(table);
  }
  for (const SourceOp& op : main.ops) tables.erase(op.output("ParamOut"));
  return tables;
}

std::map<std::string, ops::Growth> growing_tables(const Paddle& options, const SourceProgram& main,
                                                  bool counts_shows) {
  const Lookups lookups = lookups_of(main);
  const std::set<std::string> known = stored_matrices(main, lookups);
  const auto require_table = [&](std::string_view field, const std::string& table) {
    if (known.contains(table)) return;
    throw InputError("{}: {} has no table {}. {}", field, main.file, quote(table),
                     suggest(table, {known.begin(), known.end()}));
  };
  std::map<std::string, ops::Growth> tables;
  for (const auto& [op, table] : lookups) {
    if (is_served(*op)) tables[table];
  }
  const std::set<std::string> named(options.growing_table().begin(), options.growing_table().end());
  for (const std::string& name : named) tables[name];
  for (const Paddle::HashedTable& hashed : options.hashed_table()) {
    require_table("paddle.hashed_table", hashed.name());
    if (named.contains(hashed.name())) {
      throw InputError("paddle.growing_table: {} is a hashed_table too; keep one of the two",
                       quote(hashed.name()));
    }
    tables.erase(hashed.name());
  }
  const std::set<std::string> counting = tables_with_counts(main, lookups);
  for (auto& [name, growth] : tables) {
    require_table("paddle.growing_table", name);
    growth.counts = counting.contains(name);
  }
  for (const auto& [op, table] : lookups) {
    const auto growing = tables.find(table);
    if (counts_shows && growing != tables.end() && !growing->second.counts) {
      read_show_click_entry(*op, growing->second);
    }
  }
  return tables;
}

}  // namespace lockstep
