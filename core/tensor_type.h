#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/arithmetic.h"

namespace lockstep {

enum class DType : uint8_t { kF32, kF64, kBF16, kF16, kI64, kU32, kU8 };

int64_t size_of(DType dtype);
std::string_view name_of(DType dtype);

using Dims = std::vector<int64_t>;

int64_t element_count(const Dims& dims);
// Row-major strides, in elements.
Dims contiguous_strides(const Dims& dims);

// What axis 0 of a tensor counts. Unless that is static, dims[0] is a capacity, the batch says how
// many are live, and each rank has its own.
class Extent {
 public:
  constexpr Extent() = default;
  static constexpr Extent rows() { return Extent(kRows); }
  // The elements of Graph::lists()[index].
  static constexpr Extent of_list(int index) { return Extent(index); }

  constexpr bool is_static() const { return code_ == kStatic; }
  constexpr bool is_rows() const { return code_ == kRows; }
  constexpr bool is_list() const { return code_ >= 0; }
  constexpr int list() const { return code_; }

  auto operator<=>(const Extent&) const = default;

 private:
  static constexpr int kStatic = -2;
  static constexpr int kRows = -1;

  explicit constexpr Extent(int code) : code_(code) {}

  int code_ = kStatic;
};

struct TensorType {
  DType dtype = DType::kF32;
  Dims dims;
  Extent extent;

  bool batched() const { return !extent.is_static(); }
  int64_t elements() const { return element_count(dims); }
  int64_t bytes() const { return elements() * size_of(dtype); }
  int rank() const { return static_cast<int>(dims.size()); }
  bool operator==(const TensorType&) const = default;
};

// For example "f32[<=256,8]".
std::string to_string(const TensorType& type);

// A row-major tensor in host memory.
struct HostTensor {
  TensorType type;
  std::vector<std::byte> data;
};

}  // namespace lockstep
