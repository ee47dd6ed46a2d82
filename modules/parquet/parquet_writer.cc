#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/io/file.h>
#include <arrow/table.h>
#include <parquet/arrow/writer.h>
#include <parquet/exception.h>
#include <unistd.h>

#include <deque>
#include <stdexcept>

#include "modules/parquet/arrow_files.h"
#include "modules/parquet/parquet_module.h"

namespace lockstep {
namespace {

// Of a row group.
constexpr int64_t kRowsWritten = 100'000;
constexpr size_t kTextBytesWritten = size_t{64} << 20;

// Parquet asks for its position, which a pipe cannot tell.
class CountedStream final : public arrow::io::OutputStream {
 public:
  explicit CountedStream(int file)
      : file_(value_of(arrow::io::FileOutputStream::Open(dup(file)))) {}

  arrow::Status Write(const void* data, int64_t bytes) override {
    written_ += bytes;
    return file_->Write(data, bytes);
  }
  arrow::Result<int64_t> Tell() const override { return written_; }
  arrow::Status Close() override { return file_->Close(); }
  bool closed() const override { return file_->closed(); }

 private:
  std::shared_ptr<arrow::io::OutputStream> file_;
  int64_t written_ = 0;
};

class ArrowWriter final : public ParquetWriter {
 public:
  ArrowWriter(int file, const std::vector<std::string>& names, size_t texts)
      : texts_(texts),
        floats_(names.size() - texts),
        stream_(std::make_shared<CountedStream>(file)) {
    arrow::FieldVector fields;
    for (const std::string& name : names) {
      fields.push_back(
          arrow::field(name, fields.size() < texts ? arrow::utf8() : arrow::float32()));
    }
    schema_ = arrow::schema(fields);
    writer_ = value_of(parquet::arrow::FileWriter::Open(
        *schema_, arrow::system_memory_pool(), stream_,
        parquet::WriterProperties::Builder().compression(parquet::Compression::SNAPPY)->build()));
  }

  // Arrow would add a footer, and a pipe's reader would take the rows so far for all of them.
  ~ArrowWriter() override { (void)stream_->Close(); }

  void add(std::span<const std::string> texts, std::span<const float> floats) override {
    for (size_t i = 0; i < texts.size(); ++i) {
      require(texts[i].empty() ? texts_[i].AppendNull() : texts_[i].Append(texts[i]));
      bytes_ += texts[i].size();
    }
    for (size_t i = 0; i < floats.size(); ++i) require(floats_[i].Append(floats[i]));
    if (++rows_ == kRowsWritten || bytes_ >= kTextBytesWritten) write_row_group();
  }

  void finish() override {
    if (rows_ > 0) write_row_group();
    require(writer_->Close());
  }

 private:
  void write_row_group() {
    arrow::ArrayVector columns;
    for (arrow::StringBuilder& column : texts_) columns.push_back(value_of(column.Finish()));
    for (arrow::FloatBuilder& column : floats_) columns.push_back(value_of(column.Finish()));
    require(writer_->WriteTable(*arrow::Table::Make(schema_, columns), kRowsWritten));
    rows_ = 0;
    bytes_ = 0;
  }

  std::deque<arrow::StringBuilder> texts_;
  std::deque<arrow::FloatBuilder> floats_;
  int64_t rows_ = 0;
  size_t bytes_ = 0;
  std::shared_ptr<CountedStream> stream_;
  std::shared_ptr<arrow::Schema> schema_;
  std::unique_ptr<parquet::arrow::FileWriter> writer_;
};

}  // namespace

std::unique_ptr<ParquetWriter> create_parquet_file(int file, const std::vector<std::string>& names,
                                                   size_t texts) {
  return std::make_unique<ArrowWriter>(file, names, texts);
}

}  // namespace lockstep
