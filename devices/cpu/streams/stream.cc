#include "devices/cpu/streams/stream.h"

#include <pthread.h>

#include <cstring>
#include <string>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "base/error.h"
#include "devices/cpu/streams/timeline.h"

namespace lockstep {
namespace {

// Optimizer moments decay into denormals, on which arithmetic is many times slower.
void flush_denormals() {
#if defined(__x86_64__)
  constexpr unsigned kFlushResults = 0x8000;
  constexpr unsigned kFlushOperands = 0x0040;
  _mm_setcsr(_mm_getcsr() | kFlushResults | kFlushOperands);
#elif defined(__aarch64__)
  constexpr uint64_t kFlushToZero = 1U << 24;
  uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  asm volatile("msr fpcr, %0" : : "r"(control | kFlushToZero));
#endif
}

struct Point {
  std::shared_ptr<Timeline> timeline;
  uint64_t mark = 0;
};

class CpuEvent final : public Event {
 public:
  bool wait_until(Deadline deadline) override {
    const Point latest = point();
    return !latest.timeline || latest.timeline->wait_for(latest.mark, deadline);
  }

  Point point() {
    const std::lock_guard lock(mutex_);
    return point_;
  }

  void move_to(Point point) {
    const std::lock_guard lock(mutex_);
    point_ = std::move(point);
  }

 private:
  std::mutex mutex_;
  Point point_;
};

class CpuTimestamp final : public Timestamp {
 public:
  void record(Stream& stream) override {
    as_cpu(stream).enqueue([this] { time_ = Clock::now(); });
  }

  double microseconds_since(const Timestamp& earlier) const override {
    const Clock::time_point begin = static_cast<const CpuTimestamp&>(earlier).time_;
    return std::chrono::duration<double, std::micro>(time_ - begin).count();
  }

 private:
  Clock::time_point time_;
};

class ThreadStream final : public CpuStream {
 public:
  explicit ThreadStream(std::string_view name) : name_(name), thread_([this] { serve(); }) {}

  ~ThreadStream() override {
    stop_.request_stop();
    {
      const std::lock_guard lock(mutex_);
      has_work_.notify_one();
    }
    thread_.join();
    timeline_->fail(std::make_exception_ptr(destroyed()));
  }

  void enqueue(std::function<void()> work) override { push(std::move(work)); }
  std::stop_token stop_token() const override { return stop_.get_token(); }

  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) push(Copy{to, from, static_cast<size_t>(bytes)});
  }

  void fill(void* to, uint8_t value, int64_t bytes) override {
    if (bytes > 0) push(Fill{to, value, static_cast<size_t>(bytes)});
  }

  void record(Event& event) override {
    push(Mark{++marks_});
    static_cast<CpuEvent&>(event).move_to({timeline_, marks_});
  }

  void wait(Event& event) override {
    Point point = static_cast<CpuEvent&>(event).point();
    if (!point.timeline || point.timeline == timeline_) return;
    if (!point.timeline->has_reached(point.mark)) push(std::move(point));
  }

  void occupy(std::chrono::nanoseconds time, int /*multiprocessors*/) override {
    enqueue([this, time] { timeline_->wait_for(UINT64_MAX, after(time), stop_token()); });
  }

  std::unique_ptr<Timestamp> create_timestamp() override {
    return std::make_unique<CpuTimestamp>();
  }

 private:
  struct Copy {
    void* to;
    const void* from;
    size_t bytes;
  };
  struct Fill {
    void* to;
    uint8_t value;
    size_t bytes;
  };
  struct Mark {
    uint64_t number;
  };
  // Not all closures, since most of these would be too large to store without allocating.
  using Task = std::variant<std::function<void()>, Copy, Fill, Mark, Point>;

  static void run(const std::function<void()>& work) { work(); }
  static void run(const Copy& copy) { std::memmove(copy.to, copy.from, copy.bytes); }
  static void run(const Fill& fill) { std::memset(fill.to, fill.value, fill.bytes); }
  void run(const Mark& mark) { timeline_->advance_to(mark.number); }
  void run(const Point& point) {
    point.timeline->wait_for(point.mark, Deadline::max(), stop_token());
  }

  RunError destroyed() const {
    return RunError("the {} stream was destroyed before its work was done", name_);
  }

  void push(Task task) {
    {
      const std::lock_guard lock(mutex_);
      if (failed_) return;
      queue_.push_back(std::move(task));
      if (!std::exchange(idle_, false)) return;
    }
    has_work_.notify_one();
  }

  // Takes all that is queued, by swapping vectors so that both keep their capacity.
  void take(std::vector<Task>& tasks) {
    tasks.clear();
    std::unique_lock lock(mutex_);
    while (queue_.empty() && !stop_.stop_requested()) {
      idle_ = true;
      has_work_.wait(lock);
    }
    tasks.swap(queue_);
  }

  void serve() {
    constexpr size_t kLongestThreadName = 15;
    pthread_setname_np(pthread_self(), name_.substr(0, kLongestThreadName).c_str());
    flush_denormals();
    try {
      for (std::vector<Task> tasks; !stop_.stop_requested();) {
        take(tasks);
        for (const Task& task : tasks) {
          if (stop_.stop_requested()) return;
          std::visit([&](const auto& kind) { this->run(kind); }, task);
        }
      }
    } catch (...) {
      timeline_->fail(std::current_exception());
      const std::lock_guard lock(mutex_);
      failed_ = true;
    }
  }

  const std::string name_;
  const std::shared_ptr<Timeline> timeline_ = std::make_shared<Timeline>();
  uint64_t marks_ = 0;
  std::stop_source stop_;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::vector<Task> queue_;
  bool idle_ = false;
  bool failed_ = false;

  std::thread thread_;
};

}  // namespace

std::unique_ptr<CpuStream> create_cpu_stream(std::string_view name) {
  return std::make_unique<ThreadStream>(name);
}

std::unique_ptr<Event> create_cpu_event() { return std::make_unique<CpuEvent>(); }

}  // namespace lockstep
