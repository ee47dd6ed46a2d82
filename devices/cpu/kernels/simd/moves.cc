// Copies and sums. Rows are often shorter than a vector, so each ends with a masked one.
#include "devices/cpu/kernels/simd/vector.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {
namespace {

// Calls visit(offset in memory, offset in the packed array) for each innermost run.
template <typename Visit>
LOCKSTEP_INLINE void for_each_run(Box size, Box strides, const Visit& visit) {
  int64_t packed = 0;
  for (int64_t i = 0; i < size.outer; ++i) {
    for (int64_t j = 0; j < size.middle; ++j, packed += size.inner) {
      visit(i * strides.outer + j * strides.middle, packed);
    }
  }
}

// Copies rows of one length.
class RowCopier {
 public:
  LOCKSTEP_INLINE explicit RowCopier(int64_t count)
      : last_(last_vector(count)), tail_(count - last_) {}

  LOCKSTEP_INLINE void pack(float* packed, const float* from) const {
    for (int64_t i = 0; i < last_; i += kLanes) store(packed + i, load(from + i));
    store(packed + last_, tail_.load(from + last_));
  }

  LOCKSTEP_INLINE void unpack(float* to, const float* packed) const {
    for (int64_t i = 0; i < last_; i += kLanes) store(to + i, load(packed + i));
    tail_.store(to + last_, tail_.load(packed + last_));
  }

