#pragma once

#include <functional>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "compiler/pipeline/shared_part.h"
#include "data/feed/batch_packer.h"
#include "runtime/job_setup.h"

namespace lockstep {

// Scores rows as they come, one batch at a time, on one rank that holds the whole model. A step
// costs by its capacity, so there are plans of several sizes.
class Predictor {
 public:
  static constexpr int64_t kMostRows = 2048;

  // Declares the model's states, for the caller to fill. Both arguments must outlive it.
  Predictor(const JobSetup& setup, State& state);

  // The scores of one row.
  int64_t width() const { return width_; }
  // Gets each batch that the rows were packed in, in order, and its scores.
  using Take = std::function<void(const Batch&, const BatchLayout&, std::span<const float>)>;
  // Any number of rows. Throws InputError if the program refuses some row's values.
  void score(BatchPacker::Rows rows, const Take& take) { score(program_, rows, take); }
  // Null unless these rows have so much in common that it pays to compute that once.
  const SplitProgram* split_for(BatchPacker::Rows rows);
  void score(const SplitProgram& split, BatchPacker::Rows rows, const Take& take);

 private:
  struct Runner {
    Buffer batch;
    std::unique_ptr<BatchPacker> packer;
    std::unique_ptr<Executor> executor;
  };

  int64_t usual_ids(int64_t rows) const;
  Runner& runner_for(const Program& program, int64_t rows, int64_t ragged_ids);
  void score(const Program& program, BatchPacker::Rows rows, const Take& take);
  // `take` may be empty.
  void score_batch(const Program& program, BatchPacker::Rows rows, int64_t ids, const Take& take);

  const Program& program_;
  State& state_;
  StepLoopOptions options_;
  RowShape shape_;
  int64_t width_ = 0;
  // Only looked at, for what rows could share.
  Graph graph_;
  // By their shared results in that graph.
  std::map<std::vector<int>, SplitProgram> splits_;
  // By their programs and their capacities: of rows, and of ragged ids.
  std::map<std::tuple<const Program*, int64_t, int64_t>, Runner> runners_;
};

}  // namespace lockstep
