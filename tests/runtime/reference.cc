#include "tests/runtime/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "devices/math/scalar.h"
#include "tests/runtime/reference_attention.h"

namespace lockstep::test {
// Named, so that a unity build does not show the primitives' names to other files.
namespace reference {

using namespace primitive;
using Place = test::Index;

// Calls visit(coordinates, place) for each element, in row-major order.
template <typename Visit>
void for_each_element(const Dims& dims, const Visit& visit) {
  Place index(dims.size());
  for (int64_t place = 0; place < element_count(dims); ++place) {
    visit(index, place);
    for (size_t axis = dims.size(); axis-- > 0 && ++index[axis] == dims[axis];) index[axis] = 0;
  }
}

// An axis of size 1 ignores its coordinate.
int64_t place_in(const Dims& dims, const Place& index) {
  int64_t place = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    place = place * dims[axis] + (dims[axis] == 1 ? 0 : index[axis]);
  }
  return place;
}

class Reference {
 public:
  Reference(const Graph& graph, const Rows& rows, const std::map<std::string, Array>& states,
            Precision precision, bool shards_tables)
      : graph_(graph), rows_(rows), values_(graph.size()) {
    if (precision != Precision::kFp32)
      fused_type_ = precision == Precision::kTf32 ? DType::kF16 : DType::kBF16;
    if (precision == Precision::kBf16)
      product_type_ = looked_up_type_ = row_gradient_type_ = DType::kBF16;
    // TF32 has FP16's digits.
    if (precision == Precision::kFp16 || precision == Precision::kTf32) product_type_ = DType::kF16;
    if (shards_tables && (precision == Precision::kBf16 || precision == Precision::kFp16)) {
      sent_row_type_ = product_type_;
      row_gradient_type_ = DType::kBF16;
    }
    for (const auto& [name, array] : states) {
      for (double value : array.values) old_states_[name].push_back({value});
    }
    results_ = old_states_;
  }

  Estimates run() && {
    const std::vector<bool> live = graph_.live_nodes();
    for (int id = 0; id < graph_.size(); ++id) {
      node_ = &graph_[id];
      if (!live[id]) continue;
      values_[id] = std::visit([this](const auto& op) { return compute(op); }, node_->op);
    }
    return std::move(results_);
  }

 private:
  Dims live_dims(const TensorType& type) const {
    Dims dims = type.dims;
    if (type.batched()) dims[0] = count_of(type.extent);
    return dims;
  }
  const ListSpec& list_of(Extent extent) const { return graph_.lists()[extent.list()]; }

  // Each row's first token, and then their number.
  const std::vector<int64_t>& starts_of(Extent tokens) const {
    std::vector<int64_t>& starts = starts_[tokens];
    const ListSpec& list = list_of(tokens);
    for (int64_t row = std::ssize(starts) - 1; row < rows_.count; ++row) {
      int first = 0;
      const bool has_ids = row >= 0 && list.kind == ListSpec::Kind::kTokens;
      const int64_t ids =
          has_ids ? std::ssize(words_of(row, list.column, true, first)) : list.max_length;
      starts.push_back(
          row < 0 ? 0 : starts.back() + std::clamp<int64_t>(ids - list.held, 0, list.max_length));
    }
    return starts;
  }

  int64_t count_of(Extent extent) const {
    if (extent.is_rows()) return rows_.count;
    return list_of(extent).kind == ListSpec::Kind::kDrawn ? std::ssize(rows_.drawn)
                                                          : starts_of(extent).back();
  }

  struct Token {
    int64_t row;
    int64_t position;
    int64_t length;
  };
  Token token_at(Extent tokens, int64_t token) const {
    const std::vector<int64_t>& starts = starts_of(tokens);
    const int64_t row = std::ranges::upper_bound(starts, token) - starts.begin() - 1;
    return {row, token - starts[row], starts[row + 1] - starts[row]};
  }

