#include "worker/survey/sample.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/error.h"
#include "core/tensor_type.h"
#include "worker/feed/input/chunk_stream.h"
#include "worker/feed/input/encoding.h"
#include "worker/feed/parquet/parquet_table.h"

namespace lockstep {
namespace {

constexpr int64_t kSampleChunks = 64;
// Chunks are longer than usual where rows are.
constexpr size_t kMaxSampleBytes = 2 * kSampleChunks * kStreamChunkBytes;

// Cuts at every line feed. A piece that starts inside quotes costs the sample a few rows.
class AnyLines final : public RowFormat, public RowParser {
 public:
  FileLayout inspect(std::string_view /*head*/, const std::string& /*name*/) const override {
    return {std::make_shared<AnyLines>(), 0};
  }
  void parse(std::string_view /*text*/, const RowChoice& /*choice*/,
             ParsedRows& /*rows*/) const override {
    throw_bug("a sample's lines are not parsed as rows");
  }
};

struct Text {
  TextPieces pieces;
  // The file's size over theirs.
  double scale = 1;
};

Text read_sample(const std::string& path) {
  ReadSettings settings;
  settings.format = std::make_unique<AnyLines>();
  settings.range_bytes = kStreamChunkBytes;
  InputFile file(path, settings);
  const auto file_bytes = static_cast<double>(file.stamp().bytes);
  const int64_t ranges = ceil_div(file.stamp().bytes, settings.range_bytes);
  Text text;
  if (file.splittable() && ranges > kSampleChunks) {
    size_t bytes = 0;
    int64_t read = 0;
    for (; read < kSampleChunks && bytes < kMaxSampleBytes; ++read) {
      bytes += text.pieces.emplace_back(file.read_range(read * ranges / kSampleChunks).text).size();
    }
    text.scale = file_bytes / static_cast<double>(read * settings.range_bytes);
    return text;
  }
  ChunkStream stream(file, settings);
  std::string& start = text.pieces.emplace_back();
  for (int64_t i = 0; i < kSampleChunks && start.size() < kMaxSampleBytes; ++i) {
    const std::optional<TextChunk> chunk = stream.read(i);
    if (!chunk) return text;
    start += chunk->text;
  }
  text.scale = file_bytes / static_cast<double>(stream.file_position());
  return text;
}

FileSample sample_text(const std::string& path, const std::vector<std::string>& names) {
  Text text = read_sample(path);
  std::optional<FileSample> sample = sample_slot_lines(text.pieces, path, names);
  if (!sample) sample = sample_delimited(std::move(text.pieces), path, names);
  sample->estimated_file_rows = std::llround(static_cast<double>(sample->rows) * text.scale);
  return std::move(*sample);
}

}  // namespace

std::optional<size_t> numbered_column(const std::string& name, size_t columns) {
  size_t number = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
  if (error != std::errc() || end != name.data() + name.size()) return std::nullopt;
  return number >= 1 && number <= columns ? std::optional(number - 1) : std::nullopt;
}

FileSample sample_file(const std::string& path, const std::vector<std::string>& names) {
  OpenFile file(path);
  ReadMonitor monitor;
  FileSample sample = is_parquet(read_head(*bytes_of(file, monitor))) ? sample_parquet(path, names)
                                                                      : sample_text(path, names);
  if (sample.rows == 0 && sample.odd_rows > 0) {
    throw InputError(
        "{}: none of the {} rows that were sampled fits the header. Each needs one field for each "
        "column, so leave out any row names, and write a quote inside a quoted field as \"\"",
        path, sample.odd_rows);
  }
  if (sample.rows == 0) throw InputError("{} has no rows of data", path);
  for (size_t i = 0; i < sample.columns.size() && !sample.has_slots; ++i) {
    if (std::ranges::count(sample.named, i) > 0) continue;
    sample.columns[i] = with_cells_split(std::move(sample.columns[i]), sample.decimal_mark);
  }
  return sample;
}

}  // namespace lockstep
