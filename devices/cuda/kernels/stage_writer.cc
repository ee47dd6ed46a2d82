// Threads share out a stage's results. Several lanes of a warp share one result of a reduction, and
// each thread works on a vector of neighbours along the last axis.

#include <algorithm>
#include <bit>

#include "devices/cuda/kernels/source_writer.h"

namespace lockstep::cuda {
namespace {

constexpr int64_t kLoadsInFlight = 16;

class StageWriter {
 public:
  StageWriter(SourceWriter& out, const LoopGroup& group, const Stage& stage)
      : out_(out),
        group_(group),
        stage_(stage),
        type_(name_of(stage.arithmetic)),
        vector_(choose_vector()),
        extents_(stage.dims) {
    extents_[0] = group.tile_rows;
    extents_.back() /= vector_;
    for (int axis = 0; axis < stage.rank(); ++axis) {
      (stage.reduced[axis] ? terms_ : results_) *= extents_[axis];
    }
    // Enough lanes to fill the block, and to read whole sectors along a reduced last axis.
    const int64_t wanted =
        std::max<int64_t>(kBlockThreads / results_, stage.reduced.back() ? 8 : 1);
    lanes_ =
        static_cast<int64_t>(std::bit_floor<uint64_t>(std::min({wanted, terms_, int64_t{32}})));
  }

  void write(int64_t& first_thread) {
    const int64_t in_bag = threads_in_wide_bag();
    const int64_t repeats = in_bag > 0 ? 1 : choose_repeats();
    results_ /= repeats;
    extents_[0] /= repeats;
    const int64_t threads = results_ * lanes_;
    const int64_t unroll = std::max<int64_t>(
        kLoadsInFlight / std::max<int64_t>(std::ssize(stage_.loads), 1) / (vector_ > 2 ? 2 : 1), 1);
    const int64_t steps = ceil_div(terms_, lanes_);
    open_loop("i", "t",
              fmt::format("(threadIdx.x + {}) % {}", kBlockThreads - first_thread, kBlockThreads),
              kBlockThreads, threads, std::max<int64_t>(unroll / steps / repeats, 1));
    first_thread = (first_thread + round_up(threads, 32)) % kBlockThreads;
    define_coordinates(in_bag > 0 ? by_bag_then_row(in_bag) : fmt::format("(t / {})", lanes_),
                       false);
    out_.line("#pragma unroll {}", std::max<int64_t>(unroll / steps, 1));
    out_.open("for (u32 r = 0; r < {}; ++r)", repeats);
    if (!stage_.reduced[0]) define_row();
    for_each_reducing_store([&](size_t i) {
      out_.line("{} a{}[{}];", type_, i, vector_);
      out_.line("fill(a{}, {});", i, literal(identity_of(stage_.reduction), type_));
    });
    open_loop("j", "k", fmt::format("t % {}", lanes_), lanes_, terms_, unroll);
    define_coordinates("k", true);
    if (stage_.reduced[0]) define_row();
    write_point();
    out_.close();
    for_each_reducing_store([&](size_t i) { finish_reduction(i); });
    out_.close();
    out_.close();
  }

 private:
  // The threads that pool one ragged bag, if they read whole lines of its rows; otherwise 0.
  int64_t threads_in_wide_bag() const {
    for (const Load& load : stage_.loads) {
      const int64_t threads = load.width / vector_;
      if (!stage_.reduces() && std::ranges::any_of(load.bags, &BagSource::ragged) && threads >= 8 &&
          results_ / extents_[0] % threads == 0) {
        return threads;
      }
    }
    return 0;
  }

  // Slots differ in length far more than rows do, so a warp takes whole rows, and none is left with
  // a long slot of them all.
  std::string by_bag_then_row(int64_t in_bag) const {
    return fmt::format("(t / {0} % {1} * {2} + t / {3} * {0} + t % {0})", in_bag, extents_[0],
                       results_ / extents_[0], in_bag * extents_[0]);
  }

  // A thread that takes the same place in several rows works out that place only once.
  int64_t choose_repeats() const {
    constexpr int64_t kCostOfPlace = 2;
    const auto cost = [&](int64_t repeats) {
      return ceil_div(results_ / repeats * lanes_, kBlockThreads) * (repeats + kCostOfPlace);
    };
    int64_t best = 1;
    for (int64_t repeats = 2; !stage_.reduced[0] && repeats <= group_.tile_rows; repeats *= 2) {
      if (cost(repeats) < cost(best)) best = repeats;
    }
    return best;
  }

  DType dtype_of(const Access& at) const {
    if (at.scratch) return group_.scratch[at.operand].dtype;
    return at.operand < 0 ? DType::kF32 : out_.spec().operands[at.operand].dtype;
  }