  Dims dims() const { return live_dims(node_->type); }
  Dims dims(size_t i) const { return live_dims(graph_[node_->inputs[i]].type); }
  const Values& input(size_t i) const { return values_[node_->inputs.at(i)]; }
  const std::string& state_name(size_t i) const {
    return graph_.states()[graph_[node_->inputs[i]].as<primitive::State>()->index].name;
  }

  template <typename Element>
  Values each(const Element& element) const {
    Values result;
    for_each_element(dims(), [&](const Place& index, int64_t place) {
      result.push_back(element(index, place));
    });
    return result;
  }

  const std::vector<uint32_t>& words_of(int64_t row, int column, bool ragged, int& first) const {
    const BatchSchema& schema = graph_.schema();
    for (int field = static_cast<int>(schema.sparse.size()); field-- > 0;) {
      first = column - schema.sparse_column(field);
      if (schema.sparse[field].ragged == ragged && first >= 0) return rows_.ids[field][row];
    }
    throw_bug("no field has that column");
  }

  // Calls visit(id, weight).
  template <typename Visit>
  void for_each_id(int64_t row, const BagSource& bag, const Visit& visit) const {
    int at = 0;
    if (bag.extent.is_list()) {
      if (!bag.ragged) return visit(rows_.drawn[row], Estimate{1});
      const Token token = token_at(bag.extent, row);
      const std::vector<uint32_t>& ids = words_of(token.row, bag.column, true, at);
      return visit(
          ids[ids.size() - list_of(bag.extent).held - token.length + token.position + bag.shift],
          Estimate{1});
    }
    const std::vector<uint32_t>& words = words_of(row, bag.column, bag.ragged, at);
    for (const int64_t end = bag.ragged ? std::ssize(words) : at + 1; at < end; at += bag.words) {
      visit(words[at], Estimate{bag.weighted ? std::bit_cast<float>(words[at + 1]) : 1.0});
    }
  }

  // For each table row that the bags train, the sum of its gradients.
  std::map<int64_t, std::vector<Sum>> row_gradients(const std::vector<BagSource>& bags,
                                                    int64_t width) const {
    std::map<int64_t, std::vector<Sum>> sums;
    int64_t place = 0;
    const auto add = [&](int64_t element, const BagSource& bag) {
      for_each_id(element, bag, [&](int64_t id, Estimate weight) {
        if (id == bag.padding_id && !bag.trains_padding) return;
        std::vector<Sum>& row = sums.try_emplace(bag.first_row + id, width).first->second;
        for (int64_t j = 0; j < width; ++j)
          row[j].add(rounded(input(0)[place * width + j], row_gradient_type_), weight);
      });
      ++place;
    };
    for (int64_t row = 0; row < rows_.count; ++row) {
      for (const BagSource& bag : bags) {
        if (bag.extent.is_rows()) add(row, bag);
      }
    }
    for (const BagSource& bag : bags) {
      for (int64_t i = 0; bag.extent.is_list() && i < count_of(bag.extent); ++i) add(i, bag);
    }
    return sums;
  }

  static Values call(const Expr& rule, const Values& arguments) {
    Values terms;
    for (const Expr::Term& term : rule.terms) {
      const auto operand = [&](int i) {
        return term.from[i] < 0 ? Estimate{} : terms[term.from[i]];
      };
      if (term.kind == Expr::Term::Kind::kArgument) {
        terms.push_back(arguments.at(term.from[0]));
      } else if (term.kind == Expr::Term::Kind::kConstant) {
        terms.push_back(rounded({term.constant}, DType::kF32));
      } else {
        terms.push_back(apply(term.op, operand(0), operand(1), operand(2)));
      }
    }
    Values results;
    for (int result : rule.results) results.push_back(terms[result]);
    return results;
  }

