// Chains of pieces, against a plain map. The ranks' arrays are made from the map at each save.

#include <cmath>
#include <cstring>
#include <deque>
#include <fstream>
#include <random>
#include <set>

#include "runtime/saving/piece_chain.h"
#include "tests/support/files.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

// Together over the size from which checkpoints share pieces, on each of 3 ranks.
constexpr int64_t kSavedWidth = 192;
constexpr int64_t kFixedRows = 3001;
constexpr int64_t kFlatElements = 10'000;
constexpr int64_t kSavedRowBytes = kSavedWidth * sizeof(float);

struct SavedKey {
  bool operator==(const SavedKey& other) const {
    return std::tie(value, last_step, count) == std::tie(other.value, other.last_step, other.count);
  }

  // Of all the row's elements.
  float value = 0;
  uint32_t last_step = 0;
  // 0 once it has its row.
  uint32_t count = 0;
  // When it came.
  int64_t turn = 0;
};

struct PlainState {
  bool operator==(const PlainState&) const = default;

  std::map<uint64_t, SavedKey> keys;
  std::vector<float> fixed = std::vector<float>(kFixedRows);
  std::vector<float> flat = std::vector<float>(kFlatElements);
};

class SimulatedRank {
 public:
  SimulatedRank(const CheckpointFolder& folder, uint32_t rank, uint32_t ranks,
                int64_t least_piece_bytes)
      : chain(
            folder, [] {}, least_piece_bytes),
        shape_{.grows = true, .shard = rank, .shards = ranks} {
    StateShare::Keyed& keyed = share.keyed.emplace_back(
        StateShare::Keyed{{}, "entries", {{"rows", 0, kSavedRowBytes, "w"}}, ranks});
    const TableLayout table{.states = {{.name = "w", .type = {DType::kF32, {1, kSavedWidth}}}}};
    for (const int section : {0, 1}) {
      PieceIndex::RowSet& set = keyed.sets.emplace_back();
      set.set_keyed(true);
      set.set_table("w");
      for (const TableTensor& tensor : section_tensors(table, section, 0, 0)) {
        *set.add_tensors() =
            piece_tensor(tensor.name, tensor.type,
                         tensor.name == "w" ? kSavedRowBytes : size_of(tensor.type.dtype));
      }
    }
    share.numbered = {{.columns = {{"fixed", 0, kSavedRowBytes}},
                       .rows = ceil_div(kFixedRows - rank, int64_t{ranks}),
                       .first = rank,
                       .stride = ranks},
                      {.columns = {{"flat", 0, sizeof(float)}},
                       .rows = rank == 0 ? kFlatElements : 0,
                       .is_flat = true}};
    share.numbered[0].set.set_table("fixed");
    *share.numbered[0].set.add_tensors() =
        piece_tensor("fixed", {DType::kF32, {kFixedRows, kSavedWidth}}, kSavedRowBytes);
    *share.numbered[1].set.add_tensors() =
        piece_tensor("flat", {DType::kF32, {kFlatElements}}, sizeof(float));
    share.layout = rank * 100 + ranks;
  }

  // Odd ranks reach theirs only by copies, as on a GPU.
  StateImage image(const PlainState& state) {
    std::map<int64_t, std::pair<uint64_t, SavedKey>> in_turn;
    for (const auto& [key, held] : state.keys) {
      if (tables::owner_of(key, shape_) == shape_.shard) in_turn[held.turn] = {key, held};
    }
    // The first entry and the first row are those of a step that did not commit.
    entries_ = {{.key_low = 1, .row = 0}};
    rows_.assign(kSavedWidth, NAN);
    for (const auto& [turn, entry] : in_turn) {
      const auto& [key, held] = entry;
      const bool waits = held.count > 0;
      entries_.push_back({static_cast<uint32_t>(key), static_cast<uint32_t>(key >> 32),
                          waits ? kNone : static_cast<uint32_t>(rows_.size() / kSavedWidth),
                          held.last_step, waits ? held.count : KeyEntry::kTrained | 1});
      if (!waits) rows_.insert(rows_.end(), kSavedWidth, held.value);
    }
    fixed_.clear();
    for (int64_t row = shape_.shard; row < kFixedRows; row += shape_.shards)
      fixed_.insert(fixed_.end(), kSavedWidth, state.fixed[row]);
    flat_ = state.flat;
    const auto array = [&](auto& values) {
      return StateImage::Array{std::as_writable_bytes(std::span(values)), shape_.shard % 2 == 0};
    };
    return {{{"entries", array(entries_)},
             {"rows", array(rows_)},
             {"fixed", array(fixed_)},
             {"flat", array(flat_)}},
            [](void* to, const void* from, int64_t bytes) { std::memcpy(to, from, bytes); }};
  }

