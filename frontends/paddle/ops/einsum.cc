// einsum, as transpositions around one matmul.
#include "frontends/paddle/ops/einsum.h"

#include <algorithm>

#include "base/error.h"
#include "frontends/paddle/ops/limits.h"

namespace lockstep::ops {
namespace {

// An array with a letter for each axis.
struct Term {
  RowArray x;
  std::string labels;
};

bool has(const std::string& labels, char label) { return labels.find(label) != labels.npos; }

// Digits stand for the axes of an ellipsis, counted from its end.
std::string spelled_out(std::string labels, int rank) {
  if (const size_t dots = labels.find("..."); dots != labels.npos) {
    labels.erase(dots, 3);
    for (char digit = '0'; std::ssize(labels) < rank; ++digit) labels.insert(dots, 1, digit);
  }
  const auto is_repeated = [&](char label) { return std::ranges::count(labels, label) > 1; };
  if (std::ssize(labels) != rank || std::ranges::any_of(labels, is_repeated))
    throw InputError("{} must name each of {} axes once", quote(labels), rank);
  return labels;
}

// With the axes of `wanted`: those that it lacks get size 1, and its others are summed.
RowArray arranged(const Term& term, const std::string& wanted) {
  std::vector<int> order;
  Dims dims;
  for (const char label : wanted) {
    const auto axis = static_cast<int>(term.labels.find(label));
    if (axis >= 0) order.push_back(axis);
    dims.push_back(axis >= 0 ? term.x.dim(axis) : 1);
  }
  std::vector<int> summed;
  for (int axis = 0; axis < term.x.rank(); ++axis) {
    if (!has(wanted, term.labels[axis])) summed.push_back(axis);
  }
  order.insert(order.end(), summed.begin(), summed.end());
  const RowArray x = summed.empty() ? term.x : reduce(Reduction::kSum, term.x, summed);
  return x.transposed(order).reshaped(dims);
}

// Merges the last `first` + `second` axes into two.
RowArray as_matrices(const RowArray& x, size_t first, size_t second) {
  Dims dims = x.dims();
  const auto middle = dims.end() - static_cast<int>(second);
  const auto start = middle - static_cast<int>(first);
  const Dims last{element_count({start, middle}), element_count({middle, dims.end()})};
  dims.erase(start, dims.end());
  dims.insert(dims.end(), last.begin(), last.end());
  return x.reshaped(dims);
}

// `rows` labels the batch's rows, which stay an axis of their own.
Term product(const Term& a, const Term& b, const std::string& result, char rows) {
  std::string shared;
  std::string left;
  std::string right;
  std::string inner;
  for (const char label : result) {
    const bool in_both = has(a.labels, label) && has(b.labels, label);
    (in_both || label == rows ? shared : has(a.labels, label) ? left : right) += label;
  }
  for (const char label : a.labels) {
    if (has(b.labels, label) && !has(result, label)) inner += label;
  }
  const RowArray x = arranged(a, shared + left + inner);
  const RowArray y = arranged(b, shared + inner + right);
  const RowArray z =
      matmul(as_matrices(x, left.size(), inner.size()), as_matrices(y, inner.size(), right.size()));
  Dims dims(z.dims().begin(), z.dims().end() - 2);
  for (const char label : left) dims.push_back(a.x.dims()[a.labels.find(label)]);
  for (const char label : right) dims.push_back(b.x.dims()[b.labels.find(label)]);
  return {z.reshaped(dims), shared + left + right};
}

std::string result_labels(std::string named, const std::vector<Term>& terms) {
  std::string all;
  for (const Term& term : terms) all += term.labels;
  int spelled = 0;
  while (has(all, static_cast<char>('0' + spelled))) ++spelled;
  const auto letters = static_cast<int>(named.size());
  named = spelled_out(named, has(named, '.') ? letters - 3 + spelled : letters);
  if (!std::ranges::all_of(named, [&](char label) { return has(all, label); }))
    throw InputError("the result has an axis that no operand has");
  return named;
}

}  // namespace

void lower_einsum(Op& op) {
  const std::string equation = op.text("equation");
  const std::vector<Value> operands = op.values("Operands");
  const size_t arrow = equation.find("->");
  if (arrow == equation.npos || equation.size() > size_t{8} * kMaxRank || operands.size() > 2 ||
      is_integer(op.result_type())) {
    throw InputError("it must have one or two operands of floats, and an equation with ->");
  }
  const size_t comma = std::min(equation.find(','), arrow);
  std::vector<Term> terms;
  char rows = 0;
  for (const Value& operand : operands) {
    const std::string labels =
        terms.empty() ? equation.substr(0, comma) : equation.substr(comma + 1, arrow - comma - 1);
    terms.push_back({op.array(operand), spelled_out(labels, operand.type.rank())});
    if (!operand.type.batched()) continue;
    const char own = terms.back().labels[operand.rows_axis];
    if (rows != 0 && (own != rows || operand.type.extent != operands[0].type.extent))
      throw InputError("it multiplies different rows of the batch with each other");
    rows = own;
  }
  for (const Term& term : terms) {
    if (!term.x.batched() && has(term.labels, rows) && term.x.dims()[term.labels.find(rows)] > 1)
      throw InputError("only one operand follows the batch along {}", quote(std::string(1, rows)));
  }
  std::string result = result_labels(equation.substr(arrow + 2), terms);
  const bool sums_rows = rows != 0 && !has(result, rows);
  if (sums_rows) result.insert(0, 1, rows);
  const Term whole = terms.size() == 1 ? terms[0] : product(terms[0], terms[1], result, rows);
  const Value y = value_of(arranged(whole, result), static_cast<int>(result.find(rows)));
  op.set("Out", sums_rows ? value_of(sum(*y.as<Tensor>(), {0}) * op.row_sum_scale()) : y);
}

}  // namespace lockstep::ops