  // Of the last two axes.
  Values product(bool transpose_a, bool transpose_b) const {
    const Dims a = dims(0);
    const Dims b = dims(1);
    const size_t rows = a.size() - 2;
    const size_t columns = rows + 1;
    Place in_a;
    Place in_b;
    return each([&](const Place& index, int64_t) {
      Sum sum;
      in_a = in_b = index;
      in_a[transpose_a ? columns : rows] = index[rows];
      in_b[transpose_b ? rows : columns] = index[columns];
      for (int64_t k = 0; k < a[transpose_a ? rows : columns]; ++k) {
        in_a[transpose_a ? rows : columns] = in_b[transpose_b ? columns : rows] = k;
        sum.add(rounded(input(0)[place_in(a, in_a)], product_type_),
                rounded(input(1)[place_in(b, in_b)], product_type_));
      }
      return rounded(sum.total(), product_type_);
    });
  }

  Values compute(const Input& op) const {
    if (op.section == Input::Section::kVotes)
      return {{static_cast<double>(rows_.count)}, {}, {}, {}, {}};
    Values matrix;
    for (int64_t row = 0; row < rows_.count; ++row) {
      for (const Array& field : rows_.dense) {
        for (int64_t j = 0; j < field.dims[1]; ++j) matrix.push_back({field(row, j)});
      }
    }
    return matrix;
  }

  Values compute(const primitive::State& op) const {
    const std::string& name = graph_.states()[op.index].name;
    return name == kStepState ? Values(1) : old_states_.at(name);
  }

  Values compute(const Constant& op) const {
    return Values(element_count(dims()), rounded({op.value}, DType::kF32));
  }

  Values compute(const Iota&) const {
    return each([](const Place&, int64_t place) { return Estimate{static_cast<double>(place)}; });
  }

  Values compute(const Random& op) const {
    return each([&, width = node_->type.elements() /
                            std::max<int64_t>(node_->type.rank() > 0 ? node_->type.dims[0] : 1, 1)](
                    const Place&, int64_t at) {
      if (node_->inputs.size() > 1)
        at = static_cast<int64_t>(input(1)[at / width].value) * width + at % width;
      return Estimate{math::uniform(op.salt, 0, at)};
    });
  }

  Values compute(const BagSize& op) const {
    return each([&](const Place&, int64_t row) {
      int first = 0;
      return Estimate{static_cast<double>(words_of(row, op.column, true, first).size())};
    });
  }

