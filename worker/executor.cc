#include "worker/executor.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <map>
#include <thread>

#include "comm/host_collectives.h"
#include "core/error.h"
#include "core/plan_printer.h"
#include "worker/profile.h"
#include "worker/state.h"

namespace lockstep {

Executor::Executor(Plan plan, Device& device, Communicator* communicator, const State& state,
                   const ExecutorOptions& options, const State* own)
    : plan_(std::move(plan)),
      device_(device),
      communicator_(communicator),
      control_(own ? *own : state),
      options_(options),
      delays_(options.delay_seed.value_or(0) + (communicator ? communicator->rank() : 0)),
      arena_(device.allocate(plan_.arena_bytes)),
      finished_(plan_.instructions.size()),
      forked_(device.create_event()),
      joined_(plan_.streams),
      upload_(device.create_stream("upload", StreamPriority::kNormal)),
      fetch_(device.create_stream("fetch", StreamPriority::kNormal)) {
  for (const StateSpec& spec : plan_.states) {
    states_.push_back((own && own->contains(spec.name) ? *own : state).data(spec.name));
  }
  create_streams();
  connect_rings();
  compile_kernels();
  for (Slot& slot : slots_) prepare(slot);
}

Executor::~Executor() = default;

void Executor::create_streams() {
  communicates_.resize(plan_.streams);
  for (const Instruction& instruction : plan_.instructions) {
    for (int awaited : instruction.waits) finished_[awaited] = device_.create_event();
    if (instruction.stream != Plan::kMainStream && !joined_[instruction.stream]) {
      joined_[instruction.stream] = device_.create_event();
    }
    if (std::holds_alternative<Collective>(instruction.work))
      communicates_[instruction.stream] = true;
    const auto* copy = std::get_if<Copy>(&instruction.work);
    if (!copy || !is_split(*copy)) continue;
    std::vector<CopyHelper>& helpers = copy_helpers_[copy->direction];
    while (std::ssize(helpers) < options_.copy_streams - 1) {
      helpers.push_back({device_.create_event(), device_.create_event(),
                         device_.create_stream("copy", StreamPriority::kNormal)});
    }
  }
  for (int stream = 0; stream < plan_.streams; ++stream) {
    const bool urgent = stream == Plan::kMainStream || communicates_[stream];
    streams_.push_back(device_.create_stream(
        stream_name(plan_, stream), urgent ? StreamPriority::kHigh : StreamPriority::kNormal));
  }
}

void Executor::connect_rings() {
  std::multimap<std::pair<int, std::vector<int>>, size_t> by_ring;
  for (size_t index = 0; index < plan_.instructions.size(); ++index) {
    const auto* collective = std::get_if<Collective>(&plan_.instructions[index].work);
    if (collective) by_ring.insert({{collective->ring.id, collective->ring.members}, index});
  }
  rings_.resize(plan_.instructions.size());
  for (const auto& [ring, index] : by_ring) {
    rings_[index] = &communicator_->ring({ring.first, ring.second});
  }
}

void Executor::compile_kernels() {
  kernels_.resize(plan_.instructions.size());
  std::atomic<size_t> next = 0;
  const auto compile_some = [&] {
    for (size_t index = next++; index < kernels_.size(); index = next++) {
      const auto* spec = std::get_if<KernelSpec>(&plan_.instructions[index].work);
      if (spec) kernels_[index] = device_.compile(*spec);
    }
  };
  std::vector<std::future<void>> helpers(
      std::min<size_t>(std::max(std::thread::hardware_concurrency(), 1U), kernels_.size()));
  for (auto& helper : helpers) helper = std::async(std::launch::async, compile_some);
  for (auto& helper : helpers) helper.get();
}

void Executor::prepare(Slot& slot) {
  slot.batch = device_.allocate(plan_.batch_bytes());
  if (plan_.batch_offset > 0) slot.headers = device_.allocate_pinned(plan_.batch_offset);
  slot.outputs = device_.allocate(plan_.output_bytes);
  slot.host_outputs = device_.allocate_pinned(plan_.output_bytes);
  slot.uploaded = device_.create_event();
  slot.computed = device_.create_event();
  slot.fetched = device_.create_event();
  for (size_t index = 0; index < kernels_.size(); ++index) {
    std::vector<std::byte*> operands;
    for (const Use& use : plan_.instructions[index].operands) {
      operands.push_back(address(use.range, slot));
    }
    slot.kernels.push_back(kernels_[index] ? kernels_[index]->bind(operands) : nullptr);
  }
  if (options_.profile) {
    slot.timer = std::make_unique<StepTimer>(*streams_[Plan::kMainStream], plan_);
  } else if (options_.capture && !options_.host_waits && !options_.op_by_op) {
    slot.captured =
        device_.capture(*streams_[Plan::kMainStream], [this, &slot] { enqueue_step(slot); });
  }
}

std::byte* Executor::address(const Range& range, const Slot& slot) const {
  switch (range.space) {
    case Space::kArena: return arena_.get() + range.offset;
    case Space::kBatch: return slot.batch.get() + range.offset;
    case Space::kOutput: return slot.outputs.get() + range.offset;
    case Space::kState: return states_[range.state] + range.offset;
  }
  throw_bug("unknown space");
}

void Executor::enqueue_step(Slot& slot) {
  Stream& main = *streams_[Plan::kMainStream];
  if (options_.poison) main.fill(arena_.get(), 0xFF, plan_.arena_bytes);
  if (slot.timer) slot.timer->begin_step(main, device_.kind());
  main.record(*forked_);
  for (int stream = 0; stream < plan_.streams; ++stream) {
    if (joined_[stream]) order(*forked_, Plan::kMainStream, stream);
  }
  for (size_t index = 0; index < plan_.instructions.size(); ++index) {
    const Instruction& instruction = plan_.instructions[index];
    Stream& stream = *streams_[instruction.stream];
    for (int awaited : instruction.waits) {
      order(*finished_[awaited], plan_.instructions[awaited].stream, instruction.stream);
    }
    maybe_delay(stream);
    if (slot.timer) slot.timer->begin(index, stream);
    options_.op_by_op ? run_alone(index, slot) : enqueue_instruction(index, slot);
    if (slot.timer) slot.timer->end(index, stream);
    if (finished_[index]) stream.record(*finished_[index]);
  }
  for (int stream = 0; stream < plan_.streams; ++stream) {
    if (!joined_[stream]) continue;
    streams_[stream]->record(*joined_[stream]);
    order(*joined_[stream], stream, Plan::kMainStream);
  }
}

void Executor::enqueue_instruction(size_t index, Slot& slot) {
  const Instruction& instruction = plan_.instructions[index];
  if (slot.kernels[index]) {
    slot.kernels[index]->launch(*streams_[instruction.stream]);
  } else if (rings_[index]) {
    enqueue_collective(index, slot);
  } else {
    enqueue_copy(instruction, slot);
  }
}

void Executor::run_alone(size_t index, Slot& slot) {
  const Instruction& instruction = plan_.instructions[index];
  try {
    enqueue_instruction(index, slot);
    streams_[instruction.stream]->record(*slot.computed);
    wait_on_host(*slot.computed);
  } catch (const std::exception& error) {
    throw RunError("{} failed, in launch {} ({}): {}", instruction.source, index,
                   describe(instruction.work), error.what());
  }
}

bool Executor::is_split(const Copy& copy) const {
  return copy.direction != Copy::Direction::kWithinDevice && options_.copy_streams > 1 &&
         copy.bytes >= options_.split_copy_bytes;
}

void Executor::enqueue_copy(const Instruction& instruction, const Slot& slot) {
  const Copy& copy = std::get<Copy>(instruction.work);
  const std::byte* from = address(instruction.operands[0].range, slot);
  std::byte* to = address(instruction.operands[1].range, slot) + copy.to_offset;
  Stream& stream = *streams_[instruction.stream];
  if (!is_split(copy)) return stream.copy(to, from, copy.bytes);

  const int64_t piece = copy.bytes / options_.copy_streams / 256 * 256;
  const std::vector<CopyHelper>& helpers = copy_helpers_.at(copy.direction);
  int64_t given = 0;
  for (const CopyHelper& helper : helpers) {
    stream.record(*helper.begun);
    helper.stream->wait(*helper.begun);
    maybe_delay(*helper.stream);
    helper.stream->copy(to + given, from + given, piece);
    helper.stream->record(*helper.ended);
    given += piece;
  }
  stream.copy(to + given, from + given, copy.bytes - given);
  for (const CopyHelper& helper : helpers) stream.wait(*helper.ended);
}

void Executor::enqueue_collective(size_t index, const Slot& slot) {
  const Instruction& instruction = plan_.instructions[index];
  const auto& [kind, dtype, count, reduction, root, ring] = std::get<Collective>(instruction.work);
  const std::byte* from = address(instruction.operands.front().range, slot);
  std::byte* to = address(instruction.operands.back().range, slot);
  const int64_t bytes = count * size_of(dtype);
  Stream& stream = *streams_[instruction.stream];
  Communicator& group = *rings_[index];
  using enum Collective::Kind;
  switch (kind) {
    case kAllReduce: return group.all_reduce(from, to, count, dtype, reduction, stream);
    case kAllGather: return group.all_gather(from, to, bytes, stream);
    case kReduce: return group.reduce(from, to, count, dtype, reduction, root, stream);
    case kBroadcast: return group.broadcast(from, to, bytes, root, stream);
    case kAllToAll: return group.all_to_all(from, to, bytes, stream);
    case kReduceScatter: return group.reduce_scatter(from, to, count, dtype, reduction, stream);
  }
}

void Executor::order(Event& event, int from_stream, int stream) {
  if (options_.host_waits && (communicates_[from_stream] || communicates_[stream])) {
    wait_on_host(event);
  } else {
    streams_[stream]->wait(event);
  }
}

void Executor::maybe_delay(Stream& stream) {
  constexpr uint64_t kLongestMicroseconds = 600;
  if (options_.delay_seed && delays_() % 3 == 0) {
    stream.delay(std::chrono::microseconds(delays_() % kLongestMicroseconds));
  }
}

void Executor::wait_on_host(Event& event) {
  wait_for(event, communicator_, after(options_.step_timeout), "a step");
}

void Executor::upload(std::span<const std::byte> batch, std::span<const std::byte> next_ids) {
  expect(in_flight() < kSlots && plan_.batch_offset + std::ssize(batch) <= plan_.batch_bytes(),
         "an upload has no room");
  Slot& slot = slots_[launched_ % kSlots];
  maybe_delay(*upload_);
  for (const MicroBatch& part : plan_.micro_batches) {
    Votes votes;
    std::memcpy(&votes, batch.data(), sizeof votes);
    votes.rows = std::clamp<int64_t>(votes.rows - part.first_row, 0, part.rows);
    std::memcpy(slot.headers.get() + part.header, &votes, sizeof votes);
  }
  upload_->copy(slot.batch.get(), slot.headers.get(), plan_.batch_offset);
  upload_->copy(slot.batch.get() + plan_.batch_offset, batch.data(), std::ssize(batch));
  if (!next_ids.empty()) {
    const BatchLayout& layout = plan_.batch_layout;
    upload_->copy(slot.batch.get() + plan_.batch_offset +
                      next_batch_offset(layout, plan_.ragged_id_capacity) + layout.ids,
                  next_ids.data(), std::ssize(next_ids));
  }
  upload_->record(*slot.uploaded);
}

void Executor::withdraw_upload() { wait_on_host(*slots_[launched_ % kSlots].uploaded); }

void Executor::launch(std::optional<int64_t> step) {
  Slot& slot = slots_[launched_++ % kSlots];
  Stream& main = *streams_[Plan::kMainStream];
  main.wait(*slot.uploaded);
  if (step) {
    slot.step = *step;
    main.copy(control_.data(kStepState), &slot.step, sizeof slot.step);
  }
  if (slot.captured) {
    slot.captured->launch(main);
  } else {
    enqueue_step(slot);
  }
  main.record(*slot.computed);
  fetch_->wait(*slot.computed);
  maybe_delay(*fetch_);
  fetch_->copy(slot.host_outputs.get(), slot.outputs.get(), plan_.output_bytes);
  fetch_->record(*slot.fetched);
}

const std::byte* Executor::collect() {
  expect(in_flight() > 0, "no step is in flight");
  Slot& slot = slots_[collected_++ % kSlots];
  wait_on_host(*slot.fetched);
  return slot.host_outputs.get();
}

void Executor::clear_latch() {
  expect(in_flight() == 0, "the latch is cleared between steps");
  Stream& main = *streams_[Plan::kMainStream];
  Event& cleared = *slots_[0].computed;
  main.fill(control_.data(kLatchState), 0, sizeof(float));
  main.record(cleared);
  wait_on_host(cleared);
}

}  // namespace lockstep