 private:
  int64_t last_;
  Lanes tail_;
};

void gather(float* packed, const float* from, const Box& size, const Box& strides) {
  const int64_t count = size.inner;
  const int64_t step = strides.inner;
  if (step == 1) {
    const RowCopier copier(count);
    for_each_run(size, strides,
                 [=](int64_t at, int64_t to) { copier.pack(packed + to, from + at); });
  } else if (step == 0) {
    for_each_run(size, strides, [=](int64_t at, int64_t to) {
      const Vector value = splat(from[at]);
      for (int64_t i = 0; i < count; i += kLanes) store(packed + to + i, value);
    });
  } else {
    for_each_run(size, strides, [=](int64_t at, int64_t to) {
      for (int64_t i = 0; i < count; ++i) packed[to + i] = from[at + i * step];
    });
  }
}

void scatter(float* to, const float* packed, const Box& size, const Box& strides) {
  const int64_t count = size.inner;
  const int64_t step = strides.inner;
  if (step == 1) {
    const RowCopier copier(count);
    for_each_run(size, strides,
                 [=](int64_t at, int64_t from) { copier.unpack(to + at, packed + from); });
  } else {
    for_each_run(size, strides, [=](int64_t at, int64_t from) {
      for (int64_t i = 0; i < count; ++i) to[at + i * step] = packed[from + i];
    });
  }
}

template <int Distance, int... Lane>
LOCKSTEP_INLINE float add_lanes(Vector value, std::integer_sequence<int, Lane...> lanes) {
  if constexpr (Distance == 0) {
    return value[0];
  } else {
    value += __builtin_shufflevector(value, value, (Lane ^ Distance)...);
    return add_lanes<Distance / 2>(value, lanes);
  }
}

// Keeps 16 partial sums whatever a vector holds, so that every instruction set gives the same bits.
LOCKSTEP_INLINE float sum_run(const float* values, int64_t count) {
  constexpr int kPartials = 16;
  constexpr int kVectors = kPartials / kLanes;
  Vector sums[kVectors] = {};
  int64_t done = 0;
  for (; done + kPartials <= count; done += kPartials) {
    for (int64_t v = 0; v < kVectors; ++v) sums[v] += load(values + done + v * kLanes);
  }
  for (int v = 0; v < kVectors && done < count; ++v, done += kLanes) {
    sums[v] += Lanes(least(count - done, kLanes)).load(values + done);
  }
  for (int half = kVectors / 2; half > 0; half /= 2) {
    for (int v = 0; v < half; ++v) sums[v] += sums[v + half];
  }
  return add_lanes<kLanes / 2>(sums[0], std::make_integer_sequence<int, kLanes>());
}

void sum(float* to, const float* packed, const Box& size, const Box& strides, bool adds) {
  const int64_t count = size.inner;
  const int64_t step = strides.inner;
  const int64_t plane = size.middle * count;
  const Box kept{strides.outer == 0 ? 1 : size.outer, strides.middle == 0 ? 1 : size.middle};
  const Box summed{size.outer - kept.outer + 1, size.middle - kept.middle + 1};
  const Box packed_strides{plane, count};
  const auto sum_one = [&](float* total, const float* values) {
    if (step == 0) {
      float scalar = adds ? *total : 0;
      for_each_run(summed, packed_strides,
                   [&](int64_t at, int64_t) { scalar += sum_run(values + at, count); });
      *total = scalar;
      return;
    }
    for (int64_t first = 0; first < count; first += kLanes) {
      const int64_t used = least(count - first, kLanes);
      const Lanes lanes(used);
      Vector vector{};
      for_each_run(summed, packed_strides,
                   [&](int64_t at, int64_t) { vector += lanes.load(values + at + first); });
      if (step == 1) {
        lanes.store(total + first, adds ? lanes.load(total + first) + vector : vector);
        continue;
      }
      for (int64_t lane = 0; lane < used; ++lane) {
        float& element = total[(first + lane) * step];
        element = adds ? element + vector[lane] : vector[lane];
      }
    }
  };
  for (int64_t i = 0; i < kept.outer; ++i) {
    for (int64_t j = 0; j < kept.middle; ++j) {
      sum_one(to + i * strides.outer + j * strides.middle, packed + i * plane + j * count);
    }
  }
}

template <bool Weighted>
void sum_rows_as(float* packed, const float* matrix, int64_t width, const uint64_t* entries,
                 const float* weights, const uint32_t* bounds, int64_t count) {
  const int64_t last = last_vector(width);
  const Lanes tail(width - last);
  for (int64_t row = 0; row < count; ++row, packed += width) {
    const uint32_t begin = bounds[row];
    const uint32_t end = bounds[row + 1];
    const auto sum_column = [&](int64_t column, const auto& read) {
      Vector total{};
      for (uint32_t i = begin; i < end; ++i) {
        const Vector values = read(matrix + static_cast<uint32_t>(entries[i]) * width + column);
        total += Weighted ? values * weights[i] : values;
      }
      store(packed + column, total);
    };
    for (int64_t column = 0; column < last; column += kLanes) {
      sum_column(column, [](const float* from) { return load(from); });
    }
    sum_column(last, [&](const float* from) { return tail.load(from); });
  }
}

void sum_rows(float* packed, const float* matrix, int64_t width, const uint64_t* entries,
              const float* weights, const uint32_t* bounds, int64_t count) {
  const auto loop = weights != nullptr ? sum_rows_as<true> : sum_rows_as<false>;
  loop(packed, matrix, width, entries, weights, bounds, count);
}

void gather_rows(float* packed, const float* matrix, int64_t width, const uint32_t* rows,
                 int64_t count) {
  const RowCopier copier(width);
  for (int64_t i = 0; i < count; ++i) copier.pack(packed + i * width, matrix + rows[i] * width);
}

void scatter_rows(float* matrix, const float* packed, int64_t width, const uint32_t* rows,
                  int64_t count) {
  const RowCopier copier(width);
  for (int64_t i = 0; i < count; ++i) copier.unpack(matrix + rows[i] * width, packed + i * width);
}

void copy(float* to, int64_t to_stride, const float* from, int64_t from_stride, int64_t rows,
          int64_t columns) {
  const RowCopier copier(columns);
  for (int64_t i = 0; i < rows; ++i) copier.pack(to + i * to_stride, from + i * from_stride);
}

// Interleaving the first half of the vectors with the second, once for each bit of a lane's number,
// swaps rows and columns.
template <int... Lane>
LOCKSTEP_INLINE void transpose_square(Vector* square, std::integer_sequence<int, Lane...>) {
  constexpr int kHalf = kLanes / 2;
  LOCKSTEP_UNROLL
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    Vector next[kLanes];
    LOCKSTEP_UNROLL
    for (int64_t i = 0; i < kHalf; ++i) {
      const Vector a = square[i];
      const Vector b = square[i + kHalf];
      next[2 * i] = __builtin_shufflevector(a, b, (Lane / 2 + Lane % 2 * kLanes)...);
      next[2 * i + 1] = __builtin_shufflevector(a, b, (kHalf + Lane / 2 + Lane % 2 * kLanes)...);
    }
    LOCKSTEP_UNROLL
    for (int i = 0; i < kLanes; ++i) square[i] = next[i];
  }
}

void transpose(float* to, int64_t to_stride, const float* from, int64_t from_stride, int64_t rows,
               int64_t columns) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    const int64_t height = least(rows - row, kLanes);
    for (int64_t column = 0; column < columns; column += kLanes) {
      const int64_t width = least(columns - column, kLanes);
      const float* source = from + row * from_stride + column;
      float* target = to + column * to_stride + row;
      Vector square[kLanes];
      LOCKSTEP_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        square[i] = i < height ? Lanes(width).load(source + i * from_stride) : Vector{};
      }
      transpose_square(square, std::make_integer_sequence<int, kLanes>());
      LOCKSTEP_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (i < width) Lanes(height).store(target + i * to_stride, square[i]);
      }
    }
  }
}

}  // namespace

extern const MoveLoops kMoveLoops{gather,      scatter,      sum,  sum_rows,
                                  gather_rows, scatter_rows, copy, transpose};

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
