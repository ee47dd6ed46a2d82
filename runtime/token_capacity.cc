#include "runtime/token_capacity.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "runtime/state_memory.h"

namespace lockstep {
namespace {

struct Lengths {
  Lengths(const Batch& batch, const ListSpec& list, const BatchLayout& layout)
      : rows(static_cast<double>(batch.rows)) {
    const TokenCounter counter(list, batch.data, layout);
    for (int64_t row = 0; row < batch.rows; ++row) {
      const int64_t length = counter.in_row(row);
      total += length;
      squares += static_cast<double>(length * length);
    }
  }

  // A sum of lengths that few batches like this one will pass.
  int64_t with_spare() const {
    constexpr double kDeviations = 4;
    const double mean = static_cast<double>(total) / std::max(rows, 1.0);
    return total +
           std::llround(kDeviations * std::sqrt(std::max(squares - rows * mean * mean, 0.0)));
  }

  double rows;
  int64_t total = 0;
  double squares = 0;
};

bool has_tokens(const ListLayout& list) { return list.spec.kind == ListSpec::Kind::kTokens; }

}  // namespace

bool fits(const Batch& batch, const Plan& plan) {
  return batch.ragged_ids <= plan.ragged_id_capacity &&
         std::ranges::all_of(plan.lists, [&](const ListLayout& list) {
           return !has_tokens(list) ||
                  Lengths(batch, list.spec, plan.batch_layout).total <= list.capacity;
         });
}

void fit_token_capacities(const Batch& batch, const std::vector<ListLayout>& lists,
                          const BatchLayout& layout, const HostGroup& group, StateMemory* kept,
                          ListSizes& sizes) {
  constexpr int64_t kUnit = 64;
  const auto rows = static_cast<double>(layout.row_capacity);
  for (const ListLayout& list : lists) {
    if (!has_tokens(list)) continue;
    std::byte* stored = kept == nullptr ? nullptr : kept->data(token_capacity_state(list.spec));
    int64_t& capacity = sizes.tokens[list.spec.column];
    double a_row = 0;
    if (stored != nullptr) {
      kept->copy(&a_row, stored, sizeof a_row);
      capacity = std::llround(a_row * rows);
    }
    const Lengths lengths(batch, list.spec, layout);
    // Growth is geometric, in case the sequences get longer all through the data.
    if (group.most(lengths.total) > capacity)
      capacity = std::max(group.most(lengths.with_spare()), capacity + capacity / 16);
    capacity = round_up(
        std::clamp<int64_t>(capacity, 1, layout.row_capacity * list.spec.max_length), kUnit);
    a_row = static_cast<double>(capacity) / rows;
    if (stored != nullptr) kept->copy(stored, &a_row, sizeof a_row);
  }
}

}  // namespace lockstep
