#include "worker/feed/cursor.h"

#include <algorithm>

#include "core/error.h"
#include "proto/cursor.pb.h"
#include "worker/feed/input_set.h"

namespace lockstep {
namespace {

void require_sound(bool sound) {
  if (!sound) throw InputError("the checkpoint's data cursor is damaged, or is another job's");
}

// Far above any real count, and low enough that sums cannot overflow.
int64_t count_of(int64_t saved) {
  require_sound(saved >= 0 && saved <= int64_t{1} << 48);
  return saved;
}

void write_chunks(const std::vector<ChunkId>& chunks, FeedCursor::Chunks& out) {
  for (const ChunkId chunk : chunks) {
    out.add_file(chunk.file);
    out.add_index(chunk.index);
  }
}

std::vector<ChunkId> read_chunks(const FeedCursor::Chunks& saved, const DealSpec& spec) {
  require_sound(saved.file_size() == saved.index_size());
  std::vector<ChunkId> chunks;
  for (int i = 0; i < saved.file_size(); ++i) {
    const ChunkId chunk = {saved.file(i), count_of(saved.index(i))};
    require_sound(chunk.file >= 0 && chunk.file < std::ssize(spec.files));
    require_sound(!spec.files[chunk.file].splittable || chunk.index < spec.units(chunk.file));
    chunks.push_back(chunk);
  }
  return chunks;
}

LaneWork read_lane(const FeedCursor::Lane& saved, const DealSpec& spec) {
  LaneWork work;
  for (const FeedCursor::Window& window : saved.started()) {
    std::vector<ChunkId> chunks = read_chunks(window.chunks(), spec);
    require_sound(!chunks.empty() &&
                  std::ranges::adjacent_find(chunks, std::greater_equal<>()) == chunks.end());
    work.started.push_back({std::move(chunks), window.seed(), count_of(window.rows_taken())});
  }
  work.units = read_chunks(saved.units(), spec);
  work.windows_made = count_of(saved.windows_made());
  return work;
}

// Hosts may each have their own copy of a file, so any rank's stamp will do.
void require_same_files(InputSet& input, const std::vector<FeedCursor>& cursors) {
  const auto count = static_cast<int32_t>(input.spec().files.size());
  for (const FeedCursor& cursor : cursors) {
    require_sound(cursor.file_bytes_size() == cursor.file_modified_ns_size());
    if (cursor.file_bytes_size() == count) continue;
    throw InputError(
        "the checkpoint was made from {} training files, but the job now has {}. Put them back as "
        "they were, or train into a new --output.",
        cursor.file_bytes_size(), count);
  }
  for (int32_t i = 0; i < count; ++i) {
    const auto matches = [&](const FeedCursor& cursor) {
      return input.file(i).stamp() == FileStamp{cursor.file_bytes(i), cursor.file_modified_ns(i)};
    };
    if (std::ranges::any_of(cursors, matches)) continue;
    throw InputError(
        "{} has changed since the checkpoint: its size or its modification time differs. Put it "
        "back as it was, or train into a new --output.",
        input.file(i).path());
  }
}

}  // namespace

std::string save_cursor(InputSet& input, const Tally& tally, const std::map<int, LaneWork>& lanes) {
  FeedCursor cursor;
  cursor.set_epoch(tally.epoch);
  cursor.set_lanes(input.spec().lanes);
  cursor.set_range_bytes(input.spec().range_bytes);
  for (int32_t i = 0; i < std::ssize(input.spec().files); ++i) {
    cursor.add_file_bytes(input.file(i).stamp().bytes);
    cursor.add_file_modified_ns(input.file(i).stamp().modified_ns);
  }
  for (const auto& [number, work] : lanes) {
    FeedCursor::Lane& lane = *cursor.add_lane();
    lane.set_number(number);
    for (const WindowPlan& plan : work.started) {
      FeedCursor::Window& window = *lane.add_started();
      write_chunks(plan.chunks, *window.mutable_chunks());
      window.set_seed(plan.seed);
      window.set_rows_taken(plan.rows_taken);
    }
    write_chunks(work.units, *lane.mutable_units());
    lane.set_windows_made(work.windows_made);
  }
  cursor.set_trained(tally.trained);
  cursor.set_dropped(tally.dropped);
  cursor.set_rejected_before(tally.rejected_before);
  cursor.set_rejected_in_epoch(tally.rejected_in_epoch);
  return cursor.SerializeAsString();
}

Tally restore_cursors(InputSet& input, const std::vector<std::string>& cursors) {
  std::vector<FeedCursor> saved(cursors.size());
  for (size_t i = 0; i < saved.size(); ++i) require_sound(saved[i].ParseFromString(cursors[i]));
  const FeedCursor& first = saved.front();
  require_sound(first.epoch() >= 0 && first.epoch() < 1 << 30 && first.lanes() > 0);
  require_same_files(input, saved);
  // The run's first lanes chose the ranges: the more lanes, the smaller.
  require_sound(first.range_bytes() >= choose_range_bytes(input.spec().files, INT32_MAX) &&
                first.range_bytes() <= kMaxRangeBytes);
  input.set_range_bytes(first.range_bytes());

  const DealSpec& spec = input.spec();
  Tally sum = {.epoch = first.epoch()};
  std::map<int, LaneWork> begun;
  for (const FeedCursor& cursor : saved) {
    require_sound(cursor.epoch() == first.epoch() && cursor.lanes() == first.lanes());
    for (const FeedCursor::Lane& lane : cursor.lane()) {
      require_sound(lane.number() >= 0 && lane.number() < first.lanes());
      require_sound(begun.emplace(lane.number(), read_lane(lane, spec)).second);
    }
    sum.trained = count_of(sum.trained + count_of(cursor.trained()));
    sum.dropped = count_of(sum.dropped + count_of(cursor.dropped()));
    sum.rejected_before = count_of(sum.rejected_before + count_of(cursor.rejected_before()));
    sum.rejected_in_epoch = count_of(sum.rejected_in_epoch + count_of(cursor.rejected_in_epoch()));
  }
  if (begun.empty()) return sum;
  // All ranks commit together, so a missing lane means a missing cursor.
  require_sound(std::ssize(begun) == first.lanes());
  std::vector<LaneWork> left;
  left.reserve(begun.size());
  for (auto& [number, work] : begun) left.push_back(std::move(work));
  input.resume(sum.epoch, first.lanes() == spec.lanes ? left : deal_again(spec, sum.epoch, left));
  return sum;
}

}  // namespace lockstep
