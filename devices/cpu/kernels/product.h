#pragma once

#include <cstdint>

#include "devices/cpu/kernels/kernels.h"

namespace lockstep::cpu {

// result[i, j] = sum over k of a(i, k) * b(j, k), plus bias[j] unless that is null.
struct Product {
  Strided a;
  Strided b;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  float* result = nullptr;
  const float* bias = nullptr;
  bool relu = false;
};

// Is faster where an operand is mostly zeros, as ReLU's results and their gradients are. Neither
// that nor the number of threads changes a bit.
void multiply(const Product& product, Processor processor);

}  // namespace lockstep::cpu
