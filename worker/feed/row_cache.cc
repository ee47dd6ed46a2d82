#include "worker/feed/row_cache.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <filesystem>
#include <iomanip>
#include <random>
#include <sstream>

#include "core/log.h"
#include "core/version.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

// Raise it when a parser's output or the entry's layout changes.
constexpr int kFormatVersion = 2;

// An entry is this, the rows' words, their starts, and then the notes.
struct EntryHeader {
  int64_t first_line;
  int64_t text_bytes;
  int64_t file_position;
  uint64_t words;
  uint64_t rows;
  uint64_t note_bytes;
  // Seeded by the source file's stamp, so a stale entry fails as a damaged one does.
  uint64_t checksum;
};

using Sections = std::array<iovec, 4>;

Sections sections_of(const EntryHeader& header, const ParsedRows& rows, const std::string& notes) {
  const auto section = [](const void* data, size_t bytes) {
    return iovec{const_cast<void*>(data), bytes};
  };
  return {section(&header, sizeof(header)), section(rows.words.data(), 4 * rows.words.size()),
          section(rows.starts.data(), 4 * rows.starts.size()), section(notes.data(), notes.size())};
}

uint64_t checksum_of(Sections sections, uint64_t seed) {
  sections[0].iov_len = offsetof(EntryHeader, checksum);
  for (const iovec& part : sections) seed = XXH3_64bits_withSeed(part.iov_base, part.iov_len, seed);
  return seed;
}