  PieceChain chain;
  StateShare share;

 private:
  TableShape shape_;
  std::vector<KeyEntry> entries_;
  std::vector<float> rows_;
  std::vector<float> fixed_;
  std::vector<float> flat_;
};

// In chunks that end within rows.
template <typename T>
std::vector<T> read_in_chunks(const TensorFile& file, const std::string& name) {
  constexpr size_t kChunk = 100'003;
  std::vector<T> values(file.at(name).type.elements());
  for (size_t at = 0; at < values.size(); at += kChunk) {
    file.read(file.at(name), static_cast<int64_t>(at * sizeof(T)),
              std::as_writable_bytes(
                  std::span(values).subspan(at, std::min(kChunk, values.size() - at))));
  }
  return values;
}

float value_of_row(const std::vector<float>& rows, int64_t row) {
  const auto values = std::span(rows).subspan(row * kSavedWidth, kSavedWidth);
  return std::ranges::count(values, values[0]) == kSavedWidth ? values[0] : NAN;
}

// As that many ranks would.
PlainState read_back(const CheckpointFolder& folder, const std::string& name, uint32_t ranks) {
  PlainState state;
  for (uint32_t rank = 0; rank < ranks; ++rank) {
    const auto file = folder.open(name, folder.manifest(name), [&](const std::string& table) {
      return table.empty() ? Shard{} : Shard{rank, ranks};
    });
    const auto add = [&](uint64_t key, SavedKey held) {
      if (tables::owner_of(key, {.grows = true, .shards = ranks}) != rank) return;
      held.turn = -std::ssize(state.keys) - 1;
      if (!state.keys.emplace(key, held).second) FAIL("a key is there twice");
    };
    const auto keys = read_in_chunks<uint64_t>(*file, "w/keys");
    const auto steps = read_in_chunks<uint32_t>(*file, "lockstep/last_steps/w");
    const auto rows = read_in_chunks<float>(*file, "w");
    for (int64_t i = 0; i < std::ssize(keys); ++i) add(keys[i], {value_of_row(rows, i), steps[i]});
    const auto waiting = read_in_chunks<uint64_t>(*file, "lockstep/waiting_keys/w");
    const auto seen = read_in_chunks<uint32_t>(*file, "lockstep/waiting_steps/w");
    const auto counts = read_in_chunks<uint32_t>(*file, "lockstep/waiting_counts/w");
    for (size_t i = 0; i < waiting.size(); ++i) add(waiting[i], {0, seen[i], counts[i]});
    const auto fixed = read_in_chunks<float>(*file, "fixed");
    for (int64_t row = rank; row < kFixedRows; row += ranks)
      state.fixed[row] = value_of_row(fixed, row);
    state.flat = read_in_chunks<float>(*file, "flat");
  }
  return state;
}

class SavingGame {
 public:
  explicit SavingGame(uint64_t seed)
      : random_(seed), output_(temporary_.path()), folder_(output_, output_, [] {}) {
    resize();
    change(6000);
  }

