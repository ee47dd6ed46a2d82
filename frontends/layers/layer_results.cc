#include "frontends/layers/layer_results.h"

#include <algorithm>

#include "base/error.h"
#include "frontends/layers/layers.h"
#include "proto/model.pb.h"

namespace lockstep {
namespace {

int64_t elements_in_row(Tensor x) { return x.type().elements() / x.dim(0); }

Tensor element_of(Tensor x, int64_t element) { return slice(flatten(x), 1, element, element + 1); }

// The bounds keep the loss and its gradient finite where f32 rounds `p` to 0 or 1.
Tensor logit_of_probability(Tensor p) {
  return logarithm(maximum(p, 1e-30)) - logarithm(maximum(1 - p, 1e-7));
}

// An element, less the log of the summed powers of the others in its vector.
Tensor logit_in_softmax(Tensor x, int64_t element) {
  const int64_t begin = element - element % x.dim(-1);
  const int64_t end = begin + x.dim(-1);
  const Tensor flat = flatten(x);
  const Tensor others = join({element > begin ? slice(flat, 1, begin, element) : Tensor{},
                              element + 1 < end ? slice(flat, 1, element + 1, end) : Tensor{}});
  const Tensor largest = stop_gradient(reduce(Reduction::kMax, others, {1}, true));
  return element_of(x, element) - largest -
         logarithm(row_sum(map(ScalarOp::kExp, {others - largest})));
}

bool only_picks(const Layer& layer) { return layer.has_concat() || layer.has_slice(); }

}  // namespace

void LayerResults::add(const Layer& layer, const std::string& name,
                       const std::vector<std::string>& inputs, Tensor unactivated, Tensor value) {
  Result result{&layer, name, {}, unactivated, value};
  for (const std::string& input : inputs) result.inputs.push_back(&results_.at(input));
  const auto all_inputs = [&](bool Result::* trait) {
    return std::ranges::all_of(result.inputs, [&](const Result* input) { return input->*trait; });
  };
  const bool multiplies = only_picks(layer) || layer.has_multiply() || layer.has_mixture();
  if (layer.activation() == Layer::NONE) {
    const bool sums = layer.has_add() || layer.has_pool() || layer.has_dot() || layer.has_fm();
    result.is_probability = multiplies && all_inputs(&Result::is_probability);
    result.is_never_negative =
        (!layer.mlp().hidden().empty() && layer.mlp().activation() == Layer::RELU) ||
        ((multiplies || sums) && all_inputs(&Result::is_never_negative));
  } else {
    result.is_probability =
        layer.activation() == Layer::SIGMOID || layer.activation() == Layer::SOFTMAX;
    result.is_never_negative = result.is_probability || layer.activation() == Layer::RELU;
  }
  results_.emplace(name, std::move(result));
}

Tensor LayerResults::logit_of(const Result& result, int64_t element) {
  const Layer& layer = *result.layer;
  const auto refuse = [&](std::string_view fault, std::string_view fix) -> Tensor {
    throw InputError("model.layer {}: it gives a binary label's logit, but {}; {}",
                     quote(result.name), fault, fix);
  };
  constexpr std::string_view kOtherActivation = "remove the activation, or make it SIGMOID";
  switch (layer.activation()) {
    case Layer::SIGMOID: return element_of(result.unactivated, element);
    case Layer::SOFTMAX:
      if (result.value.dim(-1) > 1) return logit_in_softmax(result.unactivated, element);
      return refuse("the SOFTMAX of one value is always 1", kOtherActivation);
    case Layer::RELU: return refuse("after RELU no score is below 0.5", kOtherActivation);
    case Layer::SILU: return refuse("after SILU no score is below 0.43", kOtherActivation);
    case Layer::TANH: return refuse("after TANH scores lie from 0.27 to 0.73", kOtherActivation);
    case Layer::GELU: return refuse("after GELU no score is below 0.45", kOtherActivation);
    case Layer::PRELU:
    case Layer::DICE: return {};
    case Layer::NONE: break;
  }
  if (only_picks(layer)) {
    if (layer.has_slice()) {
      const int64_t kept = result.value.dim(-1);
      element =
          element / kept * result.inputs[0]->value.dim(-1) + layer.slice().begin() + element % kept;
    }
    for (const Result* input : result.inputs) {
      if (element < elements_in_row(input->value)) return logit_of(*input, element);
      element -= elements_in_row(input->value);
    }
    throw_bug("a layer's element is in none of its inputs");
  }
  if (result.is_probability) return logit_of_probability(element_of(result.unactivated, element));
  if (!result.is_never_negative) return {};
  return refuse("is never negative, so no score is below 0.5",
                "add layer { linear { width: N } } after it, for N labels");
}

}  // namespace lockstep
