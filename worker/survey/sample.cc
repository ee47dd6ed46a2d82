#include "worker/survey/sample.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <sstream>

#include "core/error.h"
#include "core/suggest.h"
#include "core/tensor_type.h"
#include "worker/feed/criteo_columns.h"
#include "worker/feed/formats/header.h"
#include "worker/feed/input/chunk_stream.h"
#include "worker/feed/input/encoding.h"

namespace lockstep {
namespace {

constexpr int64_t kSampleChunks = 64;
constexpr int kRowsCompared = 50;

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
  std::vector<std::string> pieces;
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
    for (int64_t i = 0; i < kSampleChunks; ++i) {
      text.pieces.push_back(file.read_range(i * ranges / kSampleChunks).text);
    }
    text.scale = file_bytes / static_cast<double>(kSampleChunks * settings.range_bytes);
    return text;
  }
  ChunkStream stream(file, settings);
  std::string& start = text.pieces.emplace_back();
  for (int64_t i = 0; i < kSampleChunks; ++i) {
    const std::optional<TextChunk> chunk = stream.read(i);
    if (!chunk) return text;
    start += chunk->text;
  }
  text.scale = file_bytes / static_cast<double>(stream.file_position());
  return text;
}

std::vector<std::string> words_of(const std::string& line) {
  std::istringstream stream(line.starts_with(kUtf8Bom) ? line.substr(kUtf8Bom.size()) : line);
  return {std::istream_iterator<std::string>(stream), {}};
}

// Whether the first lines are pairs that have the label's name before, or after, the colon.
bool opens_with_pairs(const Text& text, const std::string& label, bool name_first) {
  const auto is_pair = [](const std::string& word) { return std::ranges::count(word, ':') == 1; };
  const auto is_label = [&](const std::string& word) {
    return name_first ? word.starts_with(label + ":") : word.ends_with(":" + label);
  };
  std::istringstream lines(text.pieces.front());
  int compared = 0;
  for (std::string line; compared < kRowsCompared && std::getline(lines, line);) {
    const std::vector<std::string> words = words_of(line);
    if (words.empty()) continue;
    if (!std::ranges::all_of(words, is_pair) || std::ranges::count_if(words, is_label) != 1) {
      return false;
    }
    ++compared;
  }
  return compared > 0;
}

FileSample sample_pairs(const Text& text, const std::string& label, bool name_first) {
  FileSample sample = {.format = name_first ? "slot_value {}" : "value_slot {}", .has_slots = true};
  std::map<std::string, size_t> places;
  for (const std::string& piece : text.pieces) {
    std::istringstream lines(piece);
    for (std::string line; std::getline(lines, line);) {
      std::map<size_t, int> widths;
      for (const std::string& word : words_of(line)) {
        const size_t colon = word.find(':');
        if (colon == std::string::npos) continue;
        std::string name = word.substr(0, colon);
        std::string value = word.substr(colon + 1);
        if (!name_first) std::swap(name, value);
        const auto [place, is_new] = places.emplace(name, sample.columns.size());
        if (is_new) sample.columns.push_back({.name = name});
        SampledColumn& column = sample.columns[place->second];
        column.add(value, DecimalMark::kPoint);
        column.width = std::max(column.width, ++widths[place->second]);
      }
      if (!widths.empty()) ++sample.rows;
    }
  }
  sample.label = places.at(label);
  return sample;
}

// The delimiter that most often gives one width, above 1, and that width.
std::pair<char, size_t> usual_shape(std::string_view head) {
  std::map<std::pair<size_t, char>, int> rows_of_shape;
  for (const char delimiter : HeaderQuery().delimiters) {
    const Dialect dialect = {.delimiter = delimiter};
    FieldSplitter splitter(dialect, head);
    for (int i = 0; i < kRowsCompared && splitter.next(); ++i) {
      if (splitter.fields().size() > 1) ++rows_of_shape[{splitter.fields().size(), delimiter}];
    }
  }
  std::pair<char, size_t> best = {',', 0};
  int most = 0;
  for (const auto& [shape, rows] : rows_of_shape) {
    if (rows >= most) best = {shape.second, shape.first};
    most = std::max(most, rows);
  }
  return best;
}

