#include "store/checkpoints/checkpoint_folder.h"

#include <algorithm>
#include <set>

#include "base/checksum.h"
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "store/checkpoints/manifest.h"
#include "store/stored_format.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

int64_t step_in(const std::string& name) { return std::stoll(name.substr(name.find('-') + 1)); }

// A user's copy, such as step-000000001000.tar, is neither resumed from nor removed.
bool is_own_name(std::string name) {
  std::ranges::replace_if(name, [](char c) { return c >= '0' && c <= '9'; }, '0');
  if (name.ends_with("-end")) name.resize(name.size() - 4);
  return name == "step-000000000000" || name == "step-000000000000-r000000";
}

// Newest first.
std::vector<std::string> names_in(const fs::path& folder, std::string_view prefix) {
  std::vector<std::string> names;
  if (!fs::is_directory(folder)) return names;
  for (const fs::path& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.filename();
    if (name.starts_with(prefix) && is_own_name(name.substr(prefix.size()))) names.push_back(name);
  }
  std::ranges::sort(names, std::greater());
  return names;
}

// Places in `saved`, which is newest first.
std::set<int64_t> still_needed(const CheckpointManifest& newest,
                               const std::vector<std::optional<CheckpointManifest>>& saved,
                               int keep) {
  std::set<int64_t> places;
  const auto spare_first = [&](const auto& suits) {
    places.insert(
        std::ranges::find_if(saved, [&](const auto& other) { return other && suits(*other); }) -
        saved.begin());
  };
  if (newest.position().ledger().has_open()) {
    spare_first(
        [](const CheckpointManifest& other) { return !other.position().ledger().has_open(); });
  }
  for (int rank = 0; keep > 1 && rank < newest.chains_size(); ++rank) {
    const auto first_piece = [&](const CheckpointManifest& manifest) {
      return rank < manifest.chains_size() && !manifest.chains(rank).pieces().empty()
                 ? manifest.chains(rank).pieces(0).name()
                 : "";
    };
    spare_first(
        [&](const CheckpointManifest& other) { return first_piece(other) != first_piece(newest); });
  }
  return places;
}

}  // namespace

std::string checkpoint_name(const TrainingPosition& position, bool at_end) {
  const std::string revision =
      position.revision() > 0 ? fmt::format("-r{:06}", position.revision()) : "";
  return fmt::format("step-{:012}{}{}", position.step(), revision, at_end ? "-end" : "");
}

std::vector<std::string> checkpoint_names(const OutputFolder& output) {
  return names_in(output.checkpoints(), "");
}

CheckpointFolder::CheckpointFolder(const OutputFolder& output, const OutputFolder& staging,
                                   std::function<void()> tick, OutputStore* store)
    : folder_(output.checkpoints()),
      staging_(staging.path()),
      tick_(std::move(tick)),
      store_(store) {}

std::vector<std::string> CheckpointFolder::names() const { return names_in(folder_, ""); }

std::string CheckpointFolder::damage_of(const std::string& name) const try {
  const std::optional<CheckpointManifest> manifest = read_manifest(folder_ / name / kManifestName);
  if (!manifest) return fmt::format("its {} is missing or fails its checksum", kManifestName);
  for (const Chain& chain : manifest->chains()) {
    for (const Piece& piece : chain.pieces()) {
      const PieceReader checked(piece_folder_of(folder_ / name, *manifest), piece);
      tick_();
    }
  }
  const fs::path state = folder_ / name / kStateName;
  if (manifest->chains().empty() &&
      (!fs::exists(state) || file_checksum(state, tick_) != manifest->state_checksum())) {
    return fmt::format("its {} is missing or fails its checksum", kStateName);
  }
  return "";
} catch (const DamagedPiece& damage) {
  return damage.what();
}

// The store has the last word, since a run with another output folder may have gone on from it.
void CheckpointFolder::copy_stored_manifests() const {
  const auto& stored = store_->claim().manifests();
  for (const std::string& name : names()) {
    const std::optional<CheckpointManifest> own = read_manifest(folder_ / name / kManifestName);
    const bool is_outdated =
        own && !stored.empty() && own->piece_folder() == store_->folder().pieces();
    if (stored.contains(name) || is_outdated) remove(name);
  }
  for (const auto& [name, manifest] : stored) {
    if (is_own_name(name)) add_manifest(name, manifest);
  }
}

std::string CheckpointFolder::choose() const {
  for (const std::string& name : names())
    require_known_manifest_format(folder_ / name / kManifestName);
  if (store_ != nullptr) copy_stored_manifests();
  for (const std::string& name : names()) {
    const std::string damage = damage_of(name);
    if (damage.empty()) return name;
    set_aside(name, damage);
  }
  return "";
}

void CheckpointFolder::set_aside(const std::string& name, const std::string& damage) const {
  const fs::path aside = folder_ / (kDamagedPrefix + name);
  move_into_place(folder_ / name, staging_ / name);
  fs::remove_all(aside);
  move_into_place(staging_ / name, aside);
  if (store_ != nullptr) store_->claim().set_aside(name);
  const std::vector<std::string> rest = names();
  const int64_t from = rest.empty() ? 0 : step_in(rest.front());
  log_warning("the checkpoint {} is damaged: {}. It is now {}; falling back to {}{}",
              (folder_ / name).string(), damage, aside.filename().string(),
              rest.empty() ? "the start of training" : "the one before",
              from < step_in(name)
                  ? fmt::format(", so steps {} to {} are trained again", from + 1, step_in(name))
                  : "");
}

