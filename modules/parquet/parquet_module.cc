// Only this folder includes Apache Arrow, whose headers are slow to compile.
#include "modules/parquet/parquet_module.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/util/config.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "modules/parquet/arrow_files.h"
#include "modules/parquet/cell_text.h"

namespace lockstep {
namespace {

using arrow::Type;

// Rows are decoded in batches of at most this many cells and stored bytes.
constexpr int64_t kBatchCells = int64_t{1} << 22;
constexpr int64_t kBatchBytes = int64_t{32} << 20;
// A few bytes can stand for a huge page, list or run of strings, so Arrow's memory is capped.
// Each column also holds a buffer, a page and a dictionary.
constexpr int64_t kMaxDecodedBytes = int64_t{1} << 30;
constexpr int64_t kBytesOfColumn = int64_t{4} << 20;
// Lists of integers beyond this come as text.
constexpr size_t kMaxIntegerBytes = size_t{256} << 20;
constexpr int64_t kReadBufferBytes = int64_t{1} << 20;

class CappedPool final : public arrow::ProxyMemoryPool {
 public:
  explicit CappedPool(int64_t limit)
      : ProxyMemoryPool(arrow::system_memory_pool()), limit_(limit) {}

  arrow::Status Allocate(int64_t size, int64_t alignment, uint8_t** out) override {
    return has_room(size) ? ProxyMemoryPool::Allocate(size, alignment, out) : refusal();
  }
  arrow::Status Reallocate(int64_t old_size, int64_t size, int64_t alignment,
                           uint8_t** data) override {
    return has_room(size - old_size) ? ProxyMemoryPool::Reallocate(old_size, size, alignment, data)
                                     : refusal();
  }

 private:
  bool has_room(int64_t bytes) const { return bytes <= limit_ - bytes_allocated(); }
  arrow::Status refusal() const {
    return arrow::Status::OutOfMemory("decoding it takes over the limit of ", limit_ >> 20, " MiB");
  }

  int64_t limit_;
};

const arrow::DataType& stored_type(const arrow::Field& field) {
  if (field.type()->id() != Type::EXTENSION) return *field.type();
  return *static_cast<const arrow::ExtensionType&>(*field.type()).storage_type();
}

bool is_plain(const std::shared_ptr<arrow::Field>& field) {
  return stored_type(*field).num_fields() == 0;
}

int float_bits_of(const arrow::DataType& type) {
  if (type.num_fields() > 0) return float_bits_of(stored_type(*type.field(0)));
  if (type.id() == Type::FLOAT) return std::numeric_limits<float>::digits;
  return type.id() == Type::DOUBLE ? std::numeric_limits<double>::digits : 0;
}

ParquetColumn describe(const std::shared_ptr<arrow::Field>& field) {
  const arrow::DataType& type = stored_type(*field);
  ParquetColumn column = {field->name(), arrow::is_list_like(type.id())};
  bool readable = is_plain(field);
  if (column.is_list) {
    const arrow::DataType& item = stored_type(*type.field(0));
    readable = item.num_fields() == 0 || (item.id() == Type::STRUCT && item.num_fields() == 2 &&
                                          std::ranges::all_of(item.fields(), is_plain));
  }
  if (!readable) column.unreadable_type = type.ToString();
  column.float_bits = float_bits_of(type);
  return column;
}

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) add_leaves(child, leaves);
}

// It starts no threads: the feed has its own.
std::unique_ptr<parquet::arrow::FileReader> open_reader(
    const std::string& path, const std::shared_ptr<parquet::FileMetaData>& metadata,
    arrow::MemoryPool* pool, int64_t batch_rows) {
  parquet::ReaderProperties properties(pool);
  properties.enable_buffered_stream();
  properties.set_buffer_size(kReadBufferBytes);
  properties.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties arrow_properties(/*use_threads=*/false);
  arrow_properties.set_pre_buffer(false);
  arrow_properties.set_batch_size(batch_rows);
  parquet::arrow::FileReaderBuilder builder;
  require(builder.Open(open_input(path, pool), properties, metadata));
  return value_of(builder.memory_pool(pool)->properties(arrow_properties)->Build());
}

// Arrow stops at the row group's count of rows, however many its columns hold.
void require_same_rows(const parquet::RowGroupMetaData& group, const std::vector<int>& leaves) {
  for (const int leaf : leaves) {
    if (group.schema()->Column(leaf)->max_repetition_level() == 0 &&
        group.ColumnChunk(leaf)->num_values() != group.num_rows()) {
      throw std::runtime_error("a row group and its columns differ in their numbers of rows");
    }
  }
}

