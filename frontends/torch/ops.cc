#include "frontends/torch/ops.h"

#include <algorithm>
#include <cmath>

#include "compiler/nn/functions.h"
#include "compiler/nn/row_layers.h"
#include "core/graph.h"

namespace lockstep {
namespace {

constexpr int kMaxNodes = 100'000;
constexpr int64_t kLargestNumber = int64_t{1} << 40;

// One node, with its operands.
struct Call {
  const RowArray& x(int place = 0) const { return step.value(entry_of(node.input(), place)); }
  RowArrays all() const {
    return map_each(node.input(), [&](int input) { return step.value(input); });
  }
  int64_t n(int place = 0) const {
    const int64_t value = entry_of(node.integer(), place);
    if (value < -kLargestNumber || value > kLargestNumber)
      throw InputError("{} is too large", value);
    return value;
  }
  int small(int place = 0) const {
    return static_cast<int>(std::clamp<int64_t>(n(place), -INT32_MAX, INT32_MAX));
  }
  Dims numbers(int first = 0) const {
    Dims all;
    for (int place = first; place < node.integer_size(); ++place) all.push_back(n(place));
    return all;
  }
  Dims dims(int first = 0) const {
    if (node.integer_size() > first + kMaxAxes)
      throw InputError("a value has over {} axes", kMaxAxes);
    const Dims all = numbers(first);
    if (std::ranges::any_of(all, [](int64_t dim) { return dim < 1; }))
      throw InputError("a value is empty");
    check_size({DType::kF32, all});
    return all;
  }
  std::vector<int> axes() const {
    std::vector<int> all(node.integer_size());
    for (int place = 0; place < node.integer_size(); ++place) all[place] = small(place);
    return all;
  }
  // Five numbers each, after the first.
  std::vector<SlidingWindow> windows() const {
    std::vector<SlidingWindow> all;
    for (int at = 1; at < node.integer_size(); at += 5)
      all.push_back({n(at), n(at + 1), n(at + 2), n(at + 3), n(at + 4)});
    return all;
  }
  RowArray each(Tensor (*function)(Tensor)) const {
    return elementwise({x()}, [&](const Tensors& own) { return function(own[0]); });
  }
  // The loss has the dims of its first operand, and so has that operand's gradient.
  RowArray loss(Tensor (*function)(Tensor, Tensor)) const {
    if (x(0).dims() != x(1).dims()) throw InputError("a loss needs operands of one shape");
    return elementwise({for_each_row(x(0)), x(1)},
                       [&](const Tensors& own) { return function(own[0], own[1]); });
  }
  RowArray checked(const RowArray& value, const RowArray& faults, const std::string& reason) const {
    step.checks.push_back({faults, fmt::format("{} {}", graph.source(), reason)});
    return value;
  }

