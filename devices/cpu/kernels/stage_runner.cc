// Each chunk of a stage is gathered into packed arrays, evaluated, and scattered or reduced. What
// is already packed in memory is read and written in place.
#include "devices/cpu/kernels/stage_runner.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "devices/cpu/kernels/chunks.h"
#include "devices/cpu/kernels/evaluator.h"

namespace lockstep::cpu {
namespace {

// A chunk as one access sees it.
struct View {
  // With the longest inner runs.
  View(const Box& chunk, const Box& access) : size(chunk), strides(access) {
    for (int joined = 0; joined < 2; ++joined) {
      if (size.inner == 1) {
        strides.inner = strides.middle;
      } else if (size.middle > 1 && strides.middle != size.inner * strides.inner) {
        return;
      }
      size = {1, size.outer, size.middle * size.inner};
      strides = {0, strides.outer, strides.inner};
    }
  }

  bool is_packed() const {
    return size.outer * size.middle == 1 && (strides.inner == 1 || size.inner == 1);
  }

  // Calls visit(offset in memory, offset in the packed array) for each inner run.
  template <typename Visit>
  void for_each_run(const Visit& visit) const {
    for (int64_t i = 0; i < size.outer; ++i) {
      for (int64_t j = 0; j < size.middle; ++j) {
        visit(i * strides.outer + j * strides.middle, (i * size.middle + j) * size.inner);
      }
    }
  }

  Box size;
  Box strides;
};

template <typename To, typename From>
void convert_run(To* __restrict to, int64_t to_step, const From* __restrict from, int64_t from_step,
                 int64_t count) {
  if (to_step == 1 && from_step == 1) {
    for (int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_step] = convert<To>(from[i * from_step]);
  }
}

template <typename T>
T combine(Reduction reduction, T a, T b) {
  if (reduction == Reduction::kSum) return math::add(a, b);
  if (reduction == Reduction::kProduct) return math::mul(a, b);
  return reduction == Reduction::kMax ? math::max(a, b) : math::min(a, b);
}

// Any reduction into any dtype, over the axes whose stride is 0.
template <typename Element, typename T>
void reduce(Reduction reduction, Element* to, const T* values, const Chunk& chunk,
            const Box& strides) {
  const int64_t together = strides.inner == 0 ? chunk.size.inner : 1;
  for (int64_t i = 0; i < chunk.size.outer; ++i) {
    for (int64_t j = 0; j < chunk.size.middle; ++j) {
      const bool opens =
          chunk.opens && (i == 0 || strides.outer != 0) && (j == 0 || strides.middle != 0);
      for (int64_t k = 0; k < chunk.size.inner; k += together, values += together) {
        T total = values[0];
        for (int64_t next = 1; next < together; ++next) {
          total = combine(reduction, total, values[next]);
        }
        Element& element = to[i * strides.outer + j * strides.middle + k * strides.inner];
        element = convert<Element>(opens ? total : combine(reduction, convert<T>(element), total));
      }
    }
  }
}

std::vector<bool> uniform_loads(const Stage& stage) {
  std::vector<bool> uniform;
  for (const Load& load : stage.loads) {
    uniform.push_back(load.kind == Load::Kind::kMemory &&
                      std::ranges::count(load.at.strides, 0) == stage.rank());
  }
  return uniform;
}

bool same_array(const Access& a, const Access& b) {
  return a.operand == b.operand && a.scratch == b.scratch;
}

template <typename T>
class TypedStageRunner final : public StageRunner {
 public:
  TypedStageRunner(const Stage& stage, int64_t tile_rows, std::span<const Local> locals,
                   const KernelSpec& spec, const Simd& simd)
      : stage_(stage),
        simd_(simd),
        tile_rows_(tile_rows),
        walk_(stage, tile_rows),
        uniform_(uniform_loads(stage)),
        evaluator_(stage.expr, uniform_, walk_.most_points(), simd) {
    const auto add_place = [&](const Access& at, bool per_tile) -> Place& {
      Place& place = places_.emplace_back(Place{at.operand, at.strides[0], per_tile});
      if (at.scratch) place.local = locals[at.operand].offset;
      if (at.operand >= 0) {
        place.dtype = at.scratch ? locals[at.operand].dtype : spec.operands[at.operand].dtype;
      }
      place.element_bytes = size_of(place.dtype);
      return place;
    };
    for (size_t i = 0; i < stage.loads.size(); ++i) {
      Place& place = add_place(stage.loads[i].at, false);
      place.in_place = place.dtype == kDType && may_read_in_place(i);
    }
    for (size_t i = 0; i < stage.stores.size(); ++i) {
      Place& place = add_place(stage.stores[i].at, stage.stores[i].reduces && stage.reduced[0]);
      place.in_place = place.dtype == kDType && may_write_in_place(i);
    }
  }

