#include "base/task_pool.h"

#include <pthread.h>

#include "base/cores.h"

namespace lockstep {

TaskPool::TaskPool(int threads) {
  try {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
  } catch (...) {
    close();
    throw;
  }
}

void TaskPool::close() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    tasks_.clear();
  }
  changed_.notify_all();
  threads_.clear();
}

void TaskPool::enqueue(std::packaged_task<void()> task) {
  {
    const std::scoped_lock lock(mutex_);
    if (closed_) return;
    tasks_.push_back(std::move(task));
  }
  changed_.notify_one();
}

void TaskPool::work() {
  pthread_setname_np(pthread_self(), "feed-parse");
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || !tasks_.empty(); });
    if (closed_) return;
    std::packaged_task<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

int parse_threads(int wanted) { return wanted > 0 ? wanted : parse_threads_for(core_count()); }

int parse_threads_for(int cores) {
  constexpr int kMaxThreads = 32;
  // A large host keeps one core for the step loop.
  return std::min(cores > 4 ? cores - 1 : cores, kMaxThreads);
}

}  // namespace lockstep
