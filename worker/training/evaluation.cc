#include "worker/training/evaluation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "core/lists.h"
#include "proto/host.pb.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

std::string name_files(const FeedOptions& options) {
  return options.files.at(0) + (options.files.size() > 1 ? " and the rest" : "");
}

StepLoopOptions fitted_to(const FeedOptions& feed, StepLoopOptions options) {
  options.compile.row_capacity = row_capacity(feed.batch_size, feed.lanes, feed.ranks);
  return options;
}

void warn_of_nan(int64_t rows, std::string_view consequence) {
  if (rows == 0) return;
  log_warning(
      "{} rows score NaN, {}. Look for huge dense values with `lockstep check`, and scale them "
      "with `transform: LOG1P`",
      rows, consequence);
}

}  // namespace

std::vector<std::string> validation_files(const Job& job) {
  if (job.data().has_validation()) return {job.data().validation()};
  return {job.data().eval().begin(), job.data().eval().end()};
}

Scorer::Scorer(const JobSetup& setup, Mode mode, State& state, int64_t top)
    : job_(setup.job()),
      program_(setup.program()),
      group_(state.group()),
      feed_options_(setup.feed_options(mode, group_.device())),
      loop_(program_, fitted_to(feed_options_, setup.step_loop_options(mode)), state) {
  if (mode == Mode::kEvaluate && program_.retrieval()) program_.require_evaluable();
  if (top > 0 || (mode == Mode::kEvaluate && job_.data().has_items()))
    ranker_.emplace(setup, state, top);
}

void Scorer::add_ranks(const CommittedStep& step, RankSums& sums) {
  const BatchSchema& schema = program_.schema();
  const BatchLayout& layout = step.plan.batch_layout;
  const auto queries =
      ranker_->queries_of(step.batch, layout, find_rows(step, kQueriesOutput).value().values, true);
  const std::vector<Ranking> rankings = ranker_->rank(queries);
  const FieldIds item(schema, program_.retrieval().value().item);
  const RowValues dense{reinterpret_cast<const float*>(step.batch.data + layout.dense),
                        schema.dense_columns()};
  std::vector<uint64_t> ids;
  for (int64_t row = 0; row < step.batch.rows; ++row) {
    // Only a row with an item counts, and if there is a label, only a positive one.
    ids.clear();
    item.append(step.batch.data, layout, row, ids);
    double weight = ids.empty() ? 0 : 1;
    for (size_t field = 0; field < schema.dense.size() &&
                           (schema.dense[field].is_label || schema.dense[field].is_weight);
         ++field) {
      weight *= dense.row(row)[field];
    }
    sums.add(queries[row].target == RankQuery::kNoItem ? std::nullopt
                                                       : std::optional(rankings[row].better),
             weight);
  }
}

void Scorer::open(const FeedOptions& options) {
  feed_.reset();
  feed_ =
      std::make_unique<Feed>(catalogue_format_ ? catalogue_format_->data : job_.data(), options);
}

void Scorer::read_catalogues() {
  catalogue_format_ = std::make_unique<CatalogueFile>(
      job_.data().eval(0), job_.data(), feed_options_.schema, program_.retrieval().value().item);
  feed_options_.schema = catalogue_format_->schema;
}

void Scorer::run(BatchSource& source, const StepHooks& hooks) {
  const Observers observers = std::move(observers_);
  int64_t steps = 0;
  StepHooks watched = hooks;
  watched.observe = [&](const CommittedStep& step) {
    for (const auto& observer : observers) observer->observe(step, steps);
    ++steps;
    hooks.observe(step);
  };
  if (loop_.run(source, watched) == Pause::kStop) throw Stopped();
  source.finish_epoch();
  for (const auto& observer : observers) observer->finish();
}

Statistics Scorer::measure(BatchSource& source, const EvaluationRequest& request) {
  if (ranker_) ranker_->refresh();
  Statistics own(program_, Detail::kExact);
  StepHooks hooks;
  hooks.observe = [&](const CommittedStep& step) {
    expect(own.add(step), "an evaluation step gives scores and labels");
    if (ranker_) add_ranks(step, own.ranks());
    if (request.observe) request.observe(step);
  };
  hooks.vote = [&](Votes& votes) {
    if (request.wants_stop && request.wants_stop()) votes.stop = 1;
  };
  run(source, hooks);
  Statistics all(program_, Detail::kExact);
  for (const std::string& part : group_.gather(own.serialize())) all.merge(part);
  return all;
}

void Scorer::sample(int64_t rows) {
  open(feed_options_);
  sample_ = std::make_unique<RowSample>(*feed_, feed_options_, ceil_div(rows, group_.size()));
  check_rejected_rows(feed_options_);
}