  int64_t cycles() const override {
    const int64_t passes = evaluator_.operations() + 2 * std::ssize(places_);
    return element_count(stage_.dims) / std::max<int64_t>(stage_.dims[0], 1) * tile_rows_ * passes /
           8;
  }

  void run(const Tile& tile) const override {
    const Frame frame = evaluator_.frame();
    const size_t loads = stage_.loads.size();
    walk_.for_each(0, tile.live_rows, [&](const Chunk& chunk) {
      for (size_t i = 0; i < loads; ++i) frame.values[i] = load(tile, chunk, i, frame.homes[i]);
      for (size_t i = loads; i < places_.size(); ++i) {
        if (!places_[i].in_place) continue;
        const int value = evaluator_.result(i - loads);
        const bool packed = View(chunk.size, walk_.strides(i)).is_packed();
        frame.values[value] = packed ? as<T>(address(tile, chunk, i)) : frame.homes[value];
      }
      evaluator_.run(frame, chunk.points());
      for (size_t i = loads; i < places_.size(); ++i) {
        store(tile, chunk, i, frame.values[evaluator_.result(i - loads)]);
      }
    });
    walk_.for_each(tile.live_rows, tile.rows, [&](const Chunk& chunk) {
      static constexpr std::array<T, ChunkWalk::kMostPoints> kZeros{};
      for (size_t i = loads; i < places_.size(); ++i) {
        if (tile.live_rows == 0 || !places_[i].per_tile) store(tile, chunk, i, kZeros.data());
      }
    });
  }

 private:
  using Frame = typename Evaluator<T>::Frame;
  static constexpr bool kNarrow = std::is_same_v<T, float>;
  static constexpr DType kDType =
      kNarrow ? DType::kF32 : (std::is_integral_v<T> ? DType::kI64 : DType::kF64);

  // The array of a load or a store.
  struct Place {
    int operand;
    int64_t row_stride;
    bool per_tile;
    int64_t local = -1;
    DType dtype = kDType;
    int64_t element_bytes = 0;
    bool in_place = false;
  };

  // Not if it is needed after a store may have changed it.
  bool may_read_in_place(size_t load) const {
    return evaluator_.last_use(static_cast<int>(load)) < evaluator_.values() ||
           std::ranges::none_of(
               stage_.stores,
               [&](const Store& store) { return same_array(store.at, stage_.loads[load].at); });
  }

  // Not while the array's old values are needed. A value is computed into one place at most.
  bool may_write_in_place(size_t store) const {
    const Store& to = stage_.stores[store];
    const int value = evaluator_.result(store);
    const size_t loads = stage_.loads.size();
    if (to.reduces || value < std::ssize(stage_.loads)) return false;
    for (size_t i = 0; i < loads; ++i) {
      const Access& from = stage_.loads[i].at;
      if (!same_array(from, to.at)) continue;
      if (from != to.at || evaluator_.last_use(static_cast<int>(i)) > value) return false;
    }
    for (size_t i = 0; i < store; ++i) {
      if (places_[loads + i].in_place && evaluator_.result(i) == value) return false;
    }
    return true;
  }

  std::byte* address(const Tile& tile, const Chunk& chunk, size_t access) const {
    const Place& place = places_[access];
    const int64_t offset = chunk.offsets[access];
    if (place.local >= 0) return tile.locals + place.local + offset * place.element_bytes;
    const int64_t first = (place.per_tile ? tile.number : tile.first_row) * place.row_stride;
    return tile.operands[place.operand] + (first + offset) * place.element_bytes;
  }

