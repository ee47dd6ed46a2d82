// The row update. What comes before it defines the constants and `Rule`.
//
// A run gets one thread for each vector of its row if it is short, a warp for each slice of its row
// if it is medium, and a block for each slice if it is long. The order of its sum depends on its
// own entries alone.

using lockstep::cuda::Run;
using lockstep::cuda::RunKind;

constexpr u32 kRowThreads = kWidth / kVector;

__device__ constexpr u32 power_of_two_for(u32 count, u32 most) {
  u32 power = 1;
  while (power < count && power < most) power *= 2;
  return power;
}

template <typename Gradient>
struct RowGradients {
  // Adds every kLanes-th entry from `begin`. A short batch reads its last entry again, since a
  // branch would make each load wait for the one before.
  template <int kBatch, int kLanes>
  LOCKSTEP_INLINE void add(f32 (&total)[kVector], u32 begin, u32 end, u32 column) const {
#pragma unroll 1
    for (; begin < end; begin += kBatch * kLanes) {
      Packet<Gradient, kVector> rows[kBatch];
      f32 weights[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        rows[i] = read(entries[min(begin + i * kLanes, end - 1)], column, weights[i]);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        add_scaled(total, rows[i], begin + i * kLanes < end ? weights[i] : 0);
      }
    }
  }

  LOCKSTEP_INLINE Packet<Gradient, kVector> read(u32 source, u32 column, f32& weight) const {
    weight = 1;
    if constexpr (kWeighted) {
      weight = __uint_as_float(sources[source] >> 32);
      source = sources[source];
    }
    return *reinterpret_cast<const Packet<Gradient, kVector>*>(values + (u64)source * kWidth +
                                                               column);
  }

  static LOCKSTEP_INLINE void add_scaled(f32 (&total)[kVector],
                                         const Packet<Gradient, kVector>& row, f32 weight) {
#pragma unroll
    for (int v = 0; v < kVector; ++v) total[v] += weight * static_cast<f32>(row.values[v]);
  }

  const i64* entries;
  const Gradient* values;
  const i64* sources;
};

// A group of kSlice * kLanes threads sums a slice of a run's row. Its first kSlice get the total.
template <u32 kSlice, u32 kLanes, typename Gradients>
LOCKSTEP_INLINE void sum_run(f32 (&total)[kVector], const Run& run, u32 column,
                             const Gradients& gradients) {
  fill(total, 0);
  const u32 end = run.begin + run.count;
  if constexpr (kLanes == 1) {
    f32 weight;
    const auto first = gradients.read(run.first_source, column, weight);
    gradients.add_scaled(total, first, weight);
    gradients.template add<3, 1>(total, run.begin + 1, min(end, run.begin + 4), column);
    gradients.template add<4, 1>(total, run.begin + 4, end, column);
  } else {
    gradients.template add<8, kLanes>(total, run.begin + threadIdx.x / kSlice % kLanes, end,
                                      column);
#pragma unroll
    for (u32 distance = 16; distance >= kSlice; distance /= 2) {
#pragma unroll
      for (f32& value : total) value += __shfl_xor_sync(~0U, value, distance);
    }
  }
  if constexpr (kLanes > 1 && kSlice * kLanes > 32) {
    __shared__ __align__(16) f32 of_warp[kBlockThreads / 32][kSlice][kVector];
    __syncthreads();
    if (threadIdx.x % 32 < kSlice) store(of_warp[threadIdx.x / 32][threadIdx.x % 32], total);
    __syncthreads();
    if (threadIdx.x >= kSlice) return;
#pragma unroll
    for (u32 warp = 1; warp < kBlockThreads / 32; ++warp)
      add_from(total, of_warp[warp][threadIdx.x]);
  }
}

