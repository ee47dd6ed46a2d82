#include "data/feed/row_cache.h"

#include <fcntl.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <random>

#include "base/checksum.h"
#include "base/log.h"
#include "base/version.h"
#include "job/filter_scripts.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

// The entry that holds the size of an unpacked file's text, and no rows.
constexpr ChunkId kTextSize = {.index = -1};

std::string describe_source(const std::optional<NumberColumn>& source) {
  if (!source) return "";
  return fmt::format("n{} {} {}{}{}{}", source->length, source->padding, source->is_list,
                     source->integers, source->pads_start, source->keeps_last);
}

std::string describe_rules(Data data, const BatchSchema& schema) {
  data.clear_train();
  data.clear_eval();
  data.clear_batch_size();
  data.clear_lanes();
  data.clear_shuffle();
  data.clear_read_timeout_seconds();
  data.clear_cache();
  std::string text =
      fmt::format("{} {} {:?}", version(), kCacheFormatVersion, data.SerializeAsString());
  for (const DenseField& f : schema.dense) {
    text += fmt::format("d{:?}{} {}{}{}", f.name, f.width, f.log1p, f.is_label, f.is_weight);
    if (f.may_be_absent) text += '?';
    if (f.unread) text += '-';
    text += describe_source(f.source);
  }
  for (const SparseField& f : schema.sparse) {
    text += fmt::format("s{:?}{} {}{}{}{}{}{}", f.name, f.rows, f.width, f.ragged, f.strict,
                        f.keyed, f.weighted, f.signed_modulo);
    if (f.max_length > 0 || f.unread)
      text +=
          fmt::format("q{:?}{} {}{}{}", f.parallel_to, f.max_length, f.targets, f.is_cut, f.unread);
    text += describe_source(f.source);
    for (const auto& [position, multiplier, offset, modulus] : f.terms)
      text += fmt::format("t{} {} {} {} {}", position, multiplier, offset, modulus, f.skipped_id);
    if (f.slot_width > 0) text += fmt::format("w{}{}", f.slot_width, f.from_floats.has_value());
    for (const auto& [factor, addend] : f.from_floats.value_or(std::vector<IdStep>()))
      text += fmt::format("f{} {}", factor, addend);
  }
  for (const LineSlot& slot : schema.line_slots) {
    text += fmt::format("l{:?}{}{}", slot.name, slot.is_float, slot.is_lod);
  }
  return text;
}

}  // namespace

RowCache::RowCache(const Data& data, const FeedOptions& options, ReadSettings& settings,
                   SpareWords& spare)
    : settings_(settings), spare_(spare), shape_(options.schema), tagged_(rows_are_tagged(data)) {
  // Rows to predict are read once.
  if (data.cache().empty() || options.labels_optional || !options.schema.kept.empty()) return;
  root_ = data.cache();
  std::string rules = describe_rules(data, options.schema);
  if (data.validation_fraction() > 0) {
    rules += fmt::format("v{} {} {}", options.seed, options.held_out, options.files);
  }
  rules_hash_ = hash_of(rules);
  scripts_hash_ = hash_of(script_fingerprints(data));
}

std::string RowCache::folder_of(const InputFile& file) const {
  // What decides which rows a chunk's number stands for.
  const int64_t cut = file.is_plain() ? file.range_bytes() : static_cast<int>(settings_.mixing);
  return fmt::format("{}/{:016x}", root_,
                     hash_of(fmt::format("{} {} {}", rules_hash_, cut, file.path())));
}

// Where the fingerprint is only a sample, the file's time must be the same too.
uint64_t RowCache::seed_for(const InputFile& file, ChunkId id) const {
  const KnownFile& known = file.known();
  return hash_of(fmt::format("{} {} {} {} {}", folder_of(file).substr(root_.size()), id.index,
                             scripts_hash_, file_list_text({known.fingerprint()}),
                             known.is_hashed_whole() ? 0 : file.stamp().modified_ns));
}

std::optional<int64_t> RowCache::load_text_size(const InputFile& file) const {
  const std::optional<ParsedChunk> entry = load(file, kTextSize);
  if (!entry) return std::nullopt;
  return entry->file_position;
}

void RowCache::store_text_size(const InputFile& file, int64_t bytes) {
  store(file, {.id = kTextSize, .file_position = bytes});
}

std::optional<ParsedChunk> RowCache::load(const InputFile& file, ChunkId id) const {
  if (root_.empty()) return std::nullopt;
  const std::string path = fmt::format("{}/{}", folder_of(file), id.index);
  const Descriptor entry(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!entry) return std::nullopt;
  std::optional<ParsedChunk> chunk =
      read_cache_entry(entry, seed_for(file, id), shape_, tagged_, spare_);
  if (!chunk) return std::nullopt;
  chunk->id = id;
  OpenFile(file.known()).require_unchanged();
  settings_.monitor.note(1 + 4 * chunk->rows.words.size());
  return chunk;
}

void RowCache::store(const InputFile& file, const ParsedChunk& chunk) {
  if (root_.empty() || !writable_) return;
  const std::string folder = folder_of(file);
  const std::string path = fmt::format("{}/{}", folder, chunk.id.index);
  const std::string draft = fmt::format("{}.{:08x}", path, std::random_device()());
  try {
    std::filesystem::create_directories(folder);
    write_cache_entry(open_for_writing(draft, O_EXCL), draft, chunk, seed_for(file, chunk.id));
    std::filesystem::rename(draft, path);
  } catch (const std::runtime_error& error) {
    unlink(draft.c_str());
    if (writable_.exchange(false)) log_warning("no more rows will be cached: {}", error.what());
  }
}

}  // namespace lockstep
