#include "data/feed/input_set.h"

#include <algorithm>

#include "base/log.h"
#include "data/feed/first_look.h"
#include "data/formats/parquet_rows.h"
#include "data/input/chunk_stream.h"
#include "job/schema.h"
#include "proto/data.pb.h"

namespace lockstep {
namespace {

constexpr int64_t kGuessedCompressionRatio = 3;
constexpr size_t kDealsKept = 4;

std::optional<FilterSpec> filter_of(const Data& data) {
  // Paddle's default is cat.
  const std::string_view command = trim(data.pipe_command());
  if (command.empty() || command == "cat") return std::nullopt;
  return FilterSpec{data.pipe_command(), data.pipe_folder(),
                    std::chrono::seconds(data.read_timeout_seconds())};
}

// Whether a short text can give very many words, or very many bad rows.
bool may_swell(const Data& data, const BatchSchema& schema) {
  constexpr int64_t kFewBadRows = 1000;
  const auto is_wide = [](const DenseField& field) { return field.width > 1; };
  return data.has_slot_value() || data.has_value_slot() || !data.cross().empty() ||
         data.max_bad_rows() > kFewBadRows ||
         (has_columns(data) && std::ranges::any_of(schema.dense, is_wide));
}

std::optional<size_t> first_label_word(const BatchSchema& schema) {
  const auto label = std::ranges::find_if(schema.dense, &DenseField::is_label);
  if (label == schema.dense.end()) return std::nullopt;
  return schema.dense_column(static_cast<int>(label - schema.dense.begin()));
}

Mixing mixing_of(const Data& data, bool shuffle) {
  if (shuffle && !data.has_shuffle_on_disk()) return Mixing::kIfSorted;
  return shuffle && data.shuffle_on_disk() ? Mixing::kAlways : Mixing::kNever;
}

}  // namespace

InputSet::InputSet(const Data& data, const FeedOptions& options)
    : transform_(data, options.schema),
      sampler_(options.schema, options.negative_sample_rate),
      choice_{.max_bad_rows = data.max_bad_rows(),
              .held_out_share = data.validation_fraction(),
              .held_out = options.held_out,
              .seed = options.seed},
      tagged_(rows_are_tagged(data)),
      rows_may_swell_(may_swell(data, options.schema)),
      cache_(data, options, settings_, spare_words_) {
  const BatchSchema& schema = transform_.input_schema();
  settings_.format = make_row_format(data, schema, options.labels_optional);
  settings_.filter = filter_of(data);
  settings_.encoding = data.encoding();
  settings_.label_word = first_label_word(schema);
  spec_ = {.batch_size = options.batch_size,
           .lanes = options.lanes,
           .seed = options.seed,
           .shuffle = options.shuffle};
  files_ = open_files(options, settings_);
}

FileList InputSet::fingerprints() const {
  FileList prints;
  for (const InputFile& file : files_) prints.push_back(file.known().fingerprint());
  return prints;
}

void InputSet::prepare(const Data& data, const FeedOptions& options,
                       const std::optional<Cut>& earlier) {
  unpacking_ = std::make_unique<Unpacking>(data, options, files_, settings_);
  const auto sample = [&](int32_t file, int64_t bytes) {
    if (files_[file].splittable()) return sample_splittable(files_[file], bytes);
    return sample_stream(file, bytes, first_label_word(options.schema).value());
  };
  if (earlier) {
    reading_ = earlier->reading;
  } else if (unpacking_->is_needed(sample)) {
    reading_ = Reading::kUnpacked;
  }
  if (reading_ == Reading::kUnpacked) unpacking_->unpack(cache_);
  if (reading_ == Reading::kMixedByFile) settings_.mixing = mixing_of(data, options.shuffle);
  for (const InputFile& file : files_) add_size(file);
  spec_.ranges = settings_.ranges = earlier ? earlier->ranges : choose_ranges(spec_);
  if (files_.empty()) return;
  // A wrong header should stop the job now, and not when evaluation first reads the file.
  if (files_.front().is_plain() && !files_.front().has_copy()) files_.front().layout();
  if (options.rank == 0) warn_of_large_units();
}

// Of a file that can be read anywhere: its start, and a Parquet file's last row group too.
LabelSample InputSet::sample_splittable(const InputFile& file, int64_t bytes) {
  const RowChoice choice = {.max_bad_rows = choice_.max_bad_rows,
                            .max_words = static_cast<size_t>(bytes / 8)};
  LabelSample sample;
  if (const ParquetRows* parquet = file.parquet(); parquet != nullptr) {
    const int64_t groups = std::ssize(parquet->table().row_groups());
    for (int64_t group = 0; group < groups; group += std::max<int64_t>(groups - 1, 1)) {
      ParsedRows rows;
      parquet->parse(group, choice, settings_.monitor, rows);
      sample.add(rows, settings_.label_word.value());
    }
    return sample;
  }
  ChunkStream stream(file, settings_);
  for (int64_t index = 0; index * kStreamChunkBytes < bytes && !sample.complete; ++index) {
    const std::optional<TextChunk> chunk = stream.read(index);
    ParsedRows rows;
    if (chunk) chunk->parser->parse(chunk->text, choice, rows);
    sample.add(rows, settings_.label_word.value());
    sample.complete = !chunk;
  }
  return sample;
}

// Its chunks go through the cache, so that a filter need not run again for them.
LabelSample InputSet::sample_stream(int32_t index, int64_t bytes, size_t label_word) {
  const InputFile& file = files_[index];
  ChunkStream stream(file, settings_);
  LabelSample sample;
  for (ChunkId id = {index, 0}; sample.text_bytes < bytes && !sample.complete; ++id.index) {
    std::optional<ParsedChunk> chunk = cache_.load(file, id);
    if (!chunk) {
      const std::optional<TextChunk> text = stream.read(id.index);
      chunk = text ? parse(id, *text, stream.file_position()) : ParsedChunk{.id = id};
      if (!text) cache_.store(file, *chunk);
    }
    sample.add(chunk->rows, label_word);
    sample.text_bytes += chunk->text_bytes;
    sample.complete = chunk->text_bytes == 0;
  }
  return sample;
}

void InputSet::add_size(const InputFile& file) {
  const int64_t ratio = file.compression() == Compression::kNone ? 1 : kGuessedCompressionRatio;
  FileSize size = {file.is_plain() ? file.text_bytes() : file.stamp().bytes * ratio,
                   file.splittable()};
  if (file.has_row_groups()) {
    for (const int64_t bytes : size.row_groups.emplace(file.row_group_bytes())) {
      spec_.largest_row_group = std::max(spec_.largest_row_group, bytes);
    }
  }
  spec_.files.push_back(std::move(size));
}

void InputSet::warn_of_large_units() const {
  int64_t units = 0;
  for (int32_t file = 0; file < std::ssize(files_); ++file) units += spec_.units(file);
  if (spec_.largest_row_group > 0 && units < spec_.lanes) {
    log_warning(
        "only {} of {} lanes have input, since a Parquet row group cannot be shared. Write smaller "
        "ones, such as row_group_size=100000.",
        units, spec_.lanes);
  } else if (units < spec_.lanes && std::ranges::none_of(spec_.files, &FileSize::splittable)) {
    log_warning(
        "only {} of {} lanes have input, since a compressed, filtered or UTF-16 file such as {} "
        "cannot be shared. Split it into at least {} files, or save it as plain UTF-8.",
        units, spec_.lanes, files_.front().path(), spec_.lanes);
  }
}

RowChoice InputSet::choice_for(const ParsedChunk& chunk, int64_t lines_before) {
  const ChunkId id = chunk.id;
  RowChoice choice = choice_;
  choice.max_words = max_words_of(chunk.text_bytes);
  if (choice.held_out_share == 0) return choice;
  InputFile& file = files_[id.file];
  choice.seed = Random({choice.seed, static_cast<uint64_t>(id.file)}).next();
  choice.lines_before =
      file.splittable() ? file.first_line(id.index) - file.first_line(0) : lines_before;
  return choice;
}

ParsedChunk InputSet::blank_chunk(ChunkId id, int64_t bytes) {
  ParsedChunk chunk = {.id = id, .text_bytes = bytes};
  chunk.rows.words = spare_words_.take(bytes);
  chunk.rows.words.clear();
  return chunk;
}

ParsedChunk InputSet::finish(ParsedChunk chunk) {
  const InputFile& file = files_[chunk.id.file];
  const size_t max_words = max_words_of(chunk.text_bytes);
  if (chunk.rows.words.size() <= max_words) transform_.apply(chunk.rows, max_words, file.path());
  if (chunk.rows.words.size() > max_words) {
    throw InputError(
        "{}: {} KiB of it would take over {} MiB once it is read, which is the limit. {}",
        file.text_name(), chunk.text_bytes / 1024 + 1, max_words >> 18,
        file.parquet() != nullptr
            ? "Write it with smaller row groups, such as row_group_size=100000."
            : "Cross fields that hold fewer values, or leave out inputs that most rows lack.");
  }
  cache_.store(file, chunk);
  return chunk;
}

ParsedChunk InputSet::parse(ChunkId id) {
  InputFile& file = files_[id.file];
  if (file.parquet() == nullptr) return parse(id, file.read_range(id.index), 0);
  ParsedChunk chunk = blank_chunk(id, spec_.unit_bytes(id));
  const OpenFile source(file.known());
  file.parquet()->parse(id.index, choice_for(chunk, 0), settings_.monitor, chunk.rows);
  source.require_unchanged();
  return finish(std::move(chunk));
}

ParsedChunk InputSet::parse(ChunkId id, const TextChunk& text, int64_t file_position) {
  ParsedChunk chunk = blank_chunk(id, std::ssize(text.text));
  chunk.first_line = text.first_line;
  chunk.file_position = file_position;
  text.parser->parse(text.text, choice_for(chunk, text.lines_before), chunk.rows);
  return finish(std::move(chunk));
}

void InputSet::resume(int epoch, std::vector<LaneWork> lanes) {
  resumed_ = {epoch, std::make_shared<const std::vector<LaneWork>>(std::move(lanes))};
}

std::shared_ptr<const LaneWork> InputSet::work(int epoch, int lane) {
  if (resumes(epoch)) {
    return {resumed_.second, &(*resumed_.second)[lane]};
  }
  const std::scoped_lock lock(mutex_);
  if (!recent_.contains(epoch)) {
    if (recent_.size() == kDealsKept) recent_.erase(recent_.begin());
    recent_[epoch] = std::make_shared<const std::vector<LaneWork>>(deal(spec_, epoch));
  }
  const Deal& dealt = recent_[epoch];
  return {dealt, &(*dealt)[lane]};
}

int64_t InputSet::bytes_dealt(LaneRange lanes) const {
  const std::vector<LaneWork> all = deal(spec_, 0);
  int64_t bytes = 0;
  for (int lane = lanes.first; lane < lanes.end; ++lane) {
    for (const ChunkId unit : all[lane].units) bytes += spec_.unit_bytes(unit);
  }
  return bytes;
}

}  // namespace lockstep