  // Returns where the values are, which is `to` unless they can stay in place.
  T* load(const Tile& tile, const Chunk& chunk, size_t index, T* to) const {
    const View view(uniform_[index] ? Box{} : chunk.size, walk_.strides(index));
    if (stage_.loads[index].kind != Load::Kind::kMemory) {
      generate(tile, stage_.loads[index], view, chunk.offsets[index], to);
      return to;
    }
    std::byte* from = address(tile, chunk, index);
    if (places_[index].in_place && !uniform_[index] && view.is_packed()) return as<T>(from);
    with_elements(places_[index].dtype, from, [&]<typename Element>(const Element* elements) {
      if constexpr (kNarrow && std::is_same_v<Element, float>) {
        if (!uniform_[index]) return simd_.moves.gather(to, elements, view.size, view.strides);
      }
      view.for_each_run([&](int64_t at, int64_t packed) {
        convert_run(to + packed, 1, elements + at, view.strides.inner, view.size.inner);
      });
    });
    return to;
  }

  void generate(const Tile& tile, const Load& from, const View& view, int64_t offset, T* to) const {
    const int64_t step = view.strides.inner;
    const int64_t count = view.size.inner;
    const bool random = from.kind == Load::Kind::kRandom;
    const int64_t counter = from.at.operand < 0 ? 0 : *as<int64_t>(tile.operands[from.at.operand]);
    view.for_each_run([&](int64_t at, int64_t packed) {
      const int64_t first = tile.first_row * from.at.strides[0] + offset + at;
      if constexpr (kNarrow) {
        if (random) return simd_.arrays.random(to + packed, from.seed, counter, first, step, count);
      }
      for (int64_t i = 0; i < count; ++i) {
        const int64_t index = first + i * step;
        to[packed + i] = random ? static_cast<T>(math::uniform(from.seed, counter, index))
                                : static_cast<T>(index);
      }
    });
  }

  void store(const Tile& tile, const Chunk& chunk, size_t access, const T* values) const {
    std::byte* to = address(tile, chunk, access);
    if (as<T>(to) == values) return;
    const Box& strides = walk_.strides(access);
    const bool reduces = stage_.stores[access - stage_.loads.size()].reduces;
    const View view(chunk.size, strides);
    with_elements(places_[access].dtype, to, [&]<typename Element>(Element* elements) {
      if constexpr (kNarrow && std::is_same_v<Element, float>) {
        if (!reduces) return simd_.moves.scatter(elements, values, view.size, view.strides);
        if (stage_.reduction == Reduction::kSum) {
          return simd_.moves.sum(elements, values, chunk.size, strides, !chunk.opens);
        }
      }
      if (reduces) return reduce(stage_.reduction, elements, values, chunk, strides);
      view.for_each_run([&](int64_t at, int64_t packed) {
        convert_run(elements + at, view.strides.inner, values + packed, 1, view.size.inner);
      });
    });
  }

  Stage stage_;
  const Simd& simd_;
  int64_t tile_rows_;
  ChunkWalk walk_;
  std::vector<bool> uniform_;
  Evaluator<T> evaluator_;
  // The loads', and then the stores'.
  std::vector<Place> places_;
};

}  // namespace

std::unique_ptr<StageRunner> prepare_stage(const Stage& stage, int64_t tile_rows,
                                           std::span<const Local> locals, const KernelSpec& spec,
                                           const Simd& simd) {
  if (stage.arithmetic == DType::kI64) {
    return std::make_unique<TypedStageRunner<int64_t>>(stage, tile_rows, locals, spec, simd);
  }
  if (stage.arithmetic == DType::kF64) {
    return std::make_unique<TypedStageRunner<double>>(stage, tile_rows, locals, spec, simd);
  }
  return std::make_unique<TypedStageRunner<float>>(stage, tile_rows, locals, spec, simd);
}

}  // namespace lockstep::cpu