CheckpointManifest CheckpointFolder::manifest(const std::string& name) const {
  if (std::optional<CheckpointManifest> manifest = read_manifest(folder_ / name / kManifestName))
    return std::move(*manifest);
  throw RunError("cannot read {}, which rank 0 can; all hosts must share the output folder",
                 (folder_ / name).string());
}

std::unique_ptr<TensorFile> CheckpointFolder::open(const std::string& name,
                                                   const CheckpointManifest& manifest,
                                                   const ShardOfTable& shard_of) const {
  if (manifest.chains().empty())
    return std::make_unique<SafetensorsReader>(open_model(folder_ / name / kStateName));
  return std::make_unique<SavedState>(folder_ / name, manifest, shard_of);
}

std::string CheckpointFolder::piece_path(const std::string& name, const std::string& piece) const {
  return (store_ != nullptr ? fs::path(store_->folder().pieces()) : staging_ / name) / piece;
}

std::string CheckpointFolder::draft_of_piece(const std::string& name,
                                             const std::string& piece) const {
  make_subfolder(staging_ / name);
  // An object is not there until it is whole.
  return piece_path(name, piece) + (store_ != nullptr ? "" : ".partial");
}

// Rank 0 may commit the folder as soon as the piece has its name, so syncing it is left to that.
void CheckpointFolder::add_piece(const std::string& name, const std::string& piece) const {
  if (store_ != nullptr) return;
  std::error_code error;
  fs::rename(draft_of_piece(name, piece), piece_path(name, piece), error);
  if (error) throw RecurringError("cannot write {}: {}", piece_path(name, piece), error.message());
}

std::optional<std::string> CheckpointFolder::share_pieces(const Chain& chain,
                                                          const std::string& earlier,
                                                          const std::string& name) const {
  if (store_ != nullptr) {
    for (const Piece& piece : chain.pieces()) {
      const std::string path = piece_path(name, piece.name());
      if (status_of(path).bytes != piece.bytes()) return fmt::format("{} is not there whole", path);
    }
    return std::nullopt;
  }
  make_subfolder(staging_ / name);
  const fs::path from = folder_ / earlier;
  for (const Piece& piece : chain.pieces()) {
    std::error_code error;
    const auto bytes = static_cast<int64_t>(fs::file_size(from / piece.name(), error));
    if (bytes == piece.bytes())
      fs::create_hard_link(from / piece.name(), staging_ / name / piece.name(), error);
    if (bytes == piece.bytes() && !error) continue;
    for (const Piece& linked : chain.pieces()) fs::remove(staging_ / name / linked.name());
    return fmt::format("cannot link {}: {}", (from / piece.name()).string(),
                       error ? error.message() : "its size has changed");
  }
  return std::nullopt;
}

std::optional<Chain> CheckpointFolder::chain_to(const std::string& name,
                                                const std::string& piece) const {
  std::error_code absent;
  // Opening a folder makes NFS forget which names were not in it.
  const fs::directory_iterator opened(staging_ / name, absent);
  if (!is_present(piece_path(name, piece))) return std::nullopt;
  const PieceReader reader(piece_path(name, piece));
  Chain chain = reader.index().earlier();
  // A piece without changes only says that its rank is done.
  if (chain.pieces_size() < chain.whole_pieces() || !reader.index().sets().empty())
    *chain.add_pieces() = reader.piece();
  return chain;
}

void CheckpointFolder::remove(const std::string& name) const {
  const fs::path aside = staging_ / "removed";
  move_into_place(folder_ / name, aside);
  fs::remove_all(aside);
  tick_();
}

void CheckpointFolder::add_manifest(const std::string& name,
                                    const CheckpointManifest& manifest) const {
  const fs::path draft = staging_ / name;
  make_subfolder(draft);
  write_manifest(draft / kManifestName, manifest);
  make_subfolder(folder_);
  move_into_place(draft, folder_ / name);
}

void CheckpointFolder::commit(const std::string& name, CheckpointManifest manifest,
                              int keep) const {
  if (store_ != nullptr) {
    manifest.set_piece_folder(store_->folder().pieces());
    store_->claim().commit(name, manifest);
  }
  add_manifest(name, manifest);

  const std::vector<std::string> all = names();
  std::vector<std::optional<CheckpointManifest>> saved;
  saved.reserve(all.size());
  for (const std::string& other : all)
    saved.push_back(read_manifest(folder_ / other / kManifestName));
  const std::set<int64_t> spared = still_needed(manifest, saved, keep);
  for (int64_t i = keep; i < std::ssize(all); ++i) {
    if (spared.contains(i)) continue;
    if (store_ != nullptr) store_->claim().forget(all[i]);
    remove(all[i]);
  }
  if (store_ != nullptr) store_->claim().clean_up(keep);
  const std::vector<std::string> damaged = names_in(folder_, kDamagedPrefix);
  for (int64_t i = keep; i < std::ssize(damaged); ++i) remove(damaged[i]);
}

}  // namespace lockstep
