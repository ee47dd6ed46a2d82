#include "core/tensor_type.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

namespace lockstep {
namespace {

struct DTypeInfo {
  std::string_view name;
  int64_t size;
};
constexpr std::array<DTypeInfo, 7> kDTypes{
    {{"f32", 4}, {"f64", 8}, {"bf16", 2}, {"f16", 2}, {"i64", 8}, {"u32", 4}, {"u8", 1}}};

}  // namespace

int64_t size_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).size; }
std::string_view name_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).name; }

int64_t element_count(const Dims& dims) {
  int64_t count = 1;
  for (int64_t dim : dims) count *= dim;
  return count;
}

Dims contiguous_strides(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t axis = dims.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}[{}{}]", name_of(type.dtype), type.batched() ? "<=" : "",
                     fmt::join(type.dims, ","));
}

}  // namespace lockstep
