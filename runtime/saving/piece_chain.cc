#include "runtime/saving/piece_chain.h"

#include <algorithm>

#include "base/log.h"

namespace lockstep {
namespace {

// Of a chain. The disk also holds the chain before, and resuming reads all pieces.
constexpr int kMostPieces = 64;
constexpr int kMostWholePieces = 8;
constexpr double kMostStored = 1.35;
// Smaller checkpoints are cheap, and safer if they share no piece.
constexpr int64_t kLeastBytesToShare = 1 << 20;

}  // namespace

PieceChain::PieceChain(const CheckpointFolder& folder, std::function<void()> tick,
                       int64_t least_piece_bytes)
    : folder_(folder), tick_(std::move(tick)), least_piece_bytes_(least_piece_bytes) {}

void PieceChain::begin(const StateShare& share) {
  chain_.Clear();
  chain_.set_layout(share.layout);
  rows_ = track_changes(share, tick_);
}

ChangedRows::Bytes PieceChain::scan(const StateImage& image) {
  ChangedRows::Bytes sum;
  for (const auto& rows : rows_) {
    const ChangedRows::Bytes bytes = rows->scan(image);
    sum = {sum.all + bytes.all, sum.changed + bytes.changed};
  }
  return sum;
}

void PieceChain::adopt(const std::string& checkpoint, const Chain& chain, const StateShare& share,
                       const StateImage& image) {
  if (chain.layout() != share.layout) return;
  begin(share);
  scan(image);
  chain_ = chain;
  last_ = checkpoint;
}

bool PieceChain::should_continue(const ChangedRows::Bytes& bytes) const {
  int64_t stored = bytes.changed;
  for (const Piece& piece : chain_.pieces()) stored += piece.bytes();
  if (chain_.pieces().empty() || bytes.all < kLeastBytesToShare) return false;
  return bytes.changed == 0 ||
         (chain_.pieces_size() < kMostPieces &&
          static_cast<double>(stored) <= kMostStored * static_cast<double>(bytes.all));
}

bool PieceChain::link_to(const std::string& checkpoint) {
  const std::optional<std::string> fault = folder_.share_pieces(chain_, last_, checkpoint);
  if (fault && !std::exchange(has_warned_, true))
    log_warning("all rows are saved, not only those that changed: {}", *fault);
  return !fault;
}

int PieceChain::count_whole_pieces(const StateImage& image) const {
  int64_t bytes = 0;
  for (const auto& rows : rows_) bytes += rows->bytes_in(image);
  return static_cast<int>(std::clamp<int64_t>(bytes / least_piece_bytes_, 1, kMostWholePieces));
}

// The piece that is added last shows that the rank is done, and lists the others.
void PieceChain::write(const std::string& last_piece, bool all, const StateImage& image) {
  std::vector<std::string> names;
  for (int i = 1; all && i < chain_.whole_pieces(); ++i)
    names.push_back(fmt::format("part{}-{}", i, last_piece));
  names.push_back(last_piece);
  std::vector<PieceWriter> writers;
  writers.reserve(names.size());
  for (const std::string& name : names) writers.emplace_back(folder_.draft_of_piece(last_, name));
  for (const auto& rows : rows_) rows->write(image, all, writers);
  for (size_t i = 0; i < names.size(); ++i) {
    Piece written = writers[i].finish(chain_);
    folder_.add_piece(last_, names[i]);
    written.set_name(names[i]);
    if (all || writers[i].has_rows()) *chain_.add_pieces() = written;
  }
}

void PieceChain::save(const std::string& checkpoint, const std::string& piece,
                      const StateShare& share, const StateImage& image, bool is_last) {
  if (rows_.empty() || chain_.layout() != share.layout) begin(share);
  const bool skips_scan = is_last && chain_.pieces().empty();
  const bool all = skips_scan || !should_continue(scan(image)) || !link_to(checkpoint);
  last_ = checkpoint;
  if (all) {
    chain_.clear_pieces();
    chain_.set_whole_pieces(count_whole_pieces(image));
  }
  write(piece, all, image);
  if (is_last) rows_.clear();
}

}  // namespace lockstep
