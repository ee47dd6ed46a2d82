// OUT/checkpoints/. A checkpoint is a folder with a manifest and all its pieces; those that it
// shares with another are hard links. The ranks fill it elsewhere, and rank 0 renames it into
// place, so it is there whole or not at all. If the job has a store, the pieces lie there, and the
// folder has only a copy of the manifest that was committed there.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/output_folder.h"
#include "proto/checkpoint.pb.h"
#include "store/checkpoints/output_store.h"
#include "store/checkpoints/saved_state.h"

namespace lockstep {

inline constexpr const char* kManifestName = "manifest.pb";
// Beside the manifest of a checkpoint that has no pieces.
inline constexpr const char* kStateName = "state.safetensors";

// Of those that a run would resume from, the newest first.
std::vector<std::string> checkpoint_names(const OutputFolder& output);
// `at_end` tells the checkpoint at the end of training from another of the same step.
std::string checkpoint_name(const TrainingPosition& position, bool at_end);

class CheckpointFolder {
 public:
  // Every change goes through `staging`, and so fails once that has been taken away. `tick` is
  // called now and then during long work. `store` may be null.
  CheckpointFolder(const OutputFolder& output, const OutputFolder& staging,
                   std::function<void()> tick, OutputStore* store = nullptr);

  std::filesystem::path path_of(const std::string& name) const { return folder_ / name; }

  // The name of the newest checkpoint that seems whole, or empty. Damaged ones are set aside, but
  // the rows of a piece are checked only as they are read. If any checkpoint has a newer format, it
  // throws InputError and changes nothing.
  std::string choose() const;
  void set_aside(const std::string& name, const std::string& damage) const;
  CheckpointManifest manifest(const std::string& name) const;
  std::unique_ptr<TensorFile> open(const std::string& name, const CheckpointManifest& manifest,
                                   const ShardOfTable& shard_of) const;

  // For any rank, and a checkpoint that is not committed yet. A piece is written to its draft, and
  // then added.
  std::string draft_of_piece(const std::string& name, const std::string& piece) const;
  void add_piece(const std::string& name, const std::string& piece) const;
  // Gives it the pieces of an earlier checkpoint. If it cannot, it gives none and says why.
  std::optional<std::string> share_pieces(const Chain& chain, const std::string& earlier,
                                          const std::string& name) const;
  // The chain that ends with that piece, once any rank has added it.
  std::optional<Chain> chain_to(const std::string& name, const std::string& piece) const;

  // Then removes all but the newest `keep`, the one from which an open partition can be trained
  // afresh, and, if `keep` is above 1, the newest that would survive the loss of each shared piece.
  void commit(const std::string& name, CheckpointManifest manifest, int keep) const;

 private:
  // Newest first.
  std::vector<std::string> names() const;
  // Empty if there is none.
  std::string damage_of(const std::string& name) const;
  std::string piece_path(const std::string& name, const std::string& piece) const;
  void add_manifest(const std::string& name, const CheckpointManifest& manifest) const;
  void copy_stored_manifests() const;
  void remove(const std::string& name) const;

  std::filesystem::path folder_;
  std::filesystem::path staging_;
  std::function<void()> tick_;
  OutputStore* store_;
};

}  // namespace lockstep
