// Puts a Plan's instructions on their streams, with their waits.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <vector>

#include "runtime/executor.h"
#include "runtime/profile.h"

namespace lockstep {

// Owns the plan's streams, compiled kernels and captured graphs. The plan, and the memory that is
// bound, must outlive it.
class Dispatcher {
 public:
  Dispatcher(const Plan& plan, Device& device, Communicator* communicator,
             const ExecutorOptions& options, std::byte* arena);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;

  // Binds the step to one set of addresses. Bindings are numbered from 0.
  void bind(const std::function<std::byte*(const Range&)>& address);
  // The step begins and ends on the main stream.
  void launch(size_t binding);
  // Only its work for the next step, on the main stream.
  void launch_ahead(size_t binding);

  Stream& main_stream() { return *streams_[Plan::kMainStream]; }
  // Null unless profiling.
  const StepTimer* timer(size_t binding) const { return steps_[binding].timer.get(); }
  // As ExecutorOptions::delay_seed says.
  void maybe_delay(Stream& stream);
  // Throws when the step's time is up, or a peer is lost.
  void wait_on_host(Event& event);

 private:
  struct Step {
    // These two are for each instruction. A copy has no kernel.
    std::vector<std::vector<std::byte*>> operands;
    std::vector<Launch> kernels;
    Launch captured;
    std::unique_ptr<StepTimer> timer;
  };

  // A stream that takes a piece of each large copy in one direction.
  struct CopyHelper {
    std::unique_ptr<Event> begun;
    std::unique_ptr<Event> ended;
    std::unique_ptr<Stream> stream;
  };

  void create_streams();
  void compile_kernels();
  void enqueue_step(Step& step);
  void enqueue_instruction(size_t index, Step& step);
  void run_alone(size_t index, Step& step);
  bool is_split(const Copy& copy) const;
  void enqueue_copy(size_t index, const Step& step);
  void order(Event& event, int from_stream, int stream);

  const Plan& plan_;
  Device& device_;
  Communicator* communicator_;
  ExecutorOptions options_;
  std::byte* arena_;
  std::mt19937_64 delays_;

  std::vector<std::unique_ptr<Kernel>> kernels_;
  // For each instruction that another stream waits for.
  std::vector<std::unique_ptr<Event>> finished_;
  std::unique_ptr<Event> forked_;
  // After an instruction that runs alone.
  std::unique_ptr<Event> alone_;
  // For each stream that has work, but the main one.
  std::vector<std::unique_ptr<Event>> joined_;
  // For each stream.
  std::vector<bool> communicates_;
  std::deque<Step> steps_;
  // Streams go first, while all that their work refers to still exists.
  std::vector<std::unique_ptr<Stream>> streams_;
  std::map<Copy::Direction, std::vector<CopyHelper>> copy_helpers_;
};

}  // namespace lockstep