Header choose_columns(std::string_view head, const std::string& path, std::string& label,
                      std::string& format) {
  const auto [delimiter, width] = usual_shape(head);
  if (width == 0) {
    throw InputError(
        "{} has no rows of fields that a comma, tab, semicolon or bar separates, nor pairs that "
        "name {}. For other layouts write the job by hand; docs/data.md has examples.",
        path, quote(label));
  }
  const bool is_number = !label.empty() && label.size() < 6 && label.front() != '0' &&
                         label.find_first_not_of("0123456789") == std::string::npos;
  HeaderQuery query = {.delimiters = {delimiter}, .needed = {label}};
  if (width == criteo_columns().size() && label == "label" &&
      head.substr(0, head.find('\n')).find("label") == std::string_view::npos &&
      delimiter == '\t') {
    format = "criteo {}";
    query.columns = criteo_columns();
  } else if (is_number && std::stoul(label) <= width) {
    for (size_t i = 1; i <= width; ++i) query.columns.push_back(fmt::format("c{}", i));
    format = fmt::format(R"(csv {{ columns: ["{}"] }})", fmt::join(query.columns, R"(", ")"));
    label = query.needed[0] = "c" + label;
  } else {
    format = "csv {}";
    query.headerless_cure = "If the file has no header, give --label the column's number.";
  }
  return find_header(query, head, path);
}

// Writes it into the format if some number, such as 1,234, can be read both ways.
DecimalMark choose_decimal_mark(const Header& header, std::string_view text, std::string& format) {
  if (!format.starts_with("csv")) return DecimalMark::kPoint;
  const DecimalMark likely = likely_decimal_mark(header.dialect);
  const auto is_ambiguous = [&](std::string_view field) {
    return field.find_first_of(",.") != std::string_view::npos &&
           parse_number(trim(field), DecimalMark::kComma).fault == nullptr &&
           parse_number(trim(field), likely).fault != nullptr;
  };
  bool needed = false;
  for (FieldSplitter splitter(header.dialect, text); !needed && splitter.next();) {
    needed = std::ranges::any_of(splitter.fields(), is_ambiguous);
  }
  if (!needed) return likely;
  std::vector<size_t> columns(header.names.size());
  std::iota(columns.begin(), columns.end(), 0);
  const DecimalMark found = find_decimal_mark(header.dialect, text, columns);
  const bool comma = found == DecimalMark::kComma || found == DecimalMark::kUnknown;
  format.insert(format.size() - 1, comma ? R"( decimal_mark: "," )" : R"( decimal_mark: "." )");
  format += "  # Check the mark: some numbers can be read both ways.";
  return comma ? DecimalMark::kComma : DecimalMark::kPoint;
}

FileSample sample_delimited(Text text, const std::string& path, std::string label) {
  FileSample sample;
  const Header header = choose_columns(text.pieces.front(), path, label, sample.format);
  text.pieces.front().erase(0, header.bytes);
  const DecimalMark mark = choose_decimal_mark(header, text.pieces.front(), sample.format);
  for (const std::string& name : header.names) sample.columns.push_back({.name = name});
  sample.label = find_column(header.names, label).value();
  for (const std::string& piece : text.pieces) {
    for (FieldSplitter splitter(header.dialect, piece); splitter.next();) {
      const auto fields = splitter.fields();
      const auto is_empty = [](std::string_view field) { return trim(field).empty(); };
      if (fields.size() < header.names.size() ||
          !std::ranges::all_of(fields.subspan(header.names.size()), is_empty)) {
        ++sample.odd_rows;
      } else if (trim(fields[sample.label]) != header.names[sample.label]) {
        for (size_t i = 0; i < header.names.size(); ++i)
          sample.columns[i].add(trim(fields[i]), mark);
        ++sample.rows;
      }
    }
  }
  return sample;
}

}  // namespace

void SampledColumn::add(std::string_view text, DecimalMark decimal_mark) {
  if (equal_ignoring_case(text, "nan")) ++nans;
  if (is_missing(text)) return;
  ++values;
  ++counts[std::string(text)];
  const Number number = parse_number(text, decimal_mark);
  if (number.fault != nullptr) return;
  ++numbers;
  if (number.value == std::floor(number.value)) ++integers;
  magnitude = std::max(magnitude, std::abs(number.value));
}

int64_t SampledColumn::singletons() const {
  return std::ranges::count_if(counts, [](const auto& entry) { return entry.second == 1; });
}

FileSample sample_file(const std::string& path, const std::string& label) {
  Text text = read_sample(path);
  const double scale = text.scale;
  const bool value_first = opens_with_pairs(text, label, false);
  FileSample sample = value_first || opens_with_pairs(text, label, true)
                          ? sample_pairs(text, label, !value_first)
                          : sample_delimited(std::move(text), path, label);
  if (sample.rows == 0) throw InputError("{} has no rows of data", path);
  sample.estimated_file_rows = std::llround(static_cast<double>(sample.rows) * scale);
  return sample;
}

}  // namespace lockstep