  void change(int64_t count) {
    ++step_;
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t key = (below(5000) + 1) * 0x9E3779B97F4A7C15ULL;
      const auto value = static_cast<float>(below(1000));
      if (below(5) == 0) state_.keys.erase(key);
      if (below(5) == 0) continue;
      SavedKey& held =
          state_.keys.try_emplace(key, SavedKey{.count = below(3), .turn = ++turns_}).first->second;
      held.last_step = step_;
      if (held.count > 0) held.count = (held.count + 1) % 4;
      if (held.count == 0) held.value = value;
      state_.fixed[below(kFixedRows)] = value;
    }
    if (count > 0) state_.flat[below(kFlatElements)] = static_cast<float>(step_);
  }

  void save() {
    CheckpointManifest manifest;
    manifest.mutable_position()->set_step(step_);
    const std::string name = checkpoint_name(manifest.position(), false);
    for (SimulatedRank& rank : ranks_) {
      const std::string piece = std::to_string(++pieces_);
      rank.chain.save(name, piece, rank.share, rank.image(state_), /*is_last=*/below(8) == 0);
      *manifest.add_chains() = folder_.chain_to(name, piece).value();
    }
    const Chain& chain = manifest.chains(0);
    const int later_pieces = chain.pieces_size() - chain.whole_pieces();
    longest_chain = std::max(longest_chain, 1 + later_pieces);
    split_chains += chain.whole_pieces() > 1 && later_pieces > 0 ? 1 : 0;
    folder_.commit(name, manifest, 3);
    saved_[name] = state_;
    check_that_no_piece_is_in_all(manifest);
    CHECK((read_back(folder_, name, below(4) + 1) == state_));
  }

  // Gives the checkpoints that need the piece.
  std::set<std::string> damage_a_piece() {
    const std::string newest = folder_.choose();
    const CheckpointManifest manifest = folder_.manifest(newest);
    const Chain& chain = manifest.chains(static_cast<int>(below(manifest.chains_size())));
    const std::string piece = chain.pieces(static_cast<int>(below(chain.pieces_size()))).name();
    const fs::path path = folder_.path_of(newest) / piece;
    if (below(3) == 0) {
      fs::remove(path);
      return {newest};
    }
    std::fstream(path, std::ios::in | std::ios::out | std::ios::binary)
            .seekp(below(fs::file_size(path)))
        << "damage";
    std::set<std::string> needing;
    for (const auto& [name, state] : saved_) {
      if (fs::exists(folder_.path_of(name) / piece)) needing.insert(name);
    }
    return needing;
  }

  // It must get the newest checkpoint that is whole, and may get a newer one only if it reads
  // right.
  void resume(const std::set<std::string>& damaged) {
    std::string whole;
    for (const auto& [name, state] : saved_) {
      if (fs::exists(folder_.path_of(name)) && !damaged.contains(name) &&
          !ever_damaged_.contains(name))
        whole = name;
    }
    ever_damaged_.insert(damaged.begin(), damaged.end());
    if (!damaged.empty()) had_fallback_.clear();
    if (below(2) == 0) ranks_count_ = below(3) + 1;
    resize();
    std::string name;
    for (state_ = {}; !(name = folder_.choose()).empty();) {
      try {
        state_ = read_back(folder_, name, ranks_count_);
        break;
      } catch (const DamagedPiece& damage) {
        folder_.set_aside(name, damage.what());
        ++fallbacks;
      }
    }
    CHECK(name >= whole);
    if (name.empty()) return change(6000);
    CHECK((state_ == saved_.at(name)));
    // The damage is in rows that later pieces replace. The test does not follow that piece further.
    if (ever_damaged_.contains(name)) return;
    const CheckpointManifest manifest = folder_.manifest(name);
    for (int rank = 0; rank < std::min<int>(manifest.chains_size(), static_cast<int>(ranks_count_));
         ++rank) {
      ranks_[rank].chain.adopt(name, manifest.chains(rank), ranks_[rank].share,
                               ranks_[rank].image(state_));
    }
  }

  uint32_t below(uint64_t limit) { return random_() % limit; }

  int longest_chain = 0;
  int split_chains = 0;
  int fallbacks = 0;

 private:
  // A rank's first chain has nothing before it but the start of training.
  void check_that_no_piece_is_in_all(const CheckpointManifest& manifest) {
    for (const Chain& chain : manifest.chains()) {
      const std::string& piece = chain.pieces(0).name();
      const auto lacks_it = [&](const auto& saved) {
        const fs::path folder = folder_.path_of(saved.first);
        return fs::exists(folder) && !fs::exists(folder / piece);
      };
      if (std::ranges::any_of(saved_, lacks_it)) {
        had_fallback_.insert(piece);
      } else {
        CHECK_FALSE(had_fallback_.contains(piece));
      }
    }
  }

  void resize() {
    ranks_.clear();
    for (uint32_t rank = 0; rank < ranks_count_; ++rank)
      ranks_.emplace_back(folder_, rank, ranks_count_, below(2) == 0 ? 300'000 : INT64_MAX);
  }

  std::mt19937_64 random_;
  TempDir temporary_;
  OutputFolder output_;
  CheckpointFolder folder_;
  uint32_t ranks_count_ = 2;
  std::deque<SimulatedRank> ranks_;
  PlainState state_;
  std::map<std::string, PlainState> saved_;
  std::set<std::string> ever_damaged_;
  std::set<std::string> had_fallback_;
  uint32_t step_ = 0;
  int64_t turns_ = 0;
  int pieces_ = 0;
};

TEST_CASE("random saves, evictions, resizes and damaged pieces match a plain map") {
  int longest_chain = 0;
  int split_chains = 0;
  int fallbacks = 0;
  for (uint64_t seed = 0; seed < 3; ++seed) {
    CAPTURE(seed);
    SavingGame game(seed);
    for (int round = 0; round < 40; ++round) {
      game.change(std::array{0, 1, 30, 30, 200, 200, 600, 3000}.at(game.below(8)));
      game.save();
      if (game.below(4) == 0)
        game.resume(game.below(2) == 0 ? game.damage_a_piece() : std::set<std::string>());
    }
    longest_chain = std::max(longest_chain, game.longest_chain);
    split_chains += game.split_chains;
    fallbacks += game.fallbacks;
  }
  // Or the rounds have tested little.
  CHECK(longest_chain >= 4);
  CHECK(split_chains > 0);
  CHECK(fallbacks > 0);
}

}  // namespace
}  // namespace lockstep::test