  const TorchModule& module;
  const TorchGraph::Node& node;
  Graph& graph;
  TorchStep& step;
};

RowArray normalized(const Call& call) {
  const RowArray& x = call.x();
  Dims dims = x.dims();
  const int first = x.checked(call.small());
  const int64_t size = element_count({dims.begin() + first, dims.end()});
  dims.resize(first);
  dims.push_back(size);
  const RowArray vectors = x.reshaped(dims);
  const Tensor result =
      layer_norm_with_closed_gradient(vectors.folded(x.batched() ? first : 0), call.node.number());
  return {result, x.dims()};
}

RowArray random_numbers(const Call& call) {
  const bool for_each_row = call.n(1) != 0;
  const Dims dims = call.dims(2);
  const int64_t rows = for_each_row ? call.graph.row_capacity() : 1;
  const TensorType type{
      DType::kF32, {rows, element_count(dims)}, for_each_row ? Extent::rows() : Extent()};
  return {random_uniform(call.graph, type, call.n()), dims};
}

using Op = RowArray (*)(const Call&);

// Beside these, each ScalarOp is an op by its own name.
const std::map<std::string_view, Op> kOps = {
    {"column", [](const Call& c) { return c.module.column(c.graph, c.n()); }},
    {"tensor", [](const Call& c) { return RowArray(c.module.tensor(c.graph, c.n())); }},
    {"constant", [](const Call& c) { return RowArray(c.module.constant(c.graph, c.n())); }},
    {"lookup", [](const Call& c) { return c.module.rows(c.graph, c.n()); }},
    {"count", [](const Call& c) { return c.module.count(c.graph, c.n()); }},
    {"full",
     [](const Call& c) {
       return RowArray(
           constant(c.graph, c.node.number(), {c.n() != 0 ? DType::kF64 : DType::kF32, c.dims(1)}));
     }},
    {"rows", [](const Call& c) { return RowArray(maximum(global_rows(c.graph), 1)); }},
    {"random", random_numbers},

    {"reshape", [](const Call& c) { return c.x().reshaped(c.dims()); }},
    {"transpose", [](const Call& c) { return c.x().transposed(c.axes()); }},
    {"expand", [](const Call& c) { return expand(c.x(), c.dims()); }},
    {"slice", [](const Call& c) { return slice(c.x(), c.small(), c.n(1), c.n(2), c.n(3)); }},
    {"concat", [](const Call& c) { return concat(c.all(), c.small()); }},
    {"pad",
     [](const Call& c) { return padded(c.x(), c.small(), c.n(1), c.n(2), c.node.number()); }},
    {"take", [](const Call& c) { return take(c.x(), c.small(), c.numbers(1)); }},
    {"take_along", [](const Call& c) { return take_along(c.x(0), c.small(), c.x(1)); }},
    {"roll_rows", [](const Call& c) { return rolled(c.x(), c.small()); }},

    {"to_floats", [](const Call& c) { return cast(c.x(), DType::kF32); }},
    {"to_integers", [](const Call& c) { return cast(c.x(), DType::kF64); }},
    {"stop_gradient", [](const Call& c) { return c.each(stop_gradient); }},
    {"check_index",
     [](const Call& c) { return c.checked(c.x(0), c.x(1), "has an index that is out of range"); }},
    {"check_divisor",
     [](const Call& c) { return c.checked(c.x(0), c.x(1), "divides an integer by 0"); }},

    {"sum", [](const Call& c) { return reduce(Reduction::kSum, c.x(), c.axes()); }},
    {"largest", [](const Call& c) { return reduce(Reduction::kMax, c.x(), c.axes()); }},
    {"sum_rows", [](const Call& c) { return sum_over_rows(c.x()); }},
    {"matmul", [](const Call& c) { return matmul(c.x(0), c.x(1)); }},
    {"convolution", [](const Call& c) { return convolution(c.x(0), c.x(1), c.windows(), c.n()); }},
    {"pool",
     [](const Call& c) {
       return pooled(c.n() != 0 ? Reduction::kMax : Reduction::kSum, c.x(), c.windows());
     }},

    {"silu", [](const Call& c) { return c.each(silu); }},
    {"gelu", [](const Call& c) { return c.each(gelu); }},
    {"layer_norm", normalized},
    {"softmax",
     [](const Call& c) {
       return along(c.x(), {c.small()}, [](Tensor x, const std::vector<int>& axes) {
         return softmax_with_closed_gradient(x, axes[0]);
       });
     }},
    {"log_softmax",
     [](const Call& c) {
       return along(c.x(), {c.small()}, [](Tensor x, const std::vector<int>& axes) {
         return -negative_log_softmax(x, axes[0]);
       });
     }},
    {"attention",
     [](const Call& c) {
       return attention(c.x(0), c.x(1), c.x(2),
                        {.causal = c.n(0) != 0, .scale = c.node.number(), .silu = c.n(1) != 0});
     }},
    {"log_sum_over_batch",
     [](const Call& c) { return log_sum_over_batch(c.x(0), c.x(1), c.x(2), c.x(3)); }},
    {"logit_loss", [](const Call& c) { return c.loss(sigmoid_cross_entropy); }},
    {"probability_loss", [](const Call& c) { return c.loss(binary_cross_entropy); }},
};

RowArray value_of(const Call& call) {
  const std::string& name = call.node.op();
  if (const auto op = kOps.find(name); op != kOps.end()) return op->second(call);
#define LOCKSTEP_BY_NAME(enumerator, function, operands) \
  if (name == #function) return map(ScalarOp::enumerator, call.all());
  LOCKSTEP_SCALAR_OPS(LOCKSTEP_BY_NAME)
#undef LOCKSTEP_BY_NAME
  throw InputError("there is no op {}; upgrade Lockstep", quote(name));
}

// In f64 only a product is likely to leave the exact range.
bool may_round(const std::string& op, int integer_bits) {
  if (op == "mul" || op == "pow") return true;
  return integer_bits < 53 && (op == "column" || op == "add" || op == "sub" || op == "sum");
}

}  // namespace

const RowArray& TorchStep::value(int node) const {
  if (node < 0 || node >= std::ssize(values))
    throw InputError("the graph is damaged: it has no node {}", node);
  return values[node];
}

TorchStep build_torch_step(const TorchModule& module, const TorchGraph::Step& nodes, Graph& graph,
                           int integer_bits) {
  if (nodes.node_size() > kMaxNodes)
    throw InputError("the module has over {} ops, which is the limit", kMaxNodes);
  TorchStep step;
  for (const TorchGraph::Node& node : nodes.node()) {
    graph.set_source(printable(entry_of(module.graph().source(), node.source())));
    const Call call{module, node, graph, step};
    try {
      const RowArray value = value_of(call);
      if (size_of(value.dtype()) == 8 && may_round(node.op(), integer_bits)) {
        const RowArray faults = elementwise({value}, [&](const Tensors& x) {
          return 1 - (map(ScalarOp::kAbs, x) < std::ldexp(1, integer_bits));
        });
        call.checked(value, faults,
                     fmt::format("meets an integer of 2^{} or more in size, and would not be exact",
                                 integer_bits));
      }
      step.values.push_back(value);
    } catch (const InputError& error) {
      throw InputError("{}: {}", graph.source(), error.what());
    }
  }
  return step;
}

}  // namespace lockstep