  Values compute(const OneOf<Reshape, Regroup> auto&) const { return input(0); }
  Values compute(const CustomGradient&) const { return input(0); }
  Values compute(const Communicate& op) const {
    expect(!op.ordered, "the reference has one rank");
    return input(0);
  }
  Values compute(const SecondResult&) const {
    return second_results_.at(&graph_[node_->inputs[0]]);
  }
  // Only the live rows.
  Values compute(const Stack&) const {
    Values all;
    for (size_t i = 0; i < node_->inputs.size(); ++i)
      all.insert(all.end(), input(i).begin(), input(i).end());
    return all;
  }
  // -1 stands for kNone.
  int64_t index_at(const primitive::Index& op, int64_t element) const {
    int64_t id = 0;
    if (op.what == IndexOf::kFingerprint) {
      for_each_id(element, op.bag, [&](int64_t own, Estimate) { id = own; });
      return id;
    }
    if (op.what == IndexOf::kLaterRow)
      return ((element + op.bag.shift) % rows_.count + rows_.count) % rows_.count;
    if (op.what == IndexOf::kLastToken) {
      const std::vector<int64_t>& starts = starts_of(op.bag.extent);
      return starts[element] == starts[element + 1] ? -1 : starts[element + 1] - 1;
    }
    const auto [row, position, length] = token_at(op.bag.extent, element);
    if (op.what == IndexOf::kPosition) return position;
    if (op.what == IndexOf::kPlace) return row * list_of(op.bag.extent).max_length + position;
    return op.what == IndexOf::kRow || position + 1 == length ? row : -1;
  }
  Values compute(const primitive::Index& op) const {
    return each(
        [&](const Place&, int64_t at) { return Estimate{static_cast<double>(index_at(op, at))}; });
  }
  Values compute(const Gather&) const {
    return each([&, width = dims()[1]](const Place& at, int64_t) {
      const auto row = static_cast<int64_t>(input(1)[at[0]].value);
      return row < 0 ? Estimate{} : input(0)[row * width + at[1]];
    });
  }
  Values compute(const SegmentReduce& op) const {
    const Extent tokens = graph_[node_->inputs[0]].type.extent;
    const int64_t width = dims()[1];
    std::vector<Sum> sums(element_count(dims()));
    Values result(sums.size());
    for_each_element(dims(0), [&](const Place& from, int64_t place) {
      const Token token = token_at(tokens, from[0]);
      const int64_t at = (op.by_position ? token.position : token.row) * width + from[1];
      sums[at].add(input(0)[place]);
      result[at] = token.position == 0
                       ? input(0)[place]
                       : apply(combiner_of(op.reduction), result[at], input(0)[place]);
    });
    if (op.reduction == Reduction::kSum) std::ranges::transform(sums, result.begin(), &Sum::total);
    return result;
  }
  Values with_second(std::pair<Values, Values> both) {
    second_results_[node_] = std::move(both.second);
    return std::move(both.first);
  }
  AttentionCase attention_case(const AttentionRule& rule, size_t first) const {
    const Extent tokens = node_->type.extent;
    return {rule,
            starts_of(tokens),
            list_of(tokens).max_length,
            dims(first)[1] / 3 / rule.heads,
            fused_type_,
            input(first),
            rule.buckets() > 0 ? input(first + 1) : Values(),
            rule.time_buckets > 0 ? input(first + 2) : Values()};
  }
  Values compute(const Attention& op) {
    return with_second(attention_case(op.rule, op.kProjections).forward());
  }
  Values compute(const AttentionGradient& op) {
    return with_second(attention_case(op.rule, op.kProjections)
                           .backward(input(op.kGradient), input(op.kResult), input(op.kLogSums)));
  }
  SoftmaxCase softmax_case() const {
    return {dims(0)[1], fused_type_, input(0), input(1), input(2), input(3), input(4)};
  }
  Values compute(const CandidateSoftmax& op) {
    return with_second(softmax_case().forward(input(op.kPositive)));
  }
  Values compute(const CandidateGradient& op) const {
    return softmax_case().backward(input(op.kLogSums), input(op.kGradient));
  }
  static Values compute(const OneOf<ListEntries, TableCall> auto&) {
    throw_bug("only passes make these");
  }

  Values compute(const Slice& op) const {
    return each([&, from = dims(0)](Place index, int64_t) {
      index[op.axis] += op.begin;
      return input(0)[place_in(from, index)];
    });
  }

  Values compute(const Transpose& op) const {
    return each([&, from = dims(0)](const Place& index, int64_t) {
      Place old(index.size());
      for (size_t axis = 0; axis < index.size(); ++axis) old[op.permutation[axis]] = index[axis];
      return input(0)[place_in(from, old)];
    });
  }

  Values compute(const Broadcast&) const {
    return each(
        [&, from = dims(0)](const Place& at, int64_t) { return input(0)[place_in(from, at)]; });
  }

  Values compute(const Concat& op) const {
    return each([&](Place index, int64_t) {
      size_t i = 0;
      while (index[op.axis] >= dims(i)[op.axis]) index[op.axis] -= dims(i++)[op.axis];
      return input(i)[place_in(dims(i), index)];
    });
  }

  Values compute(const Map& op) const {
    return each([&](const Place&, int64_t at) {
      const auto operand = [&](size_t i) {
        return i < node_->inputs.size() ? input(i)[at] : Estimate{};
      };
      if (op.op == ScalarOp::kCopy) return rounded(operand(0), node_->type.dtype);
      if (op.op != ScalarOp::kAdd) return apply(op.op, operand(0), operand(1), operand(2));
      // It may add a bias, which moves into its product: that rounds both the bias and the sum.
      return rounded(apply(op.op, operand(0), rounded(operand(1), product_type_)), product_type_);
    });
  }

