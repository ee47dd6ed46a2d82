// The primitives that find and update a table's rows.
#include <algorithm>
#include <bit>

#include "compiler/lower/lowering.h"

#include "compiler/emit.h"

namespace lockstep {

using namespace primitive;

bool Lowering::serves_update(const Node& node) const {
  const auto* op = node.as<Communicate>();
  if (node.is<SecondResult>()) return serves_update(graph_[node.inputs[0]]);
  if (!op) return node.is<ListEntries>();
  const Node& from = graph_[node.inputs[0]];
  return op->collective.kind == Collective::Kind::kAllGather &&
         (from.type.batched() || from.is<Stack>() || serves_update(from));
}

int Lowering::lower(const ListEntries& op) {
  RowEntriesKernel kernel{.first_gradient_row = op.ranks_before * gradient_rows(graph_, op.bags),
                          .first_entry = op.ranks_before * node_->type.elements()};
  const int entries = add_buffer(node_->type);
  std::vector uses{write(entries), read(out_.batch.operand)};
  if (!node_->inputs.empty()) kernel.ids = append(uses, read(input(0)));
  for (const BagSource& bag : op.bags) {
    if (bag.extent.is_rows()) {
      kernel.bags.push_back(bag);
    } else {
      kernel.lists.push_back(append(uses, read(table_rows(bag, kernel.ids < 0 ? -1 : input(0)))));
    }
  }
  if (std::ranges::any_of(op.bags, &BagSource::weighted)) {
    second_results_[entries] = add_buffer(node_->type);
    kernel.sources = append(uses, write(second_results_[entries]));
  }
  add_task(KernelSpec{kernel, {}, batch_at(RowEntriesKernel::kBatch)}, uses);
  return entries;
}

int Lowering::lower(const Stack&) {
  const int result = add_buffer(node_->type);
  int64_t offset = 0;
  for (size_t i = 0; i < node_->inputs.size(); ++i) {
    const TensorType& piece = input_type(i);
    const Access to{result, std::exchange(offset, offset + piece.elements()),
                    contiguous_strides(piece.dims)};
    add_stages({stage_of(piece.dims, {{.at = whole(input(i), piece.dims)}}, to)}, piece.extent);
  }
  return result;
}

// Tables that are trained on the same ids share one sort.
Lowering::Sorted Lowering::sort(int entries, int64_t table_rows) {
  const auto row_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(table_rows)));
  if (const auto known = sorted_.find({entries, row_bits}); known != sorted_.end())
    return known->second;
  const int64_t count = out_.buffers[entries].elements;
  const Sorted sorted{add_buffer({DType::kI64, {count}}),
                      add_buffer({DType::kU32, {SortEntriesKernel::run_words(count)}})};
  add_task(KernelSpec{SortEntriesKernel{row_bits}},
           {read(entries), write(sorted.entries), write(sorted.runs)});
  return sorted_[{entries, row_bits}] = sorted;
}

// The gradient is asked for last, so that the sort need not follow its all-gather.
void Lowering::add_update(UpdateRowsKernel kernel, const RowSource& rows,
                          const std::vector<BufferUse>& arguments) {
  const int sources = rows.sources < 0 ? -1 : input(rows.sources);
  const Sorted sorted =
      sort(input(rows.entries), out_.buffers[arguments[0].buffer].elements / kernel.width);
  std::vector uses{read(sorted.entries), read(sorted.runs), read(input(0))};
  uses.insert(uses.end(), arguments.begin(), arguments.end());
  const auto* update = node_->as<UpdateRows>();
  if (update && update->condition >= 0)
    kernel.condition = append(uses, read(input(update->condition)));
  if (sources >= 0) kernel.sources = append(uses, read(sources));
  add_task(KernelSpec{.body = std::move(kernel), .yields = update != nullptr}, uses);
}

int Lowering::lower(const ScatterRows& op) {
  const int result = add_buffer(node_->type);
  UpdateRowsKernel kernel{.width = node_->type.dims[1], .states = 1, .clears = true};
  kernel.rule.results = {op.marks ? kernel.rule.constant(1) : kernel.rule.argument(0)};
  add_update(kernel, op.rows, {write(result)});
  return result;
}

int Lowering::lower(const UpdateRows& op) {
  std::vector<BufferUse> arguments;
  for (int i = 1; i <= op.states + op.scalars; ++i)
    arguments.push_back({input(i), true, i <= op.states});
  add_update({.width = input_type(1).dims[1],
              .states = op.states,
              .scalars = op.scalars,
              .rule = op.rule,
              .row_wise = op.row_wise,
              .counted_columns = op.counted_columns},
             op.rows, arguments);
  return -1;
}

int Lowering::lower(const TableCall& op) {
  const int result = add_buffer(node_->type);
  std::vector uses{write(result), read(out_.batch.operand)};
  for (int id : node_->inputs) {
    const bool is_table = graph_[id].is<State>() && graph_.spec_of(id).role == StateRole::kTable;
    uses.push_back({buffer_of(id), true, is_table && op.writes_table});
  }
  add_task(KernelSpec{TableKernel{op.work}, {}, batch_at(TableKernel::kBatch)}, uses);
  return result;
}

}  // namespace lockstep