  int64_t choose_vector() const {
    if (stage_.rank() == 1 || stage_.arithmetic != DType::kF32) return 1;
    int64_t all = stage_.dims.back();
    int64_t most = 4;
    const auto constrain = [&](const Access& at) {
      if (at.strides.back() == 0) return;
      all |= at.strides.back() == 1 ? at.offset : 1;
      for (int axis = 0; axis < stage_.rank() - 1; ++axis) all |= at.strides[axis];
      if (size_of(dtype_of(at)) == 2) most = 8;
    };
    for (const Load& load : stage_.loads) {
      constrain(load.at);
      all |= load.width;
      if (load.kind != Load::Kind::kMemory && load.at.strides.back() == 0) return 1;
    }
    for (const Store& store : stage_.stores) constrain(store.at);
    return std::min(most, all & -all);
  }

  template <typename Write>
  void for_each_reducing_store(const Write& write) const {
    for (size_t i = 0; i < stage_.stores.size(); ++i) {
      if (stage_.stores[i].reduces) write(i);
    }
  }

  // `name` runs from `first`, which is below `step`, to `end`, in a loop whose length is known.
  void open_loop(const char* counter, const char* name, const std::string& first, int64_t step,
                 int64_t end, int64_t unroll) {
    // Unrolled whole, only the last pass keeps its test, and loads can overlap.
    out_.line("#pragma unroll {}",
              ceil_div(end, step) <= 2 * unroll ? ceil_div(end, step) : unroll);
    out_.open("for (u32 {0} = 0; {0} < {1}; ++{0})", counter, ceil_div(end, step));
    out_.line("const u32 {} = {} + {} * {};", name, first, counter, step);
    if (end % step != 0) out_.line("if ({} >= {}) break;", name, end);
  }

  // Splits `index` into the coordinates of the reduced axes, or of the others.
  void define_coordinates(const std::string& index, bool reduced) {
    int64_t inner = 1;
    const int64_t all = reduced ? terms_ : results_;
    for (int axis = stage_.rank() - 1; axis >= 0; --axis) {
      if (stage_.reduced[axis] != reduced) continue;
      const bool outermost = inner * extents_[axis] == all && extents_[axis] > 1;
      out_.line("const u32 {}{} = {} / {}{} * {};", axis == 0 ? 'q' : 'c', axis, index, inner,
                outermost ? "" : fmt::format(" % {}", extents_[axis]),
                axis == stage_.rank() - 1 ? vector_ : 1);
      inner *= extents_[axis];
    }
  }

  void define_row() {
    out_.line("const u32 c0 = q0 + r * {}, row = first_row + c0;", extents_[0]);
    if (group_.rows % group_.tile_rows != 0) out_.line("if (row >= {}) break;", group_.rows);
    out_.line("const bool alive = {};", group_.live_at ? "row < live" : "true");
  }

  std::string index_in_row(const Access& at) const {
    std::string index = fmt::format("{}U", at.offset);
    for (int axis = 1; axis < stage_.rank(); ++axis) {
      if (at.strides[axis] != 0) index += fmt::format(" + c{} * {}U", axis, at.strides[axis]);
    }
    return index;
  }

  std::string index_of(const Access& at, const char* row = "row") const {
    if (at.strides[0] == 0) return index_in_row(at);
    const bool wide = at.offset + at.strides[0] * group_.rows >= int64_t{1} << 31;
    return fmt::format("{} * {}{} + {}", at.scratch ? "c0" : row, at.strides[0], wide ? "ULL" : "U",
                       index_in_row(at));
  }

  std::string address(const Access& at, const char* row = "row") const {
    return fmt::format("({}{} + ({}))", at.scratch ? 's' : 'o', at.operand, index_of(at, row));
  }

  // Rows past the live count are read all the same, which keeps branches out of the loop.
  void write_load(size_t i, const Load& load) {
    out_.line("{} x{}[{}] = {{}};", type_, i, vector_);
    switch (load.kind) {
      case Load::Kind::kMemory:
        if (load.at.strides.back() == 0) return out_.line("fill(x{}, *{});", i, address(load.at));
        return out_.line("load(x{}, {});", i, address(load.at));
      case Load::Kind::kIndex:
        return out_.line("for (u32 v = 0; v < {}; ++v) x{}[v] = {} + v;", vector_, i,
                         index_of(load.at));
      case Load::Kind::kRandom:
        return out_.line("for (u32 v = 0; v < {}; ++v) x{}[v] = m::uniform({}ULL, {}, {} + v);",
                         vector_, i, load.seed,
                         load.at.operand < 0 ? "0" : fmt::format("*o{}", load.at.operand),
                         load.ids < 0 ? index_of(load.at)
                                      : fmt::format("(u64)o{}[row] * {} + {}", load.ids, load.width,
                                                    index_in_row(load.at)));
      case Load::Kind::kGather:
        return out_.line("if (o{0}[row] != ~0U) load(x{1}, o{2} + (u64)o{0}[row] * {3} + ({4}));",
                         load.ids, i, load.at.operand, load.width, index_in_row(load.at));
      case Load::Kind::kLookup: return write_lookup(i, load);
    }
  }

