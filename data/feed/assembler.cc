#include "data/feed/assembler.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

constexpr int kThreadsPerPackingHelper = 3;
constexpr int kMaxPackingHelpers = 4;

}  // namespace

Assembler::Assembler(InputSet& input, BatchRing& ring, const FeedOptions& options,
                     const BatchLayout& layout, int first_epoch, int64_t rejected)
    : input_(input),
      ring_(ring),
      packer_(
          options.schema, layout, input.tagged(),
          std::min(parse_threads(options.threads) / kThreadsPerPackingHelper, kMaxPackingHelpers)),
      epoch_bytes_(input.bytes_dealt(lanes_of_rank(options.lanes, options.rank, options.ranks))),
      audit_(input, options),
      pool_(parse_threads(options.threads)) {
  const LaneRange own = lanes_of_rank(options.lanes, options.rank, options.ranks);
  try {
    for (int lane = own.first; lane < own.end; ++lane) {
      lanes_.emplace_back().share = lane_share(options.batch_size, options.lanes, lane);
      readers_.emplace_back(input, pool_, lane, first_epoch, options.epochs);
    }
    thread_ = std::jthread([this, first_epoch, rejected, epochs = options.epochs] {
      run(first_epoch, epochs, rejected);
    });
  } catch (...) {
    close();
    throw;
  }
}

Assembler::~Assembler() { close(); }

void Assembler::close() {
  input_.settings().monitor.closing = true;
  ring_.close();
  for (LaneReader& reader : readers_) reader.close();
  pool_.close();
}

std::string Assembler::current_file() const {
  const int32_t file = readers_.empty() ? -1 : readers_[awaited_lane_].current_file();
  return file < 0 ? "" : input_.file(file).path();
}

void Assembler::run(int first_epoch, int epochs, int64_t rejected) {
  pthread_setname_np(pthread_self(), "feed-batch");
  try {
    for (int epoch = first_epoch; epoch < epochs; ++epoch) {
      audit_.begin_epoch(epoch, epoch == first_epoch ? rejected : 0);
      for (Lane& lane : lanes_) {
        used_up_.push_back(std::exchange(lane.window, {}));
        lane.taken = 0;
      }
      for (bool has_rows = true; has_rows;) {
        BatchSlot& slot = ring_.acquire();
        fill(slot);
        has_rows = !rows_.empty();
        pack_and_publish(slot);
      }
    }
    packer_.wait();
  } catch (...) {
    packer_.wait();
    ring_.fail(std::current_exception());
  }
}

void Assembler::fill(BatchSlot& slot) {
  slot.batch = {.data = slot.batch.data};
  slot.lanes.resize(lanes_.size());
  slot.lane_rows.resize(lanes_.size());
  slot.batch.lane_rows = slot.lane_rows;
  double bytes_left = 0;
  for (size_t i = 0; i < lanes_.size(); ++i) {
    const size_t rows_before = rows_.size();
    take_share(i);
    slot.lane_rows[i] = static_cast<int64_t>(rows_.size() - rows_before);
    if (slot.lane_rows[i] == 0) ++slot.batch.dry_lanes;
    const Window& window = lanes_[i].window;
    slot.lanes[i] = {window.place, lanes_[i].taken};
    const double done = window.rows.empty() ? 1
                                            : static_cast<double>(lanes_[i].taken) /
                                                  static_cast<double>(window.rows.size());
    bytes_left += static_cast<double>(window.bytes_before) -
                  done * static_cast<double>(window.bytes_before - window.bytes_after);
  }
  slot.rejected_in_epoch = audit_.rejected_in_epoch();
  slot.sampled_out = std::exchange(sampled_out_, 0);
  slot.epoch_fraction =
      std::clamp(1 - bytes_left / static_cast<double>(epoch_bytes_ + 1), 0.0, 1.0);
}

void Assembler::pack_and_publish(BatchSlot& slot) {
  auto windows = std::make_shared<std::vector<Window>>(std::exchange(used_up_, {}));
  try {
    packer_.pack(std::exchange(rows_, {}), slot, ring_, [this, &slot, windows] {
      ring_.publish(slot);
      for (Window& window : *windows) retire(window);
    });
  } catch (...) {
    // Earlier batches may still be reading the windows.
    packer_.wait();
    throw;
  }
}

void Assembler::take_share(size_t index) {
  Lane& lane = lanes_[index];
  for (int64_t wanted = lane.share; wanted > 0;) {
    const int64_t count = std::min(wanted, std::ssize(lane.window.rows) - lane.taken);
    const auto first = lane.window.rows.begin() + lane.taken;
    rows_.insert(rows_.end(), first, first + count);
    lane.taken += count;
    wanted -= count;
    if (wanted == 0 || lane.window.ends_epoch) return;
    if (!lane.window.rows.empty()) {
      used_up_.push_back(std::move(lane.window));
    } else {
      retire(lane.window);
    }
    awaited_lane_ = index;
    lane.window = readers_[index].next();
    lane.taken = lane.window.place->window.rows_taken;
    audit_.review(lane.window);
    if (!lane.window.resumed) sampled_out_ += lane.window.sampled_out;
  }
}

void Assembler::retire(Window& window) {
  for (ParsedChunk& chunk : window.chunks) {
    input_.spare_words().give(std::move(chunk.rows.words), chunk.text_bytes);
  }
  window = {};
}

}  // namespace lockstep
