#include "tests/runtime/reference_attention.h"

#include <functional>

namespace lockstep::test::reference {
namespace {

using enum ScalarOp;

// Without a narrower type, a GPU splits each operand in two TF32 values, which keeps 21 bits.
Estimate operand(Estimate x, DType type) {
  x.error += std::abs(x.value) * 0x1p-20;
  return rounded(x, type);
}

Estimate dot(const Estimate* a, const Estimate* b, int64_t count, DType type) {
  Sum sum;
  for (int64_t i = 0; i < count; ++i) sum.add(operand(a[i], type), operand(b[i], type));
  return sum.total();
}

void add_scaled(Sum* sums, Estimate weight, const Estimate* vector, int64_t count, DType type) {
  for (int64_t i = 0; i < count; ++i) sums[i].add(operand(weight, type), operand(vector[i], type));
}

Values totals(const std::vector<Sum>& sums, DType type) {
  Values values;
  for (const Sum& sum : sums) values.push_back(rounded(sum.total(), type));
  return values;
}

// A GPU scales both to base 2 first, and rescales its sums as their largest term changes.
Estimate probability(Estimate score, Estimate log_sum) {
  return apply(kExp, apply(kSub, operand(score, DType::kF32), operand(log_sum, DType::kF32)));
}

Estimate log_sum_of(const Values& scores) {
  Sum sum;
  double largest_error = 0;
  for (const Estimate score : scores) {
    sum.add({std::exp(score.value)});
    largest_error = std::max(largest_error, operand(score, DType::kF32).error);
  }
  const Estimate result = apply(kLog, sum.total());
  return {result.value, result.error + largest_error + 0x1p-20};
}

// How many buckets begin at or below the gap.
int64_t bucket_of(double gap, int each_doubling) {
  int64_t bucket = 0;
  double last_start = 0;
  for (int power = 0; power < 32; ++power) {
    for (int part = 0; part < each_doubling; ++part) {
      const double start =
          std::ceil(std::ldexp(1 + static_cast<double>(part) / each_doubling, power));
      if (start > std::abs(gap)) return bucket;
      bucket += std::exchange(last_start, start) != start ? 1 : 0;
    }
  }
  return bucket;
}

// One query of one head, and the keys that it sees.
struct Query {
  const Estimate* vector(int64_t of_token, int third) const {
    return &of.projections[place(of_token, third, 3)];
  }
  int64_t place(int64_t of_token, int third, int thirds) const {
    return ((of_token * thirds + third) * of.rule.heads + head) * of.head_width;
  }

  std::vector<int64_t> buckets(int64_t key) const {
    std::vector<int64_t> all;
    if (of.rule.position_buckets > 0) all.push_back(bucket_of(static_cast<double>(token - key), 4));
    if (of.rule.time_buckets > 0)
      all.push_back(of.rule.position_buckets +
                    bucket_of(of.times[token].value - of.times[key].value, 2));
    return all;
  }

  Estimate score(int64_t key) const {
    Estimate result =
        apply(kMul, dot(vector(token, 0), vector(key, 1), of.head_width, of.rounds_to),
              rounded({of.rule.scale}, DType::kF32));
    for (const int64_t bucket : buckets(key)) result = apply(kAdd, result, of.bias[bucket]);
    return result;
  }

  // In 16 bits, a GPU takes it from an approximate tanh.
  Estimate gate(Estimate of_score) const {
    Estimate result = operand(apply(kSigmoid, of_score), DType::kF32);
    if (of.rounds_to == DType::kBF16) result.error += 0x1p-11;
    return result;
  }

  Estimate shared(Estimate x) const {
    return apply(kMul, x, rounded({1.0 / static_cast<double>(of.max_length)}, DType::kF32));
  }

  Estimate weight(Estimate of_score, Estimate log_sum) const {
    return of.rule.silu ? shared(apply(kMul, of_score, gate(of_score)))
                        : probability(of_score, log_sum);
  }