  Values compute(const Reduce& op) const {
    const Dims to = dims();
    std::vector<Sum> sums(element_count(to));
    Values result(sums.size());
    std::vector<bool> begun(sums.size());
    for_each_element(dims(0), [&](const Place& index, int64_t from) {
      const int64_t at = place_in(to, index);
      if (op.reduction == Reduction::kSum) return sums[at].add(input(0)[from]);
      const ScalarOp combine = combiner_of(op.reduction);
      result[at] = begun[at] ? apply(combine, result[at], input(0)[from]) : input(0)[from];
      begun[at] = true;
    });
    if (op.reduction == Reduction::kSum) std::ranges::transform(sums, result.begin(), &Sum::total);
    return result;
  }

  Values compute(const Matmul& op) const { return product(op.transpose_a, op.transpose_b); }
  Values compute(const SliceMatmul& op) const { return product(op.transpose_a, op.transpose_b); }

  Values compute(const Lookup& op) const {
    const int64_t width = dims(0)[1];
    return each([&](const Place& index, int64_t) {
      const BagSource& bag = op.bags[index[1] / width];
      Sum sum;
      for_each_id(index[0], bag, [&](int64_t id, Estimate weight) {
        if (id == bag.padding_id) return;
        sum.add(rounded(input(0)[(bag.first_row + id) * width + index[1] % width], sent_row_type_),
                weight);
      });
      return rounded(sum.total(), looked_up_type_);
    });
  }

  Values compute(const ScatterRows& op) const {
    const auto sums = row_gradients(op.rows.bags, dims()[1]);
    return each([&](const Place& index, int64_t) {
      return sums.contains(index[0]) ? sums.at(index[0])[index[1]].total() : Estimate{};
    });
  }

  Values compute(const UpdateRows& op) {
    const int64_t width = dims(1)[1];
    for (const auto& [row, sums] : row_gradients(op.rows.bags, width)) {
      Sum squares;
      for (const Sum& sum : sums) squares.add(sum.total(), sum.total());
      for (int64_t j = 0; j < width; ++j) {
        const auto place = [&](int i) { return place_in(dims(i), {row, j}); };
        Values arguments{sums[j].total()};
        for (int i = 1; i < std::ssize(node_->inputs); ++i) arguments.push_back(input(i)[place(i)]);
        arguments.push_back(apply(ScalarOp::kDiv, squares.total(), {static_cast<double>(width)}));
        const Values next = call(op.rule, arguments);
        for (int i = 1; i <= op.states; ++i) results_[state_name(i)][place(i)] = next[i - 1];
      }
    }
    return {};
  }

  Values compute(const Assign&) { return results_[state_name(0)] = input(1); }
  Values compute(const Output& op) { return results_[op.name] = input(0); }

  const Graph& graph_;
  const Rows& rows_;
  // What products round to. f64 stands for no rounding beyond that of their sums.
  DType product_type_ = DType::kF64;
  DType looked_up_type_ = DType::kF64;
  DType sent_row_type_ = DType::kF64;
  DType row_gradient_type_ = DType::kF64;
  // The same for attention and the softmax over candidates.
  DType fused_type_ = DType::kF64;
  mutable std::map<Extent, std::vector<int64_t>> starts_;
  std::map<const Node*, Values> second_results_;
  Estimates old_states_;
  Estimates results_;
  std::vector<Values> values_;
  const Node* node_ = nullptr;
};

}  // namespace reference

Estimates evaluate(const Graph& graph, const Rows& rows, const std::map<std::string, Array>& states,
                   Precision precision, bool shards_tables) {
  return reference::Reference(graph, rows, states, precision, shards_tables).run();
}

}  // namespace lockstep::test
