#include "runtime/saving/piece_chain.h"

#include "base/log.h"

namespace lockstep {
namespace {

// Of a chain. The disk also holds the chain before, and resuming reads all pieces.
constexpr int kMostPieces = 64;
constexpr double kMostStored = 1.35;
// Smaller checkpoints are cheap, and safer if they share no piece.
constexpr int64_t kLeastBytesToShare = 1 << 20;

}  // namespace

PieceChain::PieceChain(const CheckpointFolder& folder, std::function<void()> tick)
    : folder_(folder), tick_(std::move(tick)) {}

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

void PieceChain::save(const std::string& checkpoint, const std::string& piece,
                      const StateShare& share, const StateImage& image) {
  if (rows_.empty() || chain_.layout() != share.layout) begin(share);
  const bool writes_all = !should_continue(scan(image)) || !link_to(checkpoint);
  last_ = checkpoint;
  if (writes_all) chain_.clear_pieces();
  PieceWriter writer(folder_.draft_of_piece(checkpoint, piece));
  for (const auto& rows : rows_) rows->write(image, writes_all, writer);
  Piece written = writer.finish(chain_);
  folder_.add_piece(checkpoint, piece);
  written.set_name(piece);
  if (writes_all || writer.has_rows()) *chain_.add_pieces() = written;
}

}  // namespace lockstep