  const AttentionCase& of;
  int64_t token;
  int64_t head;
  int64_t first_key;
  int64_t end_key;
};

void for_each_query(const AttentionCase& of, const std::function<void(const Query&)>& visit) {
  for (size_t row = 0; row + 1 < of.starts.size(); ++row) {
    for (int64_t token = of.starts[row]; token < of.starts[row + 1]; ++token) {
      for (int64_t head = 0; head < of.rule.heads; ++head) {
        visit({of, token, head, of.starts[row], of.rule.causal ? token + 1 : of.starts[row + 1]});
      }
    }
  }
}

Estimate logit_of(const SoftmaxCase& of, size_t query, size_t key) {
  return apply(kAdd,
               dot(&of.queries[query * of.width], &of.keys[key * of.width], of.width, of.rounds_to),
               of.key_bias[key]);
}

}  // namespace

std::pair<Values, Values> AttentionCase::forward() const {
  std::vector<Sum> sums(projections.size() / 3);
  Values log_sums;
  for_each_query(*this, [&](const Query& query) {
    Values scores;
    for (int64_t key = query.first_key; key < query.end_key; ++key)
      scores.push_back(query.score(key));
    log_sums.push_back(log_sum_of(scores));
    for (int64_t key = query.first_key; key < query.end_key; ++key) {
      add_scaled(&sums[query.place(query.token, 0, 1)],
                 query.weight(scores[key - query.first_key], log_sums.back()), query.vector(key, 2),
                 head_width, rounds_to);
    }
  });
  return {totals(sums, rounds_to), log_sums};
}

std::pair<Values, Values> AttentionCase::backward(const Values& gradient, const Values& result,
                                                  const Values& log_sums) const {
  std::vector<Sum> sums(projections.size());
  std::vector<Sum> of_bias(bias.size());
  for_each_query(*this, [&](const Query& query) {
    const int64_t own = query.place(query.token, 0, 1);
    const Estimate correction = dot(&gradient[own], &result[own], head_width, rounds_to);
    for (int64_t key = query.first_key; key < query.end_key; ++key) {
      const Estimate score = query.score(key);
      const Estimate weight = query.weight(score, log_sums[own / head_width]);
      const Estimate of_weight = dot(&gradient[own], query.vector(key, 2), head_width, rounds_to);
      const Estimate gate = query.gate(score);
      const Estimate slope =
          apply(kMul, gate, apply(kAdd, {1}, apply(kMul, score, apply(kSub, {1}, gate))));
      const Estimate change = rule.silu ? query.shared(apply(kMul, of_weight, slope))
                                        : apply(kMul, weight, apply(kSub, of_weight, correction));
      for (const int64_t bucket : query.buckets(key)) of_bias[bucket].add(change);
      const Estimate scaled = apply(kMul, change, rounded({rule.scale}, DType::kF32));
      add_scaled(&sums[query.place(query.token, 0, 3)], scaled, query.vector(key, 1), head_width,
                 rounds_to);
      add_scaled(&sums[query.place(key, 1, 3)], scaled, query.vector(query.token, 0), head_width,
                 rounds_to);
      add_scaled(&sums[query.place(key, 2, 3)], weight, &gradient[own], head_width, rounds_to);
    }
  });
  return {totals(sums, rounds_to), totals(of_bias, DType::kF32)};
}

std::pair<Values, Values> SoftmaxCase::forward(const Values& positive) const {
  std::vector<Sum> sums(queries.size());
  Values log_sums;
  for (size_t query = 0; query < positive.size(); ++query) {
    std::vector<size_t> counted;
    Values logits{positive[query]};
    for (size_t key = 0; key < key_ids.size(); ++key) {
      if (key_ids[key].value == query_ids[query].value) continue;
      counted.push_back(key);
      logits.push_back(logit_of(*this, query, key));
    }
    log_sums.push_back(log_sum_of(logits));
    for (size_t i = 0; i < counted.size(); ++i) {
      add_scaled(&sums[query * width], probability(logits[i + 1], log_sums.back()),
                 &keys[counted[i] * width], width, rounds_to);
    }
  }
  return {totals(sums, DType::kF32), log_sums};
}

Values SoftmaxCase::backward(const Values& log_sums, const Values& gradient) const {
  std::vector<Sum> sums(keys.size());
  for (size_t query = 0; query < log_sums.size(); ++query) {
    for (size_t key = 0; key < key_ids.size(); ++key) {
      if (key_ids[key].value == query_ids[query].value) continue;
      const Estimate weight =
          apply(kMul, gradient[query], probability(logit_of(*this, query, key), log_sums[query]));
      add_scaled(&sums[key * width], weight, &queries[query * width], width, rounds_to);
    }
  }
  return totals(sums, DType::kF32);
}

}  // namespace lockstep::test::reference
