// Scores the files in a job's `data.eval`.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/feed/row_sample.h"
#include "runtime/catalogue_ranker.h"
#include "runtime/job_setup.h"
#include "worker/metrics/statistics.h"
#include "worker/observers/observer.h"

namespace lockstep {

// What is evaluated during training.
std::vector<std::string> validation_files(const Job& job);

struct EvaluationRequest {
  // Default: the job's, which must then have rows.
  std::vector<std::string> files;
  // In their place: the rows that the job trains on, whose rejected rows are already listed.
  bool training_rows = false;
  // Where this rank saves rejected rows.
  std::string rejected_path;
  // Called after each step.
  std::function<void(const CommittedStep&)> observe;
  // Asked before each step. If any rank says yes, all throw Stopped.
  std::function<bool()> wants_stop;
};

class Scorer {
 public:
  // `mode` is kEvaluate or kPredict. Declares the model's states, for the caller to fill.
  // With a `top`, the scores are the rows' vectors, for recommend().
  Scorer(const JobSetup& setup, Mode mode, State& state, int64_t top = 0);

  // Before predict(): the files are catalogues, whatever the format of the job's rows.
  void read_catalogues();

  // They see each step of the next evaluate() or predict(), and are then finished.
  void watch(Observers observers) { observers_ = std::move(observers); }
  // From now on, batches have the text of these columns.
  void keep(std::vector<std::string> columns) { feed_options_.schema.kept = std::move(columns); }
  // Over the rows of all ranks, which all call it, as often as they like.
  Statistics evaluate(const EvaluationRequest& request = {});
  // Gives rank 0 each row's kept columns and scores, in input order. All ranks call it.
  void predict(
      const std::function<void(std::span<const std::string>, std::span<const float>)>& take_row);

  // The same, with the names of each row's best items.
  void recommend(const std::function<void(std::span<const std::string>,
                                          std::span<const std::string>)>& take_row);

  // Keeps up to that many of all ranks' rows, for the next function.
  void sample(int64_t rows);
  // As evaluate(), with these fields shuffled among the rows.
  Statistics evaluate_sample(const FieldSet& shuffled, const EvaluationRequest& request = {});

  const Job& job() const { return job_; }
  const Program& program() const { return program_; }
  const HostGroup& group() const { return group_; }

 private:
  void open(const FeedOptions& options);
  void run(BatchSource& source, const StepHooks& hooks);
  Statistics measure(BatchSource& source, const EvaluationRequest& request);
  void add_ranks(const CommittedStep& step, RankSums& sums);
  void check_rejected_rows(const FeedOptions& options) const;
  void warn_of_undefined_metrics(const Statistics& statistics) const;

  const Job& job_;
  const Program& program_;
  const HostGroup& group_;
  FeedOptions feed_options_;
  std::unique_ptr<CatalogueFile> catalogue_format_;
  // These outlive the step loop, whose uploads read their batches.
  std::unique_ptr<Feed> feed_;
  std::unique_ptr<RowSample> sample_;
  StepLoop loop_;
  std::optional<CatalogueRanker> ranker_;
  Observers observers_;
};

}  // namespace lockstep