Statistics Scorer::evaluate_sample(const FieldSet& shuffled, const EvaluationRequest& request) {
  sample_->shuffle(shuffled);
  return measure(*sample_, request);
}

Statistics Scorer::evaluate(const EvaluationRequest& request) {
  FeedOptions options = feed_options_;
  if (!request.files.empty()) options.files = request.files;
  options.rejected_path = request.rejected_path;
  if (request.training_rows) {
    options.files = {job_.data().train().begin(), job_.data().train().end()};
    options.held_out = false;
    options.rejected_path.clear();
    options.on_rejected = [](const RejectedRow&) {};
  }
  options.gather = [this](const std::string& bytes) { return group_.gather(bytes); };
  open(options);
  Statistics all = measure(*feed_, request);
  if (request.training_rows) return all;
  check_rejected_rows(options);
  if (all.rows() == 0 && request.files.empty()) {
    throw InputError("there are no rows to evaluate in {}. Check the file and any filter.",
                     name_files(options));
  }
  warn_of_undefined_metrics(all);
  return all;
}

void Scorer::check_rejected_rows(const FeedOptions& options) const {
  const int64_t rejected = group_.sum(feed_->counts().rejected);
  if (rejected <= job_.data().max_bad_rows()) return;
  const std::string folder = std::filesystem::path(options.rejected_path).parent_path();
  throw InputError(
      "{} rows to evaluate in {} are bad, and data.max_bad_rows is {}{}. "
      "Fix them, or raise the limit",
      rejected, name_files(options), job_.data().max_bad_rows(),
      folder.empty() ? "" : "; they are listed in " + folder);
}

void Scorer::warn_of_undefined_metrics(const Statistics& statistics) const {
  const bool speaks = feed_options_.rank == 0;
  for (const auto& [target, task] : statistics.tasks()) {
    if (speaks) warn_of_nan(task.nan_scores(), "so their metrics are null");
    if (target.regression || target.is_item || (task.mean_label() != 0 && task.mean_label() != 1))
      continue;
    host::Texts own;
    for (const std::string& value : feed_->label_values()) own.add_texts(quote(value));
    std::set<std::string> seen;
    for (const host::Texts& values : group_.gather(own))
      seen.insert(values.texts().begin(), values.texts().end());
    if (!speaks) continue;
    log_warning(
        "AUC{} is undefined, because {} evaluation row is positive. Label values seen: {}. "
        "Check data.label",
        statistics.tasks().size() > 1 ? " of " + quote(target.name) : "",
        task.mean_label() == 0 ? "no" : "every", fmt::join(seen, ", "));
  }
}

void Scorer::predict(
    const std::function<void(std::span<const std::string>, std::span<const float>)>& take_row) {
  const size_t kept = feed_options_.schema.kept.size();
  int64_t nan_rows = 0;
  StepHooks hooks;
  hooks.observe = [&](const CommittedStep& step) {
    const RowValues scores = find_rows(step, kScoresOutput).value();
    for (int64_t row = 0; row < step.batch.rows; ++row) {
      take_row({step.batch.kept + row * kept, kept}, scores.row(row));
      nan_rows += std::ranges::any_of(scores.row(row), [](float x) { return std::isnan(x); });
    }
  };
  open(feed_options_);
  run(*feed_, hooks);
  warn_of_nan(nan_rows, "and are printed as nan");
}

void Scorer::recommend(const std::function<void(std::span<const std::string>,
                                                std::span<const std::string>)>& take_row) {
  const size_t kept = feed_options_.schema.kept.size();
  ranker_->refresh();
  int64_t rows = 0;
  int64_t strange_rows = 0;
  StepHooks hooks;
  hooks.observe = [&](const CommittedStep& step) {
    const float* vectors = find_rows(step, kScoresOutput).value().values;
    const std::string* texts = step.batch.kept;
    const auto queries = ranker_->queries_of(step.batch, step.plan.batch_layout, vectors, false);
    rows += step.batch.rows;
    strange_rows += std::ranges::count_if(
        queries, [](const RankQuery& query) { return query.left_out.empty(); });
    for (const Ranking& ranking : ranker_->rank(queries)) {
      take_row({std::exchange(texts, texts + kept), kept},
               map_each(ranking.best, [&](const RankedItem& found) {
                 return std::string(ranker_->catalogue().name(found.item));
               }));
    }
  };
  open(feed_options_);
  run(*feed_, hooks);
  if (program().retrieval().value().history.empty() ||
      2 * strange_rows < std::max<int64_t>(rows, 1))
    return;
  log_warning(
      "in {} of {} rows, the history has no item of the catalogue. If it should have, check that "
      "it spells the items in the same way, and joins them with the job's separator",
      strange_rows, rows);
}

}  // namespace lockstep
