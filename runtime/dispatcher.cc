#include "runtime/dispatcher.h"

#include <algorithm>

#include "base/cores.h"
#include "base/error.h"
#include "base/parallel.h"
#include "comm/host_group.h"
#include "core/lists.h"
#include "core/plan_printer.h"

namespace lockstep {

Dispatcher::Dispatcher(const Plan& plan, Device& device, Communicator* communicator,
                       const ExecutorOptions& options, std::byte* arena)
    : plan_(plan),
      device_(device),
      communicator_(communicator),
      options_(options),
      arena_(arena),
      delays_(options.delay_seed.value_or(0) + (communicator ? communicator->rank() : 0)),
      finished_(plan.instructions.size()),
      forked_(device.create_event()),
      alone_(device.create_event()),
      joined_(plan.streams) {
  create_streams();
  compile_kernels();
}

void Dispatcher::create_streams() {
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

void Dispatcher::compile_kernels() {
  if (communicator_) kernels_ = communicator_->compile_collectives(plan_);
  kernels_.resize(plan_.instructions.size());
  parallel_for(std::ssize(kernels_), core_count(), [&](int64_t index) {
    const auto* spec = std::get_if<KernelSpec>(&plan_.instructions[index].work);
    if (spec) kernels_[index] = device_.compile(*spec);
  });
}

void Dispatcher::bind(const std::function<std::byte*(const Range&)>& address) {
  Step& step = steps_.emplace_back();
  for (size_t index = 0; index < kernels_.size(); ++index) {
    const auto& operands = step.operands.emplace_back(map_each(
        plan_.instructions[index].operands, [&](const Use& use) { return address(use.range); }));
    step.kernels.push_back(kernels_[index] ? kernels_[index]->bind(operands) : nullptr);
  }
  if (options_.profile) {
    step.timer = std::make_unique<StepTimer>(main_stream(), plan_);
  } else if (options_.capture && !options_.host_waits && !options_.op_by_op) {
    step.captured = device_.capture(main_stream(), [this, &step] { enqueue_step(step); });
  }
}

void Dispatcher::launch(size_t binding) {
  Step& step = steps_[binding];
  step.captured ? step.captured(main_stream()) : enqueue_step(step);
}

void Dispatcher::launch_ahead(size_t binding) {
  for (size_t index = 0; index < plan_.instructions.size(); ++index) {
    if (plan_.instructions[index].works_ahead()) steps_[binding].kernels[index](main_stream());
  }
}

void Dispatcher::enqueue_step(Step& step) {
  Stream& main = main_stream();
  if (options_.poison) main.fill(arena_, 0xFF, plan_.arena_bytes);
  if (step.timer) step.timer->begin_step(main, device_.kind());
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
    if (step.timer) step.timer->begin(index, stream);
    options_.op_by_op ? run_alone(index, step) : enqueue_instruction(index, step);
    if (step.timer) step.timer->end(index, stream);
    if (finished_[index]) stream.record(*finished_[index]);
  }
  for (int stream = 0; stream < plan_.streams; ++stream) {
    if (!joined_[stream]) continue;
    streams_[stream]->record(*joined_[stream]);
    order(*joined_[stream], stream, Plan::kMainStream);
  }
}

void Dispatcher::enqueue_instruction(size_t index, Step& step) {
  if (step.kernels[index]) {
    step.kernels[index](*streams_[plan_.instructions[index].stream]);
  } else {
    enqueue_copy(index, step);
  }
}

void Dispatcher::run_alone(size_t index, Step& step) {
  const Instruction& instruction = plan_.instructions[index];
  try {
    enqueue_instruction(index, step);
    streams_[instruction.stream]->record(*alone_);
    wait_on_host(*alone_);
  } catch (const std::exception& error) {
    throw RunError("{} failed, in launch {} ({}): {}", instruction.source, index,
                   describe(instruction.work), error.what());
  }
}

bool Dispatcher::is_split(const Copy& copy) const {
  return copy.direction != Copy::Direction::kWithinDevice && options_.copy_streams > 1 &&
         copy.bytes >= options_.split_copy_bytes;
}

void Dispatcher::enqueue_copy(size_t index, const Step& step) {
  const Instruction& instruction = plan_.instructions[index];
  const Copy& copy = std::get<Copy>(instruction.work);
  const std::byte* from = step.operands[index].front();
  std::byte* to = step.operands[index].back() + copy.to_offset;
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

void Dispatcher::order(Event& event, int from_stream, int stream) {
  if (options_.host_waits && (communicates_[from_stream] || communicates_[stream])) {
    wait_on_host(event);
  } else {
    streams_[stream]->wait(event);
  }
}

void Dispatcher::maybe_delay(Stream& stream) {
  constexpr uint64_t kLongestMicroseconds = 600;
  if (options_.delay_seed && delays_() % 3 == 0) {
    stream.delay(std::chrono::microseconds(delays_() % kLongestMicroseconds));
  }
}

void Dispatcher::wait_on_host(Event& event) {
  wait_for(event, communicator_, after(options_.step_timeout), "a step");
}

}  // namespace lockstep
