// How the sort lists runs for the row update, which embeds this file. Runs are listed by length, so
// that each gets as many threads as it needs, and in no fixed order, since they are independent.
#ifndef LOCKSTEP_DEVICES_CUDA_KERNELS_RUNS_H_
#define LOCKSTEP_DEVICES_CUDA_KERNELS_RUNS_H_

namespace lockstep::cuda {

// A list opens with the count of each kind, in the place of one Run.
enum RunKind : unsigned char { kShortRun, kMediumRun, kLongRun };
constexpr unsigned kLongestShortRun = 8;
constexpr unsigned kLongestMediumRun = 128;

struct alignas(16) Run {
  unsigned row;
  unsigned begin;
  unsigned count;
  // The low half of its first entry.
  unsigned first_source;
};

// Short runs fill one place an entry from the front, medium ones from the back, and long ones
// follow.
#ifdef __CUDACC__
__device__
#endif
    constexpr unsigned
    place_of_run(RunKind kind, unsigned number, unsigned entries) {
  if (kind == kMediumRun) return entries - number;
  return 1 + number + (kind == kLongRun ? entries : 0);
}

}  // namespace lockstep::cuda

#endif  // LOCKSTEP_DEVICES_CUDA_KERNELS_RUNS_H_
