#include "tests/fuzz/text/reading.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "data/feed/input_set.h"
#include "data/input/chunk_stream.h"
#include "data/survey/draft_job.h"
#include "job/defaults.h"
#include "job/schema.h"
#include "job/validate.h"
#include "proto/job.pb.h"
#include "tests/fuzz/text/memory_file.h"

namespace lockstep::test {
namespace {

constexpr int kRangeBits = 0x07;
constexpr int kPredictBit = 0x08;
constexpr int kInitBit = 0x10;

void check_ids(const SparseField& field, std::span<const uint32_t> words) {
  expect(words.size() % field.words() == 0, "ids are whole");
  for (size_t i = 0; i < words.size(); i += field.words()) {
    expect(field.keyed || words[i] < field.rows, "an id is inside its table");
    const auto weight = std::bit_cast<float>(words[i + field.words() - 1]);
    expect(!field.weighted || std::isfinite(weight), "an id's weight is finite");
  }
}

struct Outcome {
  void add(const BatchSchema& schema, const ParsedRows& parsed, int64_t first_line) {
    for (const uint32_t start : parsed.starts) check_row(schema, parsed.words.data() + start);
    words.insert(words.end(), parsed.words.begin(), parsed.words.end());
    for (const BadRow& row : parsed.bad) bad_lines.push_back(first_line + row.line);
  }

  bool operator==(const Outcome&) const = default;

  std::vector<uint32_t> words;
  std::vector<int64_t> bad_lines;
};

void read(const Data& data, const FeedOptions& options, int64_t ranges) {
  InputSet input(data, options);
  InputFile& file = input.file(0);
  input.prepare(data, options, Cut{.ranges = {file.stamp().bytes / ranges + 1}});
  Outcome whole;
  if (file.has_row_groups()) {
    for (int64_t i = 0; i < input.spec().units(0); ++i)
      whole.add(options.schema, input.parse({0, i}).rows, file.first_line(i));
    return;
  }
  // Of a file that is larger once it is decompressed, this is only the start.
  const std::optional<TextChunk> text = ChunkStream(file, input.settings()).read(0);
  if (text) whole.add(options.schema, input.parse({}, *text, 0).rows, text->first_line);
  if (!file.splittable() || file.stamp().bytes > kStreamChunkBytes) return;
  Outcome parts;
  try {
    for (int64_t i = 0; i < input.spec().units(0); ++i) {
      const ParsedRows rows = input.parse({0, i}).rows;
      parts.add(options.schema, rows, rows.bad.empty() ? 0 : file.first_line(i));
    }
  } catch (const InputError& error) {
    throw_bug(fmt::format("only a range is refused: {}", error.what()));
  }
  expect(parts == whole, "ranges give the rows of the whole file");
}

void draft(const std::string& path, int options) {
  DraftRequest request = {.file = path};
  if ((options & 1) != 0) request.labels = {"1"};
  if ((options & 2) != 0) request.weight = "weight";
  if ((options & 4) != 0) request.group = "qid";
  if ((options & 8) != 0) request.labels.emplace_back("y");
  valid_job(draft_job(request));
}

}  // namespace

Job valid_job(const std::string& text) {
  Job job;
  expect(google::protobuf::TextFormat::ParseFromString(text, &job), "this parses: " + text);
  fill_defaults(job);
  for (const JobProblem& problem : validate_job(job)) {
    throw_bug(fmt::format("{}: {} In: {}", problem.field, problem.message, text));
  }
  return job;
}

void check_row(const BatchSchema& schema, const uint32_t* row) {
  const RowShape shape(schema);
  for (size_t i = 0; i < shape.dense; ++i) {
    const bool is_absent =
        i < schema.dense.size() && schema.dense[i].may_be_absent && row[i] == kAbsentLabel;
    expect(is_absent || std::isfinite(std::bit_cast<float>(row[i])), "a dense value is finite");
  }
  const uint32_t* ids = row + shape.dense;
  const uint32_t* end = ids + shape.ids;
  const uint32_t* bags = end + shape.ragged;
  uint32_t begin = 0;
  for (const SparseField& field : schema.sparse) {
    if (field.ragged) {
      expect(begin <= *end, "bags follow each other");
      check_ids(field, {bags + begin, bags + *end});
      begin = *end++;
    } else {
      check_ids(field, {ids, ids + field.words()});
      ids += field.words();
    }
  }
}

ReadingTarget::ReadingTarget(const std::vector<std::string>& jobs) {
  for (const std::string& text : jobs) {
    const Job job = valid_job("data { " + text + " max_bad_rows: 1000000 } model { linear {} }");
    jobs_.emplace_back(std::make_shared<Data>(job.data()), schema_from_job(job));
  }
}

void ReadingTarget::run(std::string_view input) const {
  if (input.size() < 2) return;
  const auto& [data, schema] = jobs_[static_cast<uint8_t>(input[0] - 'a') % jobs_.size()];
  const int options = static_cast<uint8_t>(input[1]);
  const MemoryFile file(input.substr(2));
  try {
    if ((options & kInitBit) != 0) {
      draft(file.path, options);
    } else {
      read(
          *data,
          {.files = {file.path}, .schema = schema, .labels_optional = (options & kPredictBit) != 0},
          1 + (options & kRangeBits));
    }
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
}

}  // namespace lockstep::test
