#include "core/tensor_type.h"

#include "tests/support/test.h"

namespace lockstep {
namespace {

TEST_CASE("a tensor type knows its size and strides") {
  const TensorType type{DType::kF32, {256, 3, 8}, Extent::rows()};
  CHECK(type.bytes() == 24576);
  CHECK(contiguous_strides(type.dims) == Dims{24, 8, 1});
  CHECK(to_string(type) == "f32[<=256,3,8]");
}

}  // namespace
}  // namespace lockstep
