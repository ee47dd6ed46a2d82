// Only this folder includes Apache Arrow, whose headers are slow to compile.
#include "modules/parquet/parquet_module.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/config.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "modules/parquet/arrow_files.h"
#include "modules/parquet/number_text.h"

namespace lockstep {
namespace {

using arrow::Type;

// Rows are decoded in batches of at most this many rows, cells and stored bytes.
constexpr int64_t kBatchRows = 2048;
constexpr int64_t kBatchCells = int64_t{1} << 22;
constexpr int64_t kBatchBytes = int64_t{32} << 20;
// A few bytes can stand for a huge page, list or run of strings, so Arrow's memory is capped, and
// so is a batch's text. Each column also holds a buffer, a page and a dictionary.
constexpr int64_t kMaxDecodedBytes = int64_t{1} << 30;
constexpr int64_t kBytesOfColumn = int64_t{4} << 20;
constexpr size_t kMaxTextBytes = size_t{256} << 20;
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

void require_room(size_t text_bytes) {
  if (text_bytes <= kMaxTextBytes) return;
  throw std::runtime_error("the text of up to " + std::to_string(kBatchRows) +
                           " rows is over the limit of " + std::to_string(kMaxTextBytes >> 20) +
                           " MiB");
}

template <typename Array>
const Array& as(const arrow::Array& array) {
  return static_cast<const Array&>(array);
}

template <typename T>
void append_number(const arrow::Array& array, int64_t i, std::string& text,
                   double written_out_below = kWrittenOutBelow) {
  append_number_text(array.data()->GetValues<T>(1)[i], text, written_out_below);
}

void append_hexadecimal(std::string_view bytes, std::string& text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  for (const unsigned char c : bytes) text += {kDigits[c >> 4], kDigits[c & 15]};
}

// Older writers store strings as bytes. Others go in hexadecimal, since control characters would be
// dropped as padding.
template <typename Array>
void append_bytes(const arrow::Array& array, int64_t i, std::string& text) {
  const std::string_view bytes = as<Array>(array).GetView(i);
  if (std::ranges::none_of(bytes, [](unsigned char c) { return c < ' '; })) {
    text += bytes;
    return;
  }
  append_hexadecimal(bytes, text);
}

void append_value(const arrow::Array& array, int64_t i, bool first_rules, std::string& text);

// Lists of ids are most of some files, so they are written without a call for each item.
template <typename T>
[[gnu::flatten]] void append_integers(const arrow::Array& items, int64_t first, int64_t count,
                                      std::string& text) {
  constexpr size_t kMostBytes = std::numeric_limits<T>::digits10 + 3;
  constexpr int64_t kRun = 64;
  std::array<char, kRun * kMostBytes> run;  // NOLINT(*-member-init)
  const T* values = items.data()->GetValues<T>(1) + first;
  for (int64_t done = 0; done < count; done += kRun) {
    char* end = run.data();
    for (int64_t i = done; i < std::min(done + kRun, count); ++i) {
      end = std::to_chars(end, end + kMostBytes, values[i]).ptr;
      *end++ = '\0';
    }
    text.append(run.data(), end - run.data());
    require_room(text.size());
  }
}

template <typename Array>
void append_list(const arrow::Array& array, int64_t i, bool first_rules, std::string& text) {
  const auto& list = as<Array>(array);
  const arrow::Array& items = *list.values();
  if (items.type_id() == Type::INT64 && items.null_count() == 0)
    return append_integers<int64_t>(items, list.value_offset(i), list.value_length(i), text);
  if (items.type_id() == Type::INT32 && items.null_count() == 0)
    return append_integers<int32_t>(items, list.value_offset(i), list.value_length(i), text);
  for (int64_t item = 0; item < list.value_length(i); ++item) {
    const auto start = static_cast<ptrdiff_t>(text.size());
    append_value(items, list.value_offset(i) + item, first_rules, text);
    std::replace(text.begin() + start, text.end(), '\0', '\1');
    text += '\0';
    require_room(text.size());
  }
}

// As Python prints it, so that the column's unit changes no key.
void append_time(const arrow::Array& array, int64_t i, std::string& text) {
  constexpr const char* kDigits = "0123456789";
  std::string time = value_of(array.GetScalar(i))->ToString();
  if (const size_t point = time.find('.'); point != std::string::npos) {
    const size_t end = std::min(time.find_first_not_of(kDigits, point + 1), time.size());
    std::string fraction = time.substr(point, end - point);
    const size_t needed = fraction.find_last_not_of('0');
    if (needed <= 6) fraction.resize(needed == 0 ? 0 : 7, '0');
    time.replace(point, end - point, fraction);
  }
  if (time.ends_with('Z')) time.replace(time.size() - 1, 1, "+0000");
  const size_t sign = time.find_last_not_of(kDigits);
  if (sign != std::string::npos && sign + 5 == time.size()) time.insert(sign + 3, ":");
  text += time;
}

void append_entry(const arrow::DictionaryArray& array, int64_t i, bool first_rules,
                  std::string& text) {
  const int64_t index = array.GetValueIndex(i);
  if (index < 0 || index >= array.dictionary()->length()) {
    throw std::runtime_error("a value is not in its dictionary");
  }
  append_value(*array.dictionary(), index, first_rules, text);
}

void append_extension(const arrow::ExtensionArray& array, int64_t i, bool first_rules,
                      std::string& text) {
  if (first_rules || array.extension_type()->extension_name() != "arrow.uuid") {
    return append_value(*array.storage(), i, first_rules, text);
  }
  const size_t start = text.size();
  append_hexadecimal(as<arrow::FixedSizeBinaryArray>(*array.storage()).GetView(i), text);
  for (const size_t dash : {8, 13, 18, 23}) text.insert(start + dash, "-");
}

void append_value(const arrow::Array& array, int64_t i, bool first_rules, std::string& text) {
  if (array.IsNull(i)) return;
  switch (array.type_id()) {
    case Type::BOOL: text += as<arrow::BooleanArray>(array).Value(i) ? "true" : "false"; break;
    case Type::INT8: append_number<int8_t>(array, i, text); break;
    case Type::INT16: append_number<int16_t>(array, i, text); break;
    case Type::INT32: append_number<int32_t>(array, i, text); break;
    case Type::INT64: append_number<int64_t>(array, i, text); break;
    case Type::UINT8: append_number<uint8_t>(array, i, text); break;
    case Type::UINT16: append_number<uint16_t>(array, i, text); break;
    case Type::UINT32: append_number<uint32_t>(array, i, text); break;
    case Type::UINT64: append_number<uint64_t>(array, i, text); break;
    case Type::FLOAT: append_number<float>(array, i, text); break;
    // Past 2^53 its last digits are no longer those of the number that it was given.
    case Type::DOUBLE:
      append_number<double>(array, i, text,
                            first_rules ? kWrittenOutBelow : kDoublesWrittenOutBelow);
      break;
    case Type::STRING: text += as<arrow::StringArray>(array).GetView(i); break;
    case Type::LARGE_STRING: text += as<arrow::LargeStringArray>(array).GetView(i); break;
    case Type::STRING_VIEW: text += as<arrow::StringViewArray>(array).GetView(i); break;
    case Type::BINARY: append_bytes<arrow::BinaryArray>(array, i, text); break;
    case Type::LARGE_BINARY: append_bytes<arrow::LargeBinaryArray>(array, i, text); break;
    case Type::BINARY_VIEW: append_bytes<arrow::BinaryViewArray>(array, i, text); break;
    case Type::FIXED_SIZE_BINARY: append_bytes<arrow::FixedSizeBinaryArray>(array, i, text); break;
    case Type::TIMESTAMP:
    case Type::TIME32:
    case Type::TIME64: append_time(array, i, text); break;
    case Type::LIST:
    case Type::MAP: append_list<arrow::ListArray>(array, i, first_rules, text); break;
    case Type::LARGE_LIST: append_list<arrow::LargeListArray>(array, i, first_rules, text); break;
    case Type::FIXED_SIZE_LIST:
      append_list<arrow::FixedSizeListArray>(array, i, first_rules, text);
      break;
    case Type::DICTIONARY:
      append_entry(as<arrow::DictionaryArray>(array), i, first_rules, text);
      break;
    case Type::EXTENSION:
      append_extension(as<arrow::ExtensionArray>(array), i, first_rules, text);
      break;
    case Type::STRUCT:
      append_value(*as<arrow::StructArray>(array).field(0), i, first_rules, text);
      text += ':';
      append_value(*as<arrow::StructArray>(array).field(1), i, first_rules, text);
      break;
    default: text += value_of(array.GetScalar(i))->ToString();
  }
}

using IntegerCells = PackedCells<std::vector<int64_t>>;

template <typename Array>
bool copy_integer_lists(const arrow::Array& array, size_t room, IntegerCells& cells) {
  const auto& lists = as<Array>(array);
  const arrow::Array& items = *lists.values();
  if (items.null_count() > 0 || sizeof(int64_t) * items.length() > room) return false;
  const auto copy = [&](const auto* values) {
    for (int64_t row = 0; row < lists.length(); ++row) {
      const auto* first = values + lists.value_offset(row);
      if (lists.IsValid(row))
        cells.values.insert(cells.values.end(), first, first + lists.value_length(row));
      cells.end_cell();
    }
    return true;
  };
  if (items.type_id() == Type::INT32) return copy(items.data()->GetValues<int32_t>(1));
  return items.type_id() == Type::INT64 && copy(items.data()->GetValues<int64_t>(1));
}

// Copies nothing unless these are lists of integers, with no null item, that fit in `room` bytes.
bool copy_integers(const arrow::Array& array, size_t room, IntegerCells& cells) {
  switch (array.type_id()) {
    case Type::LIST: return copy_integer_lists<arrow::ListArray>(array, room, cells);
    case Type::LARGE_LIST: return copy_integer_lists<arrow::LargeListArray>(array, room, cells);
    case Type::FIXED_SIZE_LIST:
      return copy_integer_lists<arrow::FixedSizeListArray>(array, room, cells);
    default: return false;
  }
}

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