  void write_lookup(size_t i, const Load& load) {
    const std::vector<BagSource>& bags = load.bags;
    const auto field = [&](auto member) { return out_.bag_field(bags, member, "bag"); };
    const auto any = [&](auto holds) { return std::any_of(bags.begin(), bags.end(), holds); };
    const bool pads = any([](const BagSource& bag) { return bag.padding_id >= 0; });
    const BatchAccess& batch = out_.spec().batch;
    out_.open("");
    out_.line("const u32 place = {}, bag = place / {};", index_in_row(load.at), load.width);
    out_.line("const auto* first = o{0} + (u64){1} * {2} + place % {2};", load.at.operand,
              field(&BagSource::first_row), load.width);
    const std::string wanted = pads ? "id != " + field(&BagSource::padding_id) : "true";
    out_.open("if ({})", field(&BagSource::ragged));
    if (any([](const BagSource& bag) { return bag.ragged; })) {
      out_.line("const u32* bounds = offsets + row * {} + {};", batch.ragged_slots,
                field(&BagSource::column));
      out_.line("const u32 begin = bounds[0], end = alive ? bounds[1] : 0;");
      const std::string ids = out_.ragged_ids(load.ids);
      if (pads || any([](const BagSource& bag) { return bag.words > 1; })) {
        out_.line("const u32 words = {};", field(&BagSource::words));
        out_.open("for (u32 at = begin; at < end; at += words)");
        out_.line("const u32 id = {}[at];", ids);
        out_.line("const f32 weight = {} ? __uint_as_float(ragged_ids[at + words - 1]) : 1;",
                  field(&BagSource::weighted));
        out_.line("if ({}) add_from(x{}, first + (u64)id * {}, weight);", wanted, i, load.width);
        out_.close();
      } else {
        out_.line(
            "add_rows<4>(x{}, begin, end, [&](u32 at) {{ return first + (u64){}[at] * {}; }});", i,
            ids, load.width);
      }
    }
    out_.close();
    out_.open("else");
    if (any([](const BagSource& bag) { return !bag.ragged; })) {
      // A table that grows may not have a row 0 yet, but it always has a padding id.
      out_.line("const u32 stored = {}[row * {} + {}], id = alive ? stored : {};",
                SourceWriter::ids(load.ids), batch.id_columns, field(&BagSource::column),
                pads ? field(&BagSource::padding_id) : "0");
      out_.line("if ({}) load(x{}, first + (u64)id * {});", wanted, i, load.width);
    }
    out_.close();
    out_.close();
  }

  void write_point() {
    std::vector<std::string> arguments;
    for (size_t i = 0; i < stage_.loads.size(); ++i) {
      write_load(i, stage_.loads[i]);
      arguments.push_back(fmt::format("x{}[v]", i));
    }
    for (size_t i = 0; i < stage_.stores.size(); ++i) out_.line("{} y{}[{}];", type_, i, vector_);
    out_.line("#pragma unroll");
    out_.open("for (int v = 0; v < {}; ++v)", vector_);
    const std::vector<std::string> results = out_.evaluate(stage_.expr, arguments, type_);
    for (size_t i = 0; i < results.size(); ++i) {
      out_.line("y{}[v] = alive ? {} : 0;", i, results[i]);
    }
    for_each_reducing_store(
        [&](size_t i) { out_.line("a{0}[v] = m::{1}(a{0}[v], y{0}[v]);", i, combiner()); });
    out_.close();
    for (size_t i = 0; i < stage_.stores.size(); ++i) {
      if (!stage_.stores[i].reduces) out_.line("store({}, y{});", address(stage_.stores[i].at), i);
    }
  }

  std::string_view combiner() const { return name_of(combiner_of(stage_.reduction)); }

  void finish_reduction(size_t i) {
    const int64_t kept = stage_.reduced.back() ? 1 : vector_;
    for (int64_t v = kept; v < vector_; ++v) {
      out_.line("a{0}[0] = m::{1}(a{0}[0], a{0}[{2}]);", i, combiner(), v);
    }
    out_.line("{} z{}[{}];", type_, i, kept);
    out_.line("#pragma unroll");
    out_.open("for (int v = 0; v < {}; ++v)", kept);
    out_.line("z{0}[v] = a{0}[v];", i);
    for (int64_t distance = lanes_ / 2; distance > 0; distance /= 2) {
      out_.line("z{0}[v] = m::{1}(z{0}[v], __shfl_xor_sync(lane_mask<{2}>(), z{0}[v], {3}));", i,
                combiner(), lanes_, distance);
    }
    out_.close();
    out_.line("if (t % {} == 0) store({}, z{});", lanes_,
              address(stage_.stores[i].at, stage_.reduced[0] ? "tile" : "row"), i);
  }

  SourceWriter& out_;
  const LoopGroup& group_;
  const Stage& stage_;
  std::string type_;
  int64_t vector_;
  // The tile's dims, the last in vectors.
  Dims extents_;
  int64_t results_ = 1;
  // Points that each result combines.
  int64_t terms_ = 1;
  int64_t lanes_ = 1;
};

}  // namespace

void write_stage(SourceWriter& out, const LoopGroup& group, const Stage& stage,
                 int64_t& first_thread) {
  StageWriter(out, group, stage).write(first_thread);
}

}  // namespace lockstep::cuda
