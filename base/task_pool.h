#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace lockstep {

// Starts tasks in the order that they came, so a task may wait for earlier ones.
class TaskPool {
 public:
  explicit TaskPool(int threads);
  ~TaskPool() { close(); }

  template <typename Function>
  auto submit(Function function) {
    std::packaged_task<std::invoke_result_t<Function>()> task(std::move(function));
    auto result = task.get_future();
    enqueue(std::packaged_task<void()>(std::move(task)));
    return result;
  }

  // Waits for the running tasks. The futures of all others, later ones too, throw.
  void close();

 private:
  void enqueue(std::packaged_task<void()> task);
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<void()>> tasks_;
  bool closed_ = false;
  std::vector<std::jthread> threads_;
};

// `wanted`, or if that is 0, as many as suit this process's cores.
int parse_threads(int wanted);
int parse_threads_for(int cores);

}  // namespace lockstep
