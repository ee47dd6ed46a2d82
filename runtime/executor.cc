#include "runtime/executor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "runtime/dispatcher.h"
#include "runtime/state_memory.h"

namespace lockstep {

namespace {

// Writes a list's count and its data, from `to` on.
void write_list(const ListLayout& list, const std::byte* batch, const BatchLayout& layout,
                const ListValues& values, std::byte* to) {
  const int64_t rows = reinterpret_cast<const Votes*>(batch)->rows;
  auto* data = reinterpret_cast<uint32_t*>(to + list.data_at - list.count_at);
  int64_t count = 0;
  if (list.spec.kind == ListSpec::Kind::kTokens) {
    const TokenCounter counter(list.spec, batch, layout);
    for (int64_t row = 0; row <= layout.row_capacity; ++row) {
      data[row] = count;
      if (row < rows) count += counter.in_row(row);
    }
    expect(count <= list.capacity, "a batch's tokens fit its plan");
  } else if (list.spec.kind == ListSpec::Kind::kRepeats) {
    for (int64_t row = 0; row <= layout.row_capacity; ++row)
      data[row] = count = std::min(row, rows) * list.spec.max_length;
  } else if (list.spec.kind == ListSpec::Kind::kDrawn) {
    count = list.capacity;
    expect(std::ssize(values.drawn) == count * list.spec.words, "a step has its drawn ids");
    std::ranges::copy(values.drawn, data);
  } else {
    std::fill_n(data, layout.row_capacity, 0);
    for (size_t lane = 0; lane < values.lane_rows.size(); ++lane)
      data = std::fill_n(data, values.lane_rows[lane], lane);
  }
  std::memcpy(to, &count, sizeof count);
}

}  // namespace

Executor::Executor(Plan plan, Device& device, Communicator* communicator, const StateMemory& state,
                   const ExecutorOptions& options, const StateMemory* own)
    : plan_(std::move(plan)),
      device_(device),
      control_(own ? *own : state),
      arena_(device.allocate(plan_.arena_bytes)),
      slots_(slots_for(plan_)),
      dispatcher_(std::make_unique<Dispatcher>(plan_, device, communicator, options, arena_.get())),
      upload_(device.create_stream("upload", StreamPriority::kNormal)),
      fetch_(device.create_stream("fetch", StreamPriority::kNormal)) {
  for (const StateSpec& spec : plan_.states) {
    states_.push_back((own && own->contains(spec.name) ? *own : state).data(spec.name));
  }
  for (Slot& slot : slots_) allocate(slot);
  for (int64_t step = 0; step < std::ssize(slots_); ++step)
    dispatcher_->bind([&](const Range& range) { return address(range, step); });
}

Executor::~Executor() = default;

void Executor::allocate(Slot& slot) {
  slot.batch = device_.allocate(plan_.batch_space_bytes());
  if (plan_.batch_offset > 0) slot.headers = device_.allocate_pinned(plan_.batch_offset);
  if (!plan_.lists.empty())
    slot.lists = device_.allocate_pinned(plan_.lists.back().end - plan_.lists.front().count_at);
  slot.outputs = device_.allocate(plan_.output_bytes);
  slot.host_outputs = device_.allocate_pinned(plan_.output_bytes);
  slot.uploaded = device_.create_event();
  slot.computed = device_.create_event();
  slot.fetched = device_.create_event();
}

std::byte* Executor::address(const Range& range, int64_t step) const {
  const Slot& slot = slots_[slot_number(step)];
  switch (range.space) {
    case Space::kArena: return arena_.get() + range.offset;
    case Space::kBatch: return slot.batch.get() + range.offset;
    case Space::kNextBatch: return slots_[slot_number(step + 1)].batch.get() + range.offset;
    case Space::kOutput: return slot.outputs.get() + range.offset;
    case Space::kState: return states_[range.state] + range.offset;
  }
  throw_bug("unknown space");
}

void Executor::upload(std::span<const std::byte> batch, const ListValues& lists) {
  expect(uploaded() < std::ssize(slots_) &&
             plan_.batch_offset + std::ssize(batch) <= plan_.batch_bytes(),
         "an upload has no room");
  Slot& slot = slots_[slot_number(uploaded_++)];
  dispatcher_->maybe_delay(*upload_);
  for (const MicroBatch& part : plan_.micro_batches) {
    Votes votes;
    std::memcpy(&votes, batch.data(), sizeof votes);
    votes.rows = std::clamp<int64_t>(votes.rows - part.first_row, 0, part.rows);
    std::memcpy(slot.headers.get() + part.header, &votes, sizeof votes);
  }
  upload_->copy(slot.batch.get(), slot.headers.get(), plan_.batch_offset);
  upload_->copy(slot.batch.get() + plan_.batch_offset, batch.data(), std::ssize(batch));
  if (!plan_.lists.empty()) {
    const int64_t first = plan_.lists.front().count_at;
    for (const ListLayout& list : plan_.lists) {
      write_list(list, batch.data(), plan_.batch_layout, lists,
                 slot.lists.get() + list.count_at - first);
    }
    upload_->copy(slot.batch.get() + first, slot.lists.get(), plan_.lists.back().end - first);
  }
  upload_->record(*slot.uploaded);
}

void Executor::withdraw_uploads() {
  while (uploaded_ > launched_)
    dispatcher_->wait_on_host(*slots_[slot_number(--uploaded_)].uploaded);
  is_prepared_ = false;
}

void Executor::launch(std::optional<int64_t> step) {
  expect(can_launch(), "a step is uploaded before its launch");
  const size_t number = slot_number(launched_++);
  Slot& slot = slots_[number];
  Stream& main = dispatcher_->main_stream();
  main.wait(*slot.uploaded);
  if (plan_.looks_ahead()) {
    if (!std::exchange(is_prepared_, true))
      dispatcher_->launch_ahead((number + slots_.size() - 1) % slots_.size());
    main.wait(*slots_[slot_number(launched_)].uploaded);
  }
  if (step) {
    slot.step = *step;
    main.copy(control_.data(kStepState), &slot.step, sizeof slot.step);
  }
  dispatcher_->launch(number);
  main.record(*slot.computed);
  fetch_->wait(*slot.computed);
  dispatcher_->maybe_delay(*fetch_);
  fetch_->copy(slot.host_outputs.get(), slot.outputs.get(), plan_.output_bytes);
  fetch_->record(*slot.fetched);
}

StepResult Executor::collect() {
  expect(in_flight() > 0, "no step is in flight");
  const size_t number = slot_number(collected_++);
  dispatcher_->wait_on_host(*slots_[number].fetched);
  return {slots_[number].host_outputs.get(), dispatcher_->timer(number)};
}

void Executor::clear_latch() {
  expect(in_flight() == 0, "the latch is cleared between steps");
  Stream& main = dispatcher_->main_stream();
  Event& cleared = *slots_[0].computed;
  main.fill(control_.data(kLatchState), 0, sizeof(float));
  main.record(cleared);
  dispatcher_->wait_on_host(cleared);
}

}  // namespace lockstep
