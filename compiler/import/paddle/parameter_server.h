// Programs whose tables lived on a parameter server. Here those tables grow, keyed by the raw ids.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "compiler/import/paddle/rank_programs.h"
#include "compiler/ops/scope.h"

namespace lockstep {

// For the op table.
const std::vector<std::string>& server_op_types();

// Turns pulls into plain lookups, and pushes into their gradient ops. Leaves out all other traffic
// with the server, whose optimizer the job's replaces.
void drop_parameter_server(RankProgram& program);

// By name: the tables that the program marks as served or the job names, unless it hashes them.
// If `counts_shows`, a table with a ShowClickEntry gets columns for that.
std::map<std::string, ops::Growth> growing_tables(const Paddle& options,
                                                  const ops::SourceProgram& main,
                                                  bool counts_shows);

// Served tables that no op of the program updates.
std::set<std::string> tables_without_optimizer(const ops::SourceProgram& main);

// The table that a lookup reads, even through a cast.
std::string table_of(const ops::SourceProgram& main, const ops::SourceOp& lookup);

// Throws InputError unless some lookup reads `table`. `field` is the job's, for the message.
void require_table(const ops::SourceProgram& main, const std::string& field,
                   const std::string& table);

bool is_lookup(const ops::SourceOp& op);

}  // namespace lockstep
