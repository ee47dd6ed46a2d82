// Functions of one tensor.
#include <numbers>

#include "base/error.h"
#include "frontends/paddle/ops/op_def.h"

namespace lockstep::ops {
namespace {

template <ScalarOp Kind>
void lower_primitive(Op& op) {
  set_result(op, map(Kind, {op.in("X")}));
}

// These need no check for exactness: an integer that was too large to be exact stays too large.
template <ScalarOp Kind>
void lower_keeping_size(Op& op) {
  op.set("Out", map(Kind, {op.moved("X")}));
}

template <Tensor (*Function)(Tensor)>
void lower_function(Op& op) {
  set_result(op, Function(op.in("X")));
}

Tensor square(Tensor x) { return x * x; }
Tensor reciprocal(Tensor x) { return 1 / x; }
Tensor reciprocal_root(Tensor x) { return 1 / square_root(x); }
Tensor ceiling(Tensor x) { return -map(ScalarOp::kFloor, {-x}); }

void lower_sign(Op& op) {
  const Tensor x = op.scope().tensor(op.value("X"));
  op.set("Out", (x > 0) - (x < 0));
}

void lower_pow(Op& op) { set_power(op, op.in("X"), op.scalar("FactorTensor", "factor", 1)); }

void lower_leaky_relu(Op& op) {
  const Tensor x = op.in("X");
  op.set("Out", select(x > 0, x, x * op.number("alpha", 0.02)));
}

void lower_softplus(Op& op) {
  const Tensor x = op.in("X");
  const double beta = op.number("beta", 1);
  op.set("Out", select(x * beta > op.number("threshold", 20), x,
                       map(ScalarOp::kSoftplus, {x * beta}) / beta));
}

void lower_gelu(Op& op) {
  const Tensor x = op.in("X");
  if (!op.flag("approximate")) return op.set("Out", gelu(x));
  const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  op.set("Out", 0.5 * x * (1 + map(ScalarOp::kTanh, {slope * (x + 0.044715 * x * x * x)})));
}

void lower_elu(Op& op) {
  const Tensor x = op.in("X");
  // At 0 the slope is alpha, which minimum() would lose.
  const Tensor below = map(ScalarOp::kExp, {select(x > 0, constant(op.graph(), 0), x)}) - 1;
  op.set("Out", select(x > 0, x, below * op.number("alpha", 1)));
}

void lower_prelu(Op& op) {
  const Tensor x = op.in("X");
  const std::string mode = op.text("mode", "all");
  if (mode != "all" && op.scope().read(op.input("X")).rows_axis > 0)
    throw InputError("X must have the batch's rows on axis 0");
  Dims dims(x.rank(), 1);
  if (mode == "channel") {
    const int axis = normal_axis(op.text("data_format").ends_with('C') ? -1 : 1, x.rank());
    dims[axis] = x.dim(axis);
  } else if (mode == "element") {
    for (int axis = 1; axis < x.rank(); ++axis) dims[axis] = x.dim(axis);
  }
  op.set("Out", select(x > 0, x, x * reshape(op.in("Alpha"), dims)));
}

void lower_dropout(Op& op) {
  const Tensor x = op.in("X");
  const double rate = op.number("dropout_prob", 0.5);
  if (!(rate >= 0 && rate <= 1)) throw InputError("dropout_prob is {}, not from 0 to 1", rate);
  const bool upscales = op.text("dropout_implementation") == "upscale_in_train";
  if (!op.training()) {
    op.set("Out", upscales ? x : x * (1 - rate));
    return;
  }
  const Dropout dropout = dropout_of(x, rate, upscales, op.salt());
  op.set("Mask", dropout.kept);
  op.set("Out", dropout.result);
}

}  // namespace

Dropout dropout_of(Tensor x, double rate, bool upscales, uint64_t salt) {
  const Tensor kept = 1 - (random_uniform(*x.graph, x.type(), salt) < rate);
  return {kept, upscales && rate < 1 ? x * kept / (1 - rate) : x * kept};
}

OpFamily activation_ops() {
  return elementwise_family(
      {"Activations",
       {{"relu", lower_keeping_size<ScalarOp::kRelu>},
        {"sigmoid", lower_primitive<ScalarOp::kSigmoid>},
        {"tanh", lower_primitive<ScalarOp::kTanh>},
        {"exp", lower_primitive<ScalarOp::kExp>},
        {"log", lower_primitive<ScalarOp::kLog>},
        {"log1p", lower_primitive<ScalarOp::kLog1p>},
        {"sqrt", lower_primitive<ScalarOp::kSqrt>},
        {"abs", lower_keeping_size<ScalarOp::kAbs>},
        {"floor", lower_primitive<ScalarOp::kFloor>},
        {"cos", lower_primitive<ScalarOp::kCos>},
        {"ceil", lower_function<ceiling>},
        {"square", lower_function<square>},
        {"reciprocal", lower_function<reciprocal>},
        {"rsqrt", lower_function<reciprocal_root>},
        {"sign", lower_sign},
        {"silu", lower_function<silu>},
        {"pow", lower_pow},
        {"leaky_relu", lower_leaky_relu},
        {"softplus", lower_softplus},
        {"gelu", lower_gelu},
        {"elu", lower_elu},
        {"prelu", lower_prelu},
        {"dropout", lower_dropout, "Masks come from the job's seed, so they are not Paddle's"}}});
}

}  // namespace lockstep::ops
