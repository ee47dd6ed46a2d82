// A model's scores as operations that ONNX and Paddle both have, for any number of rows.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "store/safetensors.h"

namespace lockstep {

// In dims: the rows of a request in axis 0, and a multi-valued slot's ids in axis 1.
inline constexpr int64_t kAnySize = -1;

struct ServedValue {
  enum class Type : uint8_t { kFloat, kInt64, kBool };
  std::string name;
  Type type = Type::kFloat;
  // Never empty.
  Dims dims;
};

// X(enumerator, ONNX's operator, Paddle's op), with what `numbers` holds.
#define LOCKSTEP_SERVED_OPS(X)                                                  \
  X(kCopy, "Identity", "assign")                                                \
  X(kAbs, "Abs", "abs")                                                         \
  X(kExp, "Exp", "exp")                                                         \
  X(kLog, "Log", "log")                                                         \
  X(kSqrt, "Sqrt", "sqrt")                                                      \
  X(kTanh, "Tanh", "tanh")                                                      \
  X(kSigmoid, "Sigmoid", "sigmoid")                                             \
  X(kSoftplus, "Softplus", "softplus")                                          \
  X(kRelu, "Relu", "relu")                                                      \
  X(kFloor, "Floor", "floor")                                                   \
  X(kCos, "Cos", "cos")                                                         \
  X(kErf, "Erf", "erf")                                                         \
  X(kAdd, "Add", "elementwise_add")                                             \
  X(kSub, "Sub", "elementwise_sub")                                             \
  X(kMul, "Mul", "elementwise_mul")                                             \
  X(kDiv, "Div", "elementwise_div")                                             \
  X(kPow, "Pow", "elementwise_pow")                                             \
  X(kMax, "Max", "elementwise_max")                                             \
  X(kMin, "Min", "elementwise_min")                                             \
  X(kLess, "Less", "less_than")                                                 \
  X(kWhere, "Where", "where") /* does not broadcast */                          \
  X(kCast, "Cast", "cast")                                                      \
  X(kReshape, "Reshape", "reshape2")       /* dims, where 0 keeps the size */   \
  X(kSlice, "Slice", "slice")              /* axis, begin, end */               \
  X(kTranspose, "Transpose", "transpose2") /* the permutation */                \
  X(kConcat, "Concat", "concat")           /* axis */                           \
  X(kReduceSum, "ReduceSum", "reduce_sum") /* axes, which remain with size 1 */ \
  X(kReduceMax, "ReduceMax", "reduce_max")                                      \
  X(kReduceMin, "ReduceMin", "reduce_min")                                      \
  X(kReduceProduct, "ReduceProd", "reduce_prod")                                \
  X(kMatmul, "MatMul", "matmul_v2")                                             \
  X(kRows, "Gather", "lookup_table_v2") /* a table at ids, in a new axis */     \
  X(kKeys, "GatherND", "gather_nd")     /* i64[n, 1] at places, [..., 1] */     \
  X(kSearch, "", "searchsorted")        /* how many keys are below each id; if 1, or equal to it */

struct ServedOp {
  enum class Kind : uint8_t {
#define LOCKSTEP_ENUMERATOR(enumerator, onnx, paddle) enumerator,
    LOCKSTEP_SERVED_OPS(LOCKSTEP_ENUMERATOR)
#undef LOCKSTEP_ENUMERATOR
  };
  Kind kind = Kind::kCopy;
  std::vector<ServedValue> inputs;
  ServedValue output;
  Dims numbers;
};

struct ServedInput {
  // A multi-valued slot has ids and weights of one shape. Padding is id 0 with weight 0.
  enum class Kind : uint8_t { kDense, kIds, kWeights };
  Kind kind = Kind::kDense;
  // Among the schema's dense or sparse fields.
  int field = 0;
  ServedValue value;
};

struct ServedModel {
  std::vector<ServedInput> inputs;
  // In f32 or i64. They are read as they are written, so no table need fit in memory.
  std::vector<TensorSource> tensors;
  // The last one gives the scores.
  std::vector<ServedOp> ops;

  const ServedValue& scores() const { return ops.back().output; }
};

inline constexpr const char* kOnnxModelFile = "model.onnx";
inline constexpr const char* kOnnxDataFile = "model.onnx.data";
inline constexpr const char* kPaddleProgramFile = "model.pdmodel";
inline constexpr const char* kPaddleParameterFile = "model.pdiparams";

// Each writes its files into a folder that exists, and returns their names.
std::vector<std::string> write_onnx(const ServedModel& model, const std::string& folder);
std::vector<std::string> write_paddle(const ServedModel& model, const std::string& folder);

}  // namespace lockstep
