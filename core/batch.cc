#include "core/batch.h"

#include "core/tensor_type.h"

namespace lockstep {
namespace {

constexpr int64_t kSectionAlignment = 256;

int columns_before(const std::vector<SparseField>& fields, size_t end, bool ragged) {
  int columns = 0;
  for (size_t i = 0; i < end; ++i) {
    if (fields[i].ragged == ragged) columns += ragged ? 1 : fields[i].width * fields[i].words();
  }
  return columns;
}

}  // namespace

void BatchSchema::prepare_for_scoring() {
  const auto only_trains = [](const auto& field) {
    return field.source && field.source->only_trains;
  };
  for (DenseField& field : dense) {
    field.may_be_absent |= field.is_weight;
    field.unread |= only_trains(field);
  }
  for (SparseField& field : sparse) field.unread |= only_trains(field);
}

int BatchSchema::dense_columns() const { return dense_column(static_cast<int>(dense.size())); }
int BatchSchema::id_columns() const { return columns_before(sparse, sparse.size(), false); }
int BatchSchema::ragged_slots() const { return columns_before(sparse, sparse.size(), true); }

int BatchSchema::dense_column(int field) const {
  int column = 0;
  for (int i = 0; i < field; ++i) column += dense[i].width;
  return column;
}

int BatchSchema::sparse_column(int field) const {
  return columns_before(sparse, field, sparse.at(field).ragged);
}

BatchLayout::BatchLayout(const BatchSchema& schema, int64_t row_capacity)
    : row_capacity(row_capacity),
      ragged_slots(schema.ragged_slots()),
      dense(round_up(sizeof(Votes), kSectionAlignment)),
      ids(round_up(dense + row_capacity * schema.dense_columns() * 4, kSectionAlignment)),
      offsets(round_up(ids + row_capacity * schema.id_columns() * 4, kSectionAlignment)),
      ragged_ids(
          round_up(offsets + (row_capacity * schema.ragged_slots() + 1) * 4, kSectionAlignment)) {}

}  // namespace lockstep