int64_t batch_rows_of(const parquet::RowGroupMetaData& group, const std::vector<int>& leaves) {
  double bytes = 1;
  for (const int leaf : leaves)
    bytes += std::abs(static_cast<double>(group.ColumnChunk(leaf)->total_uncompressed_size()));
  const double rows = std::min(kBatchBytes * static_cast<double>(group.num_rows()) / bytes,
                               kBatchCells / static_cast<double>(leaves.size()));
  return std::llround(std::clamp<double>(rows, 1, kBatchRows));
}

class ArrowRowGroup final : public RowGroupReader {
 public:
  ArrowRowGroup(const std::string& path, const std::shared_ptr<parquet::FileMetaData>& metadata,
                int row_group, const std::vector<int>& leaves, bool first_rules)
      : first_rules_(first_rules), pool_(kMaxDecodedBytes + kBytesOfColumn * std::ssize(leaves)) {
    const auto group = metadata->RowGroup(row_group);
    require_same_rows(*group, leaves);
    file_ = open_reader(path, metadata, &pool_, batch_rows_of(*group, leaves));
    batches_ = value_of(file_->GetRecordBatchReader({row_group}, leaves));
  }

  int64_t next(std::span<ColumnCells> columns) override {
    const std::shared_ptr<arrow::RecordBatch> batch = value_of(batches_->Next());
    if (!batch) return 0;
    require(batch->Validate());
    size_t text_bytes = 0;
    size_t integer_room = kMaxIntegerBytes;
    for (int i = 0; i < batch->num_columns(); ++i) {
      const std::shared_ptr<arrow::Array> array = batch->column(i);
      ColumnCells& cells = columns[i];
      cells.texts.clear();
      cells.integers.clear();
      cells.has_integers =
          cells.takes_integers && copy_integers(*array, integer_room, cells.integers);
      for (int64_t row = 0; row < batch->num_rows() && !cells.has_integers; ++row) {
        append_value(*array, row, first_rules_, cells.texts.values);
        cells.texts.end_cell();
        require_room(text_bytes + cells.texts.values.size());
      }
      text_bytes += cells.texts.values.size();
      integer_room -= sizeof(int64_t) * cells.integers.values.size();
    }
    return batch->num_rows();
  }

 private:
  bool first_rules_;
  CappedPool pool_;
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
};

class ArrowFile final : public ParquetFile {
 public:
  ArrowFile(std::string path, bool first_rules)
      : path_(std::move(path)), first_rules_(first_rules) {
    const auto file = open_reader(path_, nullptr, arrow::system_memory_pool(), kBatchRows);
    metadata_ = file->parquet_reader()->metadata();
    for (const parquet::arrow::SchemaField& field : file->manifest().schema_fields) {
      columns_.push_back(describe(field.field));
      add_leaves(field, leaves_.emplace_back());
    }
    for (int i = 0; i < metadata_->num_row_groups(); ++i) {
      const auto group = metadata_->RowGroup(i);
      row_groups_.push_back({group->num_rows(), group->total_byte_size()});
    }
  }

  const std::vector<ParquetColumn>& columns() const override { return columns_; }
  const std::vector<RowGroup>& row_groups() const override { return row_groups_; }

  std::unique_ptr<RowGroupReader> read(int row_group,
                                       const std::vector<int>& columns) const override {
    std::vector<int> leaves;
    for (const int column : columns)
      leaves.insert(leaves.end(), leaves_.at(column).begin(), leaves_.at(column).end());
    return std::make_unique<ArrowRowGroup>(path_, metadata_, row_group, leaves, first_rules_);
  }

 private:
  std::string path_;
  bool first_rules_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::vector<ParquetColumn> columns_;
  // The stored columns that make up each.
  std::vector<std::vector<int>> leaves_;
  std::vector<RowGroup> row_groups_;
};

std::unique_ptr<ParquetFile> open_file(const std::string& path, bool first_rules) {
  return std::make_unique<ArrowFile>(path, first_rules);
}

}  // namespace
}  // namespace lockstep

// NOLINTNEXTLINE(readability-identifier-naming): the name that dlsym looks for.
extern "C" [[gnu::visibility("default")]] const lockstep::ParquetModule lockstep_parquet_module = {
    LOCKSTEP_VERSION, ARROW_VERSION_STRING, lockstep::open_file, lockstep::create_parquet_file,
    lockstep::arrow_object_store};
