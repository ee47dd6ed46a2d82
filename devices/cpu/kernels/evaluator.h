#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "core/expr.h"
#include "core/tensor_type.h"
#include "devices/cpu/kernels/vector_ops.h"

namespace lockstep::cpu {

// Runs an Expr over arrays that fit the first-level cache, one operation at a time.
template <typename T>
class Evaluator {
 public:
  Evaluator(const Expr& expr, int arguments, int64_t capacity)
      : expr_(expr), stride_(round_up(capacity, kLineBytes / sizeof(T))) {
    // Arguments come first. Any other array is reused once its last reader has run.
    std::vector<int> last_reader(expr.terms.size(), -1);
    for (int term = 0; term < std::ssize(expr.terms); ++term) {
      for (int operand : operands(term)) last_reader[operand] = term;
    }
    for (int result : expr.results) last_reader[result] = -1;
    std::vector<int> free_arrays;
    int arrays = arguments;
    for (int term = 0; term < std::ssize(expr.terms); ++term) {
      const Kind kind = expr.terms[term].kind;
      if (kind == Kind::kApply && !free_arrays.empty()) {
        array_of_.push_back(free_arrays.back());
        free_arrays.pop_back();
      } else {
        array_of_.push_back(kind == Kind::kArgument ? expr.terms[term].from[0] : arrays++);
      }
      for (int operand : operands(term)) {
        if (last_reader[operand] != term || expr.terms[operand].kind != Kind::kApply) continue;
        free_arrays.push_back(array_of_[operand]);
        last_reader[operand] = -1;
      }
    }
    allocate(arrays);
  }

  // Holds `capacity` values, which `run` leaves as they are.
  T* argument(size_t number) { return first_ + number * stride_; }
  const T* result(size_t number) { return array(expr_.results[number]); }

  void run(int64_t count) {
    for (int term = 0; term < std::ssize(expr_.terms); ++term) {
      const auto& [kind, op, from, constant] = expr_.terms[term];
      if (kind != Kind::kApply) continue;
      apply(op, array(term), array(from[0]), array(from[1]), array(from[2]), count);
    }
  }

 private:
  using Kind = Expr::Term::Kind;
  static constexpr size_t kLineBytes = 64;

  std::vector<int> operands(int term) const {
    const Expr::Term& of = expr_.terms[term];
    if (of.kind != Kind::kApply) return {};
    return {of.from.begin(), of.from.begin() + operand_count(of.op)};
  }

  T* array(int term) { return term < 0 ? nullptr : first_ + array_of_[term] * stride_; }

  void allocate(int arrays) {
    memory_.resize(arrays * stride_ + kLineBytes);
    void* start = memory_.data();
    size_t room = memory_.size() * sizeof(T);
    first_ = static_cast<T*>(std::align(kLineBytes, sizeof(T), start, room));
    for (int term = 0; term < std::ssize(expr_.terms); ++term) {
      if (expr_.terms[term].kind != Kind::kConstant) continue;
      std::fill_n(array(term), stride_, static_cast<T>(expr_.terms[term].constant));
    }
  }

  const Expr& expr_;
  int64_t stride_;
  std::vector<int> array_of_;
  std::vector<T> memory_;
  T* first_ = nullptr;
};

}  // namespace lockstep::cpu
