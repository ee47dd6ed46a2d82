#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "base/cores.h"

namespace lockstep {

void parallel_for(int64_t count, int64_t threads, const std::function<void(int64_t)>& work) {
  std::atomic<int64_t> next = 0;
  const auto take_turns = [&] {
    try {
      for (int64_t i = next++; i < count; i = next++) work(i);
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> others;
  for (int64_t i = 1; i < std::min(count, threads); ++i)
    others.push_back(std::async(std::launch::async, take_turns));
  take_turns();
  for (std::future<void>& other : others) other.get();
}

void parallel_ranges(int64_t count, int64_t parts,
                     const std::function<void(int64_t part, int64_t begin, int64_t end)>& work) {
  parallel_for(parts, parts > 1 ? core_count() : 1,
               [&](int64_t part) { work(part, count * part / parts, count * (part + 1) / parts); });
}

}  // namespace lockstep