uint64_t hash_of(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

// The label values and the bad rows.
std::string write_notes(const ParsedRows& rows) {
  std::ostringstream out;
  out << rows.label_values.size() << ' ' << rows.bad.size() << ' ';
  for (const std::string& label : rows.label_values) out << std::quoted(label);
  for (const BadRow& bad : rows.bad) {
    out << bad.line << ' ' << bad.fatal << std::quoted(bad.reason) << std::quoted(bad.text);
  }
  return std::move(out).str();
}

void read_notes(const std::string& notes, ParsedRows& rows) {
  std::istringstream in(notes);
  size_t labels = 0;
  size_t bad_rows = 0;
  in >> labels >> bad_rows;
  rows.label_values.resize(labels);
  rows.bad.resize(bad_rows);
  for (std::string& label : rows.label_values) in >> std::quoted(label);
  for (BadRow& bad : rows.bad) {
    in >> bad.line >> bad.fatal >> std::quoted(bad.reason) >> std::quoted(bad.text);
  }
}

std::string describe_rules(Data data, const BatchSchema& schema) {
  data.clear_train();
  data.clear_eval();
  data.clear_batch_size();
  data.clear_lanes();
  data.clear_shuffle();
  data.clear_read_timeout_seconds();
  data.clear_cache();
  std::string text = fmt::format("{} {} {:?}", version(), kFormatVersion, data.SerializeAsString());
  for (const DenseField& f : schema.dense) {
    text += fmt::format("d{:?}{} {}{}{}", f.name, f.width, f.log1p, f.is_label, f.is_weight);
  }
  for (const SparseField& f : schema.sparse) {
    text += fmt::format("s{:?}{} {}{}{}{}{}", f.name, f.rows, f.width, f.ragged, f.strict, f.keyed,
                        f.weighted);
  }
  for (const LineSlot& slot : schema.line_slots) {
    text += fmt::format("l{:?}{}", slot.name, slot.is_float);
  }
  return text;
}

// Editing reader.py changes what `python reader.py` prints.
std::string describe_scripts(const Data& data) {
  std::string text;
  std::istringstream command(data.pipe_command());
  for (std::string word; command >> std::quoted(word);) {
    std::erase_if(word, [](char c) { return c == '\'' || c == ';' || c == '|'; });
    struct stat status{};
    const std::filesystem::path path = std::filesystem::path(data.pipe_folder()) / word;
    if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    text += fmt::format("{} {} {};", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  }
  return text;
}

}  // namespace

RowCache::RowCache(const Data& data, const FeedOptions& options, ReadSettings& settings,
                   SpareWords& spare)
    : settings_(settings), spare_(spare) {
  // Rows to predict are read once.
  if (data.cache().empty() || options.labels_optional) return;
  root_ = data.cache();
  std::string rules = describe_rules(data, options.schema);
  if (data.validation_fraction() > 0) {
    rules += fmt::format("v{} {} {}", options.seed, options.held_out, options.files);
  }
  rules_hash_ = hash_of(rules);
  scripts_hash_ = hash_of(describe_scripts(data));
}

std::string RowCache::folder_of(const InputFile& file) const {
  // What decides which rows a chunk's number stands for.
  const int64_t cut =
      file.splittable() ? settings_.range_bytes : static_cast<int>(settings_.mixing);
  return fmt::format("{}/{:016x}", root_,
                     hash_of(fmt::format("{} {} {}", rules_hash_, cut, file.path())));
}

uint64_t RowCache::seed_for(const InputFile& file, ChunkId id) const {
  return hash_of(fmt::format("{} {} {} {} {}", folder_of(file).substr(root_.size()), id.index,
                             scripts_hash_, file.stamp().bytes, file.stamp().modified_ns));
}

std::optional<ParsedChunk> RowCache::load(const InputFile& file, ChunkId id) const {
  if (root_.empty()) return std::nullopt;
  const std::string path = fmt::format("{}/{}", folder_of(file), id.index);
  const Descriptor entry(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  EntryHeader header{};
  if (!entry || pread(entry.get(), &header, sizeof(header), 0) != sizeof(header)) {
    return std::nullopt;
  }
  const auto size = static_cast<uint64_t>(lseek(entry.get(), 0, SEEK_END));
  if (std::max({header.words, header.rows, header.note_bytes}) > size ||
      sizeof(header) + 4 * (header.words + header.rows) + header.note_bytes != size) {
    return std::nullopt;
  }
  ParsedChunk chunk = {id, header.first_line, header.text_bytes, header.file_position};
  chunk.rows.words = spare_.take(header.text_bytes);
  chunk.rows.words.resize(header.words);
  chunk.rows.starts.resize(header.rows);
  std::string notes(header.note_bytes, '\0');
  const Sections sections = sections_of(header, chunk.rows, notes);
  if (preadv(entry.get(), sections.data(), sections.size(), 0) != static_cast<ssize_t>(size) ||
      checksum_of(sections, seed_for(file, id)) != header.checksum) {
    return std::nullopt;
  }
  read_notes(notes, chunk.rows);
  OpenFile(file.path()).require_stamp(file.stamp());
  settings_.monitor.note(size);
  return chunk;
}

void RowCache::store(const InputFile& file, const ParsedChunk& chunk) {
  if (root_.empty() || !writable_) return;
  const std::string notes = write_notes(chunk.rows);
  EntryHeader header = {chunk.first_line,
                        chunk.text_bytes,
                        chunk.file_position,
                        chunk.rows.words.size(),
                        chunk.rows.starts.size(),
                        notes.size(),
                        0};
  const Sections sections = sections_of(header, chunk.rows, notes);
  header.checksum = checksum_of(sections, seed_for(file, chunk.id));

  const std::string folder = folder_of(file);
  const std::string path = fmt::format("{}/{}", folder, chunk.id.index);
  const std::string draft = fmt::format("{}.{:08x}", path, std::random_device()());
  try {
    std::filesystem::create_directories(folder);
    {
      const Descriptor entry = open_for_writing(draft, O_EXCL);
      for (const iovec& part : sections) {
        write_all(entry, {static_cast<const char*>(part.iov_base), part.iov_len}, draft);
      }
    }
    std::filesystem::rename(draft, path);
  } catch (const std::runtime_error& error) {
    unlink(draft.c_str());
    if (writable_.exchange(false)) log_warning("no more rows will be cached: {}", error.what());
  }
}

}  // namespace lockstep
