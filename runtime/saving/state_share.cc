#include "runtime/saving/state_share.h"

#include <algorithm>
#include <cstddef>
#include <map>

#include "base/checksum.h"
#include "runtime/saving/state_image.h"
#include "runtime/state_files.h"

namespace lockstep {
namespace {

// By their weights and their rows: the sets in StateShare::numbered.
using Matrices = std::map<std::pair<std::string, int64_t>, size_t>;

std::string if_parameter(const std::string& name, const TensorType& type, StateRole role) {
  return role == StateRole::kParameter && type.dtype == DType::kF32 ? name : "";
}

// A table and its optimizer's state change in the same rows, so they share a set.
void add_matrix(const StateView& view, const std::string& name, Matrices& matrices,
                StateShare& share) {
  const int64_t rows = view.type.dims[0];
  const auto [place, is_new] =
      matrices.try_emplace({parameter_of(name), rows}, share.numbered.size());
  if (is_new) share.numbered.emplace_back().rows = rows;
  StateShare::Numbered& matrix = share.numbered[place->second];
  const int64_t row_bytes = view.type.bytes() / rows;
  matrix.set.set_table(parameter_of(name));
  *matrix.set.add_tensors() = piece_tensor(name, view.type, row_bytes);
  matrix.columns.push_back({view.name, 0, row_bytes, if_parameter(name, view.type, view.role)});
}

void add_flat(const StateView& view, const std::string& name, int rank, StateShare& share) {
  const int64_t element = size_of(view.type.dtype);
  StateShare::Numbered& flat = share.numbered.emplace_back();
  *flat.set.add_tensors() = piece_tensor(name, view.type, element);
  flat.columns = {{view.name, 0, element, if_parameter(name, view.type, view.role)}};
  flat.is_flat = true;
  flat.first = view.shard_bytes / element * rank;
  flat.rows = view.shard_bytes == 0 ? view.type.elements()
                                    : std::clamp<int64_t>(view.type.elements() - flat.first, 0,
                                                          view.shard_bytes / element);
}

// Of a part that begins at that row of its stack.
int64_t first_own_row(int64_t first_of_part, const TableShape& shape) {
  return (shape.shard + shape.shards - first_of_part % shape.shards) % shape.shards;
}

void add_fixed(const TableLayout& table, const TableShape& shape, StateShare& share) {
  std::vector<std::vector<StatePart>> parts;
  for (const StateSpec& spec : table.states) parts.push_back(parts_of(spec));
  int64_t first_of_part = 0;
  for (size_t part = 0; part < parts[0].size(); ++part) {
    const int64_t rows = parts[0][part].rows;
    StateShare::Numbered& own = share.numbered.emplace_back();
    own.set.set_table(parts[0][part].name);
    own.first = first_own_row(first_of_part, shape);
    own.stride = shape.shards;
    own.rows = ceil_div(std::max<int64_t>(rows - own.first, 0), own.stride);
    const int64_t place = own.rows > 0 ? (first_of_part + own.first) / own.stride : 0;
    for (int state = 0; state < std::ssize(parts); ++state) {
      const StateSpec& spec = table.states[state];
      const TensorType type{DType::kF32, {rows, spec.type.dims[1]}};
      const std::string& name = parts[state][part].name;
      const int64_t row_bytes = spec.type.dims[1] * int64_t{sizeof(float)};
      *own.set.add_tensors() = piece_tensor(name, type, row_bytes);
      own.columns.push_back({rows_array(table, state), place * row_bytes, row_bytes,
                             if_parameter(name, type, spec.role)});
    }
    first_of_part += rows;
  }
}

void add_growing(const TableLayout& table, bool leads, StateShare& share) {
  StateShare::Keyed& keyed = share.keyed.emplace_back();
  keyed.entries = entries_array(table);
  keyed.shards = table.shards();
  const std::vector<StatePart> parts = parts_of(table.states[0]);
  for (int64_t section = 0; section < 2 * std::ssize(parts); ++section) {
    PieceIndex::RowSet& set = keyed.sets.emplace_back();
    set.set_table(parts[section / 2].name);
    set.set_keyed(true);
    for (const TableTensor& tensor : section_tensors(table, section, 0, 0)) {
      const int64_t width = tensor.type.rank() > 1 ? tensor.type.dims[1] : 1;
      *set.add_tensors() =
          piece_tensor(tensor.name, tensor.type, width * size_of(tensor.type.dtype));
    }
  }
  for (int state = 0; state < std::ssize(table.states); ++state) {
    const StateSpec& spec = table.states[state];
    keyed.columns.push_back({rows_array(table, state), 0,
                             spec.type.dims[1] * int64_t{sizeof(float)},
                             if_parameter(spec.name, spec.type, spec.role)});
  }
  if (!leads) return;
  const TableTensor swept_at = swept_at_tensor(table);
  StateShare::Numbered& counter = share.numbered.emplace_back();
  *counter.set.add_tensors() = piece_tensor(swept_at.name, swept_at.type, sizeof(int64_t));
  counter.columns = {{counters_array(table), offsetof(TableCounters, swept_at), sizeof(int64_t)}};
  counter.rows = 1;
  counter.is_flat = true;
}

uint64_t layout_of(const StateShare& share, const HostGroup& group) {
  Checksum hash;
  hash.add(fmt::format("{} of {};", group.rank(), share.all_ranks_save ? group.size() : 1));
  for (const StateShare::Numbered& rows : share.numbered) {
    hash.add(fmt::format("{} {} {} {};", rows.rows, rows.first, rows.stride,
                         rows.set.SerializeAsString()));
  }
  for (const StateShare::Keyed& table : share.keyed) {
    for (const PieceIndex::RowSet& set : table.sets)
      hash.add(fmt::format("{} {};", table.shards, set.SerializeAsString()));
  }
  return hash.value();
}

}  // namespace

StateShare share_of(State& state) {
  const HostGroup& group = state.group();
  const std::vector<StateView> views = saved_views(state.views());
  StateShare share{.all_ranks_save = state.ranks_differ() || state.tables().any_sharded() ||
                                     std::ranges::any_of(views, &StateView::shard_bytes)};
  const auto distinct =
      state.ranks_differ() ? distinct_tensors(state) : std::map<std::string, std::string>();
  Matrices matrices;
  for (const StateView& view : views) {
    const bool saves =
        state.ranks_differ() ? distinct.contains(view.name) : group.leads() || view.shard_bytes > 0;
    if (view.managed || !saves) continue;
    const std::string name = state.ranks_differ() ? distinct.at(view.name) : view.name;
    if (view.type.rank() == 2 && view.shard_bytes == 0 && view.type.elements() > 0 &&
        view.type.dims[0] <= kMaxTableRows) {
      add_matrix(view, name, matrices, share);
    } else {
      add_flat(view, name, group.rank(), share);
    }
  }
  for (const auto& [name, table] : state.tables().all()) {
    const TableLayout& layout = table->layout();
    if (!group.leads() && layout.shards() == 1) continue;
    layout.grows ? add_growing(layout, group.leads(), share)
                 : add_fixed(layout, table->shape(), share);
  }
  share.layout = layout_of(share, group);
  return share;
}

ShardOfTable shards_of_tables(State& state) {
  std::map<std::string, Shard> shards;
  for (const auto& [name, table] : state.tables().all()) {
    const TableShape& shape = table->shape();
    int64_t first = 0;
    for (const StatePart& part : parts_of(table->layout().states[0])) {
      shards[part.name] = {shape.grows ? shape.shard : first_own_row(first, shape), shape.shards};
      first += part.rows;
    }
  }
  return [shards](const std::string& table) {
    return shards.contains(table) ? shards.at(table) : Shard{};
  };
}

}  // namespace lockstep
