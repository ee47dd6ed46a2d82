#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/saving/changed_rows.h"
#include "store/checkpoints/checkpoint_folder.h"

namespace lockstep {

// Saves one rank's share as a piece with the rows that changed since its last piece. When the chain
// of pieces has grown too long or too large, it begins a new one with all rows.
class PieceChain {
 public:
  // `folder` must outlive it. All rows go to several pieces at once if each gets
  // `least_piece_bytes`, since one file takes writes more slowly than a fast disk does.
  PieceChain(const CheckpointFolder& folder, std::function<void()> tick,
             int64_t least_piece_bytes = int64_t{256} << 20);

  // `image` holds just what `chain` in that checkpoint does, so the next piece can build on that if
  // its share is the same.
  void adopt(const std::string& checkpoint, const Chain& chain, const StateShare& share,
             const StateImage& image);
  // Adds the piece and those before it to the checkpoint. With `is_last`, it does not prepare for
  // a later piece to build on this one.
  void save(const std::string& checkpoint, const std::string& piece, const StateShare& share,
            const StateImage& image, bool is_last = false);

 private:
  void begin(const StateShare& share);
  ChangedRows::Bytes scan(const StateImage& image);
  bool should_continue(const ChangedRows::Bytes& bytes) const;
  bool link_to(const std::string& checkpoint);
  int count_whole_pieces(const StateImage& image) const;
  void write(const std::string& last_piece, bool all, const StateImage& image);

  const CheckpointFolder& folder_;
  std::function<void()> tick_;
  int64_t least_piece_bytes_;
  Chain chain_;
  // The checkpoint that has its pieces.
  std::string last_;
  bool has_warned_ = false;
  std::vector<std::unique_ptr<ChangedRows>> rows_;
};

}  // namespace lockstep
