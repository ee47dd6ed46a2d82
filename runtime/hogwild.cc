#include "runtime/hogwild.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace lockstep {
namespace {

template <typename T>
void move_into_total(std::byte* part, std::byte* total, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    reinterpret_cast<T*>(total)[i] += std::exchange(reinterpret_cast<T*>(part)[i], 0);
  }
}

}  // namespace

Hogwild::Hogwild(const Plan& plan, Device& device, StateMemory& shared,
                 const HogwildOptions& options, const ExecutorOptions& executor)
    : shared_(shared) {
  expect(device.kind() == DeviceKind::kCpu, "Hogwild's states are in host memory");
  std::vector<StateSpec> own;
  for (const StateSpec& spec : plan.states) {
    const bool is_total = std::ranges::count(options.totals, spec.name) > 0;
    if (is_total) totals_.push_back(spec);
    if (is_total || spec.name == kLatchState || spec.name == kStepState) {
      own.push_back({spec.name, spec.type, spec.role});
    }
  }
  threads_.resize(options.threads);
  for (Thread& thread : threads_) {
    thread.own = std::make_unique<StateMemory>(device);
    // As in Paddle, the first thread adds to the totals themselves, which fetches then show.
    std::vector<StateSpec> specs = own;
    if (&thread == threads_.data()) {
      std::erase_if(specs, [&](const StateSpec& spec) {
        return std::ranges::count(options.totals, spec.name) > 0;
      });
    }
    for (const StateSpec& spec : specs) thread.own->allocate(spec);
    thread.executor =
        std::make_unique<Executor>(plan, device, nullptr, shared, executor, thread.own.get());
  }
}

int64_t& Hogwild::shared_steps() const {
  return *reinterpret_cast<int64_t*>(shared_.data(kStepState));
}

void Hogwild::launch(std::span<const std::byte> batch, const ListValues& lists) {
  Executor& executor = *threads_[launched_ % threads_.size()].executor;
  executor.upload(batch, lists);
  executor.launch(shared_steps() + launched_++);
}

StepResult Hogwild::collect() {
  const auto thread = static_cast<int>(collected_++ % threads_.size());
  StepResult result = threads_[thread].executor->collect();
  result.thread = thread;
  return result;
}

void Hogwild::merge() {
  shared_steps() += std::exchange(launched_, 0);
  collected_ = 0;
  for (const Thread& thread : threads_) {
    thread.executor->clear_latch();
    for (const StateSpec& spec : totals_) {
      if (!thread.own->contains(spec.name)) continue;
      std::byte* part = thread.own->data(spec.name);
      std::byte* total = shared_.data(spec.name);
      const int64_t count = spec.type.elements();
      switch (spec.type.dtype) {
        case DType::kF32: move_into_total<float>(part, total, count); break;
        case DType::kF64: move_into_total<double>(part, total, count); break;
        case DType::kI64: move_into_total<int64_t>(part, total, count); break;
        default:
          throw InputError("stat_var_names has {}, which is {} and cannot be summed",
                           quote(spec.name), to_string(spec.type));
      }
    }
  }
}

}  // namespace lockstep