// A row-wise rule needs the whole row's gradient first, so one group takes all its slices.
template <u32 kSlice, u32 kLanes, typename Gradients>
LOCKSTEP_INLINE void update_whole_row(const Run& run, const Gradients& gradients, Rule& rule) {
  constexpr u32 kSlices = (kRowThreads + kSlice - 1) / kSlice;
  const bool leads = threadIdx.x % (kSlice * kLanes) < kSlice;
  f32 total[kVector];
  f32 squares = 0;
  const auto column_in = [](u32 slice) {
    return (slice * kSlice + threadIdx.x % kSlice) * kVector;
  };
  rule.read_row_state(run.row);
  for (u32 slice = 0; slice < kSlices; ++slice) {
    const u32 column = column_in(slice);
    sum_run<kSlice, kLanes>(total, run, min(column, kWidth - kVector), gradients);
#pragma unroll
    for (int v = 0; v < kVector; ++v) {
      if (column < kWidth && column + v >= kCountedColumns) squares += total[v] * total[v];
    }
  }
  for (u32 distance = kSlice / 2; distance > 0; distance /= 2) {
    squares += __shfl_xor_sync(lane_mask<kSlice>(), squares, distance);
  }
  __syncwarp(lane_mask<kSlice>());
  for (u32 slice = 0; slice < kSlices; ++slice) {
    const u32 column = column_in(slice);
    if (kSlices > 1) sum_run<kSlice, kLanes>(total, run, min(column, kWidth - kVector), gradients);
    if (!leads || column >= kWidth) continue;
    rule.read(run.row, column);
    rule.apply(run.row, column, total, squares / (kWidth - kCountedColumns));
  }
}

template <RunKind kKind, u32 kSlice, u32 kLanes, typename Gradients>
LOCKSTEP_INLINE void update_runs(u32 block, u32 blocks, const u32* runs, const Gradients& gradients,
                                 Rule rule) {
  constexpr u32 kGroup = kSlice * kLanes;
  constexpr u32 kSlices = kRowWise ? 1 : (kRowThreads + kSlice - 1) / kSlice;
  const u64 threads = (u64)runs[kKind] * kSlices * kGroup;
  for (u64 t = block * kBlockThreads + threadIdx.x; t < threads; t += blocks * kBlockThreads) {
    const Run run = reinterpret_cast<const Run*>(
        runs)[lockstep::cuda::place_of_run(kKind, t / (kGroup * kSlices), kEntries)];
    if constexpr (kRowWise) {
      update_whole_row<kSlice, kLanes>(run, gradients, rule);
    } else {
      const u32 column = (t / kGroup % kSlices * kSlice + t % kSlice) * kVector;
      const bool applies = t % kGroup < kSlice && column < kWidth;
      if (applies) rule.read(run.row, column);
      f32 total[kVector];
      sum_run<kSlice, kLanes>(total, run, min(column, kWidth - kVector), gradients);
      if (applies) rule.apply(run.row, column, total, 0);
    }
  }
}

// The longest work starts first.
template <typename Gradient>
LOCKSTEP_INLINE void update_all_runs(const u32* runs, RowGradients<Gradient> gradients, Rule rule) {
  using namespace lockstep::cuda;
  constexpr u32 kWhole = power_of_two_for(kRowThreads, 32);
  constexpr u32 kLong = kRowWise ? kWhole : power_of_two_for(kRowThreads, 4);
  constexpr u32 kMedium = kRowWise ? kWhole : power_of_two_for(kRowThreads, 8);
  constexpr u32 kFirstShort = kLongBlocks + kMediumBlocks;
  if (blockIdx.x < kLongBlocks) {
    update_runs<kLongRun, kLong, kBlockThreads / kLong>(blockIdx.x, kLongBlocks, runs, gradients,
                                                        rule);
  } else if (blockIdx.x < kFirstShort) {
    update_runs<kMediumRun, kMedium, 32 / kMedium>(blockIdx.x - kLongBlocks, kMediumBlocks, runs,
                                                   gradients, rule);
  } else {
    update_runs<kShortRun, kRowWise ? kWhole : kRowThreads, 1>(
        blockIdx.x - kFirstShort, gridDim.x - kFirstShort, runs, gradients, rule);
  }
}
