#include "worker/columns/file_pieces.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/storage.h"
#include "data/feed/input_set.h"
#include "data/formats/parquet_rows.h"
#include "data/input/chunk_stream.h"
#include "proto/data.pb.h"

namespace lockstep {
namespace {

constexpr size_t kMostFiles = 64;
// A filter may take long to start.
constexpr size_t kMostFilteredFiles = 4;
constexpr int64_t kPieceBytes = int64_t{64} << 10;
constexpr int64_t kMostPieceBytes = int64_t{1} << 20;
constexpr int64_t kFewestLinesInPiece = 16;
// What can only be read from its start is read this many times further, and thinned out.
constexpr int64_t kMostThinning = 8;
constexpr int64_t kGuessedCompressionRatio = 4;

class PieceReader {
 public:
  PieceReader(const std::string& path, ReadSettings& settings, int64_t bytes, FilePieceSink& sink)
      : settings_(settings), file_(path, settings), bytes_(bytes), sink_(sink) {}

  void read() {
    if (file_.parquet() != nullptr) {
      read_row_groups(*file_.parquet());
    } else if (file_.is_plain()) {
      read_windows();
    } else {
      read_stream();
    }
  }

 private:
  // Keeps about `wanted` of `available` bytes. Rows can be far larger than their text, so their
  // words are bounded too.
  static RowChoice thinned(int64_t wanted, int64_t available) {
    const double share = static_cast<double>(wanted) / static_cast<double>(available + 1);
    return {.max_bad_rows = INT64_MAX,
            .held_out_share = std::clamp(share, 1.0 / kMostThinning, 1.0),
            .held_out = true,
            .max_words = static_cast<size_t>(wanted)};
  }

  void read_row_groups(const ParquetRows& parquet) {
    const std::vector<int64_t> sizes = parquet.chunk_bytes();
    const std::vector<size_t> groups = spread_evenly(sizes.size(), bytes_ / kPieceBytes);
    for (const size_t group : groups) {
      ParsedRows rows = sink_.begin_piece();
      parquet.parse(static_cast<int64_t>(group), thinned(bytes_ / std::ssize(groups), sizes[group]),
                    settings_.monitor, rows);
      sink_.take_piece(rows);
    }
  }

  // A window that starts within a quoted field gives bad rows, which is no harm here.
  void read_windows() {
    const FileLayout& layout = file_.layout();
    const auto first = static_cast<int64_t>(layout.preamble_bytes);
    const int64_t size = file_.stamp().bytes - first;
    const int64_t windows = size <= bytes_ ? 1 : bytes_ / kPieceBytes;
    OpenFile opened(file_.path());
    for (int64_t window = 0, end = 0; window < windows; ++window) {
      const int64_t start = std::max(first + size / windows * window, end);
      opened.seek(start);
      const auto source = bytes_of(opened, settings_.monitor);
      std::string text;
      bool more = source->append_to(text, bytes_ / windows);
      while (more && std::ranges::count(text, '\n') < kFewestLinesInPiece &&
             std::ssize(text) < kMostPieceBytes) {
        more = source->append_to(text, text.size());
      }
      end = start + std::ssize(text);
      if (more) text.resize(text.rfind('\n') + 1);
      if (window > 0) text.erase(0, text.find('\n') + 1);
      ParsedRows rows = sink_.begin_piece();
      const int64_t bytes = std::max(std::ssize(text), kPieceBytes);
      layout.parser->parse(text, thinned(bytes, 0), rows);
      sink_.take_piece(rows);
    }
  }

  void read_stream() {
    const int64_t most = settings_.filter ? bytes_ : bytes_ * kMostThinning;
    const int64_t ratio = file_.compression() == Compression::kNone ? 1 : kGuessedCompressionRatio;
    RowChoice choice = thinned(bytes_, std::min(file_.stamp().bytes * ratio, most));
    ChunkStream stream(file_, settings_);
    for (int64_t index = 0; index * kStreamChunkBytes < most && choice.max_words > 0; ++index) {
      const std::optional<TextChunk> chunk = stream.read(index);
      if (!chunk) return;
      choice.lines_before = chunk->lines_before;
      ParsedRows rows = sink_.begin_piece();
      chunk->parser->parse(chunk->text, choice, rows);
      sink_.take_piece(rows);
      choice.max_words -= std::min(choice.max_words, rows.words.size());
    }
  }

  ReadSettings& settings_;
  InputFile file_;
  int64_t bytes_;
  FilePieceSink& sink_;
};

void passing_over_faults(const std::function<void()>& work) try {
  work();
} catch (const Error& error) {
  if (error.status() == ExitStatus::kBug) throw;
}

double size_of(const std::string& path) { return static_cast<double>(status_of(path).bytes); }

}  // namespace

std::vector<size_t> spread_evenly(size_t count, size_t most) {
  std::vector<size_t> chosen(std::min(count, most));
  for (size_t i = 1; i < chosen.size(); ++i) chosen[i] = i * (count - 1) / (chosen.size() - 1);
  return chosen;
}

void read_pieces(const Data& data, const BatchSchema& schema, bool labels_optional,
                 std::span<const std::string> files, int64_t bytes, FilePieceSink& sink) {
  passing_over_faults([&] {
    // With files of its own it would read much of each, for their fingerprints.
    InputSet input(data, {.schema = schema, .labels_optional = labels_optional});
    const std::vector<size_t> chosen =
        spread_evenly(files.size(), input.settings().filter ? kMostFilteredFiles : kMostFiles);
    double total = 1;
    for (const size_t index : chosen) total += size_of(files[index]);
    for (const size_t index : chosen) {
      const double share = std::min(size_of(files[index]) / total, 1.0);
      const int64_t own_bytes =
          std::max(static_cast<int64_t>(share * static_cast<double>(bytes)), kPieceBytes);
      passing_over_faults(
          [&] { PieceReader(files[index], input.settings(), own_bytes, sink).read(); });
    }
  });
}

}  // namespace lockstep
