#include "worker/feed/deal.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "core/tensor_type.h"
#include "worker/feed/lanes.h"
#include "worker/feed/random.h"

namespace lockstep {
namespace {

constexpr int64_t kUnitsPerLane = 512;
constexpr int64_t kMinRangeBytes = 16;
constexpr int64_t kUsualRangeBytes = int64_t{256} << 10;
// Past this, ranges grow instead, which keeps the cursor small.
constexpr int64_t kUsualMaxUnits = int64_t{1} << 18;
constexpr int64_t kWindowBytesOfAllLanes = int64_t{32} << 20;
constexpr int64_t kMinWindowBytes = int64_t{2} << 20;
constexpr int64_t kMaxWindowBytes = int64_t{16} << 20;
constexpr int64_t kMinUnitsInWindow = 8;
constexpr int64_t kRowGroupsInWindow = 16;
constexpr int64_t kMaxRowGroupBytesOfAllLanes = int64_t{256} << 20;
constexpr size_t kStrata = 32;

// A random order in which every short run has units from all over the input, so that each window
// of a sorted file has about the whole file's mix.
std::vector<ChunkId> spread_out(std::vector<ChunkId> units, Random& random) {
  std::vector<std::span<ChunkId>> strata;
  for (size_t i = 0; i < kStrata; ++i) {
    const size_t begin = units.size() * i / kStrata;
    strata.push_back(std::span(units).subspan(begin, units.size() * (i + 1) / kStrata - begin));
    random.shuffle(strata.back());
  }
  std::vector<ChunkId> order;
  order.reserve(units.size());
  for (size_t round = 0; order.size() < units.size(); ++round) {
    random.shuffle(std::span(strata));
    for (const std::span<ChunkId> stratum : strata) {
      if (round < stratum.size()) order.push_back(stratum[round]);
    }
  }
  return order;
}

// Gives each load to the lane that would run dry first.
class Balancer {
 public:
  explicit Balancer(const DealSpec& spec) : spec_(spec) {
    for (int lane = 0; lane < spec.lanes; ++lane) lanes_.emplace(0, lane);
  }

  int assign(int64_t bytes) {
    const auto [load, lane] = lanes_.top();
    lanes_.pop();
    const auto share = static_cast<double>(lane_share(spec_.batch_size, spec_.lanes, lane));
    // Even an empty file counts for something, since a filter may make rows of it.
    lanes_.emplace(load + static_cast<double>(bytes + 1) / share, lane);
    return lane;
  }

 private:
  using Load = std::pair<double, int>;

  const DealSpec& spec_;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> lanes_;
};

std::vector<LaneWork> deal_sorted(const DealSpec& spec, int epoch,
                                  const std::vector<WindowPlan>& started,
                                  std::vector<ChunkId> units) {
  Random random({spec.seed, static_cast<uint64_t>(epoch)});
  if (spec.shuffle) units = spread_out(std::move(units), random);
  std::vector<LaneWork> lanes(spec.lanes);
  Balancer balancer(spec);
  for (const WindowPlan& window : started) {
    // Half of a full one is left, on average.
    int64_t bytes = 0;
    for (const ChunkId chunk : window.chunks) bytes += spec.unit_bytes(chunk);
    lanes[balancer.assign(std::min(bytes, spec.window_bytes()) / 2)].started.push_back(window);
  }
  // Whole files go first, the largest first, and ranges then fill the gaps.
  std::vector<size_t> turns(units.size());
  std::iota(turns.begin(), turns.end(), 0);
  std::ranges::stable_sort(turns, std::greater<>(), [&](size_t i) {
    const FileSize& file = spec.files[units[i].file];
    return file.splittable ? -1 : file.bytes;
  });
  std::vector<int> owners(units.size());
  for (const size_t i : turns) owners[i] = balancer.assign(spec.unit_bytes(units[i]));
  for (size_t i = 0; i < units.size(); ++i) lanes[owners[i]].units.push_back(units[i]);
  return lanes;
}

}  // namespace

int64_t DealSpec::units(int32_t file) const {
  const FileSize& size = files[file];
  if (size.row_groups) return std::ssize(*size.row_groups);
  return size.splittable ? ceil_div(size.bytes, range_bytes) : 1;
}

int64_t DealSpec::unit_bytes(ChunkId unit) const {
  const FileSize& file = files[unit.file];
  if (file.row_groups) return (*file.row_groups)[unit.index];
  return file.splittable ? std::min(range_bytes, file.bytes - unit.index * range_bytes)
                         : file.bytes;
}

int64_t DealSpec::window_bytes() const {
  const int64_t row_groups =
      std::min(kRowGroupsInWindow * largest_row_group, kMaxRowGroupBytesOfAllLanes / lanes);
  return std::max({std::clamp(kWindowBytesOfAllLanes / lanes, kMinWindowBytes, kMaxWindowBytes),
                   kMinUnitsInWindow * range_bytes, shuffle ? row_groups : 0});
}

int64_t choose_range_bytes(const std::vector<FileSize>& files, int lanes) {
  int64_t total = 0;
  for (const FileSize& file : files) total += file.splittable && !file.row_groups ? file.bytes : 0;
  const int64_t balanced =
      std::clamp(total / (lanes * kUnitsPerLane), kMinRangeBytes, kUsualRangeBytes);
  return std::max(balanced, std::min(total / kUsualMaxUnits, kMaxRangeBytes));
}

std::vector<LaneWork> deal(const DealSpec& spec, int epoch) {
  std::vector<ChunkId> units;
  for (int32_t file = 0; file < std::ssize(spec.files); ++file) {
    for (int64_t index = 0; index < spec.units(file); ++index) units.push_back({file, index});
  }
  return deal_sorted(spec, epoch, {}, std::move(units));
}

std::vector<LaneWork> deal_again(const DealSpec& spec, int epoch,
                                 const std::vector<LaneWork>& left) {
  std::vector<WindowPlan> started;
  std::vector<ChunkId> units;
  for (const LaneWork& lane : left) {
    started.insert(started.end(), lane.started.begin(), lane.started.end());
    units.insert(units.end(), lane.units.begin(), lane.units.end());
  }
  std::ranges::sort(units);
  return deal_sorted(spec, epoch, started, std::move(units));
}

}  // namespace lockstep
