#include "data/input/input_file.h"

#include <algorithm>
#include <filesystem>

#include "base/text/encoding.h"
#include "base/text/other_formats.h"
#include "data/formats/parquet_text.h"
#include "data/input/plain_copy.h"
#include "data/input/row_cutter.h"

namespace lockstep {
namespace {

constexpr int64_t kScanAheadBytes = int64_t{4} << 20;
// Read past a range's end, in the hope that its last row ends there.
constexpr size_t kOverhangBytes = 4096;

// Every range of a bad file would otherwise repeat the reading that showed the fault.
template <typename Function>
void unless_failed_before(std::optional<Error>& failure, const Function& work) {
  if (failure) throw Error(failure->status(), failure->what());
  try {
    work();
  } catch (const Error& error) {
    failure.emplace(error.status(), error.what());
    throw;
  }
}

}  // namespace

InputFile::InputFile(std::string name, ReadSettings& settings, int64_t max_read)
    : known_(std::move(name), max_read), settings_(settings) {
  OpenFile file(known_);
  const std::string head = read_head(*bytes_of(file, settings_.monitor));
  compression_ = compression_of(head);
  if (settings_.filter && !is_undone_for_filter(compression_)) compression_ = Compression::kNone;
  if (settings_.filter || compression_ != Compression::kNone) return;
  if (is_parquet(head)) {
    if (settings_.format->column_rules() == nullptr) {
      throw InputError(
          "{} is a Parquet file, but the job reads lines of slots. Write parquet {{}}.", path());
    }
    is_parquet_ = true;
    row_group_bytes_ = parquet_rows()->chunk_bytes();
    return;
  }
  require_text(head, path());
  if (!needs_conversion(head, settings_.encoding)) text_bytes_ = stamp().bytes;
}

InputFile::InputFile(std::string name, ReadSettings& settings, int64_t max_read,
                     const FileFacts& facts, std::vector<int64_t> row_group_bytes)
    : known_(std::move(name), max_read, facts.stamp, facts.fingerprint),
      settings_(settings),
      compression_(facts.compression),
      is_parquet_(facts.is_parquet),
      row_group_bytes_(std::move(row_group_bytes)) {
  if (facts.is_plain) text_bytes_ = stamp().bytes;
}

FileFacts InputFile::facts() const {
  return {stamp(), known_.fingerprint(), compression_, is_plain(), is_parquet_};
}

const std::shared_ptr<const ParquetRows>& InputFile::parquet_rows() const {
  const std::scoped_lock lock(parquet_mutex_);
  if (parquet_) return parquet_;
  const OpenFile file(known_);
  auto rows = std::make_shared<ParquetRows>(path(), *settings_.format->column_rules());
  file.require_unchanged();
  return parquet_ = std::move(rows);
}

std::string InputFile::text_name() const {
  return settings_.filter ? path() + " (filtered)" : path();
}

void InputFile::use_copy(std::string path, int64_t bytes) {
  copy_path_ = std::move(path);
  text_bytes_ = bytes;
}

OpenFile InputFile::open_text() const {
  return has_copy() ? OpenFile(copy_path_) : OpenFile(known_);
}

// No rank wrote it if the cache knew its size, and this host may not see another's.
void InputFile::require_copy() {
  std::error_code absent;
  if (std::filesystem::exists(copy_path_, absent)) return;
  OpenFile(known_).require_unchanged();
  if (write_plain_copy(InputFile(path(), settings_), settings_, copy_path_) == text_bytes_) return;
  throw InputError(
      "{} gave other text when it was read again. Make the filter's output depend on its "
      "input alone, and empty data.cache if the filter has changed.",
      text_name());
}

const FileLayout& InputFile::layout() {
  const std::scoped_lock lock(layout_mutex_);
  if (layout_) return *layout_;
  unless_failed_before(layout_failure_, [&] {
    if (has_copy()) require_copy();
    if (is_parquet_) {
      layout_ = {.parser = parser_of_text(parquet_rows())};
      return;
    }
    OpenFile file = open_text();
    const auto source = bytes_of(file, settings_.monitor);
    RowCutter cutter(*source, text_name());
    layout_ = cutter.inspect(*settings_.format);
    first_row_line_ = cutter.line();
  });
  return layout_.value();
}

TextChunk InputFile::read_range(int64_t index) {
  TextChunk chunk;
  chunk.parser = layout().parser;
  OpenFile file = open_text();
  if (chunk.parser->rows_may_span_lines()) {
    const int64_t end = scan_to(index + 1).offset;
    const int64_t begin = scan_to(index).offset;
    file.seek(begin);
    bytes_of(file, settings_.monitor)->append_to(chunk.text, end - begin);
  } else {
    chunk.text = read_lines(file, index);
  }
  file.require_unchanged();
  return chunk;
}

int64_t InputFile::first_line(int64_t index) {
  return has_row_groups() ? parquet()->rows_before(index) + 1 : scan_to(index).line;
}

// Only reading from the start tells whether a line feed is inside quotes, or which line it ends.
InputFile::RangeStart InputFile::scan_to(int64_t index) {
  const FileLayout& known = layout();
  const std::scoped_lock lock(scan_mutex_);
  if (starts_.empty()) {
    starts_.push_back({static_cast<int64_t>(known.preamble_bytes), first_row_line_});
  }
  if (index >= std::ssize(starts_)) {
    unless_failed_before(scan_failure_, [&] { scan_past(index, *known.parser); });
  }
  return starts_[index];
}

void InputFile::scan_past(int64_t index, const RowParser& parser) {
  OpenFile file = open_text();
  file.seek(starts_.back().offset);
  const auto source = bytes_of(file, settings_.monitor);
  RowCutter cutter(*source, text_name(), starts_.back().line);
  const int64_t goal = std::min(index * range_bytes() + kScanAheadBytes, text_bytes());
  while (std::ssize(starts_) <= index || starts_.back().offset < goal) {
    const int64_t offset = starts_.back().offset;
    const int64_t wanted = std::max<int64_t>(std::ssize(starts_) * range_bytes() - offset, 0);
    const int64_t taken = std::ssize(cutter.cut(parser, wanted));
    starts_.push_back({offset + taken, cutter.line()});
  }
  file.require_unchanged();
}

// Where every line is a row, a range finds its own ends.
std::string InputFile::read_lines(OpenFile& file, int64_t index) {
  const auto preamble = static_cast<int64_t>(layout().preamble_bytes);
  const int64_t begin = index * range_bytes();
  const int64_t end = begin + range_bytes();
  if (end <= preamble) return {};
  // The byte before the range says whether a row starts with it.
  const int64_t from = begin <= preamble ? preamble : begin - 1;
  file.seek(from);
  const auto source = bytes_of(file, settings_.monitor);
  std::string text;
  const size_t last = end - from - 1;
  bool more = source->append_to(text, last + kOverhangBytes);
  const size_t before_first = text.find('\n');
  if (begin > preamble && before_first >= last) return {};
  size_t newline = text.find('\n', last);
  while (newline == std::string::npos && more && text.size() <= last + kMaxRowBytes) {
    const size_t searched = text.size();
    more = source->append_to(text, searched - last);
    newline = text.find('\n', searched);
  }
  if (newline != std::string::npos) text.resize(newline + 1);
  if (begin > preamble) text.erase(0, before_first + 1);
  if (const auto lines = lines_before_long_row(*layout().parser, text)) {
    throw_row_too_long(text_name(), first_line(index) + *lines);
  }
  return text;
}

}  // namespace lockstep
