#include "worker/survey/draft_job.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>

#include "core/error.h"
#include "core/suggest.h"
#include "core/tensor_type.h"
#include "worker/job/paths.h"
#include "worker/survey/draft_inputs.h"
#include "worker/survey/draft_text.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxEpochs = 30;
// Rare ids are soon learnt by heart, so data that has many gets few steps.
constexpr int64_t kSteps = 600;
constexpr int64_t kStepsWithRareIds = 90;
// With early stopping, which needs enough held-out rows to go by.
constexpr int64_t kMostSteps = 3000;
constexpr int64_t kFewestRowsToStopEarly = 5000;
constexpr int64_t kFewestRowsToHoldOut = 200;
constexpr int64_t kRowsToHoldOutLess = 10'000'000;
// The job skips bad rows only if the sample has no more than one in this many.
constexpr int64_t kRowsPerBadRow = 20;
constexpr float kLargestUsualWeight = 100;
// Labels are not scaled, so the weights must grow further for these.
constexpr double kLargeLabel = 10;
constexpr double kHugeLabel = 1000;

// ">50K." and ">50k" are one class.
std::string class_of(std::string_view text) {
  if (text.size() > 1 && text.back() == '.') text.remove_suffix(1);
  return lower_case(text);
}

// One label's values in the training and the evaluation samples.
class LabelValues {
 public:
  explicit LabelValues(std::string name) : name_(std::move(name)) {}

  void add(const SampledColumn& label, DecimalMark mark) {
    all_numbers_ &= label.numbers == label.values;
    all_integers_ &= label.integers == label.values;
    for (const auto& [text, count] : label.counts) {
      texts_.insert(text);
      classes_[class_of(text)] += count;
      numbers_[parse_number(text, mark).value] += count;
    }
    values_ += label.values;
  }

  // What follows the name in the job's entry, and a comment.
  std::pair<std::string, std::string> rule() const {
    if (!all_numbers_ || numbers_.empty()) return named_class();
    const float least = numbers_.begin()->first;
    const float most = numbers_.rbegin()->first;
    const bool are_counts = all_integers_ && least == 0 && numbers_.begin()->second * 2 > values_;
    if (are_counts || (numbers_.size() <= 2 && least <= 0 && most > 0) ||
        (numbers_.size() == 1 && std::abs(least) <= 1)) {
      return {"", numbers_.size() > 2
                      ? "Above 0 is positive. numeric: true would predict the count."
                      : "Above 0 is positive."};
    }
    if (numbers_.size() <= 2) return {fmt::format(R"( positive: ["{}"])", most), "The larger."};
    return {kNumeric, "Its value is predicted. For a yes or no, use --positive."};
  }

  // The mean magnitude of a label whose value is predicted, and otherwise 0.
  double size() const {
    if (!all_numbers_ || rule().first != kNumeric) return 0;
    double sum = 0;
    for (const auto& [value, count] : numbers_) sum += std::abs(value) * static_cast<double>(count);
    return sum / static_cast<double>(values_);
  }

 private:
  static constexpr const char* kNumeric = " numeric: true";

  std::pair<std::string, std::string> named_class() const {
    if (classes_.size() != 2) {
      std::vector<std::string> names;
      for (const auto& [name, count] : classes_) names.push_back(quote(name));
      names.resize(std::min<size_t>(names.size(), 8));
      throw InputError(
          "the label {} has {} distinct values in the sample ({}{}), not two. Name the positive "
          "ones with --positive, or choose another --label.",
          quote(name_), classes_.size(), fmt::join(names, ", "),
          classes_.size() > names.size() ? ", ..." : "");
    }
    const std::string& rarer = std::ranges::min_element(classes_, {}, [](const auto& entry) {
                                 return entry.second;
                               })->first;
    std::vector<std::string> positive;
    std::ranges::copy_if(texts_, std::back_inserter(positive),
                         [&](const std::string& text) { return class_of(text) == rarer; });
    return {" positive: " + job_list(positive), "The rarer of its two values."};
  }

  std::string name_;
  bool all_numbers_ = true;
  bool all_integers_ = true;
  int64_t values_ = 0;
  std::set<std::string> texts_;
  std::map<std::string, int64_t> classes_;
  std::map<float, int64_t> numbers_;
};

// Of the largest file that the pattern gives, with the rows of them all.
FileSample sample_files(const std::string& pattern, const std::vector<std::string>& names) {
  std::string largest;
  double most = -1;
  double total = 0;
  for (const std::string& file : expand_path(pattern, ".")) {
    std::error_code ignored;
    const auto bytes = static_cast<double>(std::filesystem::file_size(file, ignored));
    total += bytes;
    if (bytes > most) std::tie(largest, most) = std::pair(file, bytes);
  }
  FileSample sample = sample_file(largest, names);
  sample.estimated_file_rows =
      std::llround(static_cast<double>(sample.estimated_file_rows) * total / most);
  return sample;
}

// The samples' named columns are the labels, and then any weight and group.
std::vector<LabelValues> label_values(const DraftRequest& request, const FileSample& sample,
                                      const FileSample& eval) {
  std::vector<LabelValues> labels;
  for (size_t i = 0; i < request.labels.size(); ++i) {
    const SampledColumn& column = sample.columns[sample.named[i]];
    labels.emplace_back(column.name).add(column, sample.decimal_mark);
    if (eval.rows > 0) labels.back().add(eval.columns[eval.named[i]], eval.decimal_mark);
  }
  return labels;
}

void check_roles(const DraftRequest& request, const FileSample& sample) {
  const size_t labels = request.labels.size();
  std::set<size_t> taken;
  for (size_t i = 0; i < labels + (request.weight.empty() ? 0 : 1); ++i) {
    const SampledColumn& column = sample.columns[sample.named[i]];
    if (!taken.insert(sample.named[i]).second) {
      throw InputError("{} is named twice. Each label and the weight needs a column of its own.",
                       quote(column.name));
    }
    if (i == labels && column.numbers * 2 < column.values) {
      throw InputError("the weight {} holds text, not numbers. Choose another --weight.",
                       quote(column.name));
    }
  }
}

std::string roles_text(const DraftRequest& request, const FileSample& sample,
                       const std::vector<LabelValues>& labels) {
  const auto name_at = [&](size_t i) { return sample.columns[sample.named[i]].name; };
  std::string text;
  for (size_t i = 0; i < labels.size(); ++i) {
    const auto [rule, comment] =
        i > 0 || request.positive.empty()
            ? labels[i].rule()
            : std::pair<std::string, std::string>(" positive: " + job_list(request.positive),
                                                  "Every other value is negative.");
    text += fmt::format("  label {{ name: {}{} }}  # {}\n", job_literal(name_at(i)), rule, comment);
  }
  if (!request.weight.empty()) {
    text += fmt::format("  weight: {}\n", job_literal(name_at(request.labels.size())));
  }
  if (!request.group.empty()) {
    text += fmt::format("  group: {}\n", job_literal(name_at(sample.named.size() - 1)));
  }
  return text;
}

std::string evaluation_text(const DraftRequest& request, int64_t rows) {
  if (!request.eval_file.empty()) {
    return fmt::format("  eval: {}\n", job_literal(absolute_path(request.eval_file, ".")));
  }
  if (rows < kFewestRowsToHoldOut) return "  # eval: \"held-out rows, to report the metrics on\"\n";
  return fmt::format(
      "  # This share of the rows is held out for the metrics, unless you pass --eval FILE.\n"
      "  validation_fraction: {}\n",
      rows < kRowsToHoldOutLess ? 0.1 : 0.01);
}

// Those of the wrong shape, or without a label.
int64_t bad_rows(const FileSample& sample) {
  if (sample.rows == 0) return 0;
  return sample.odd_rows +
         std::max<int64_t>(sample.rows - sample.columns[sample.named[0]].values, 0);
}

std::string warnings_text(const FileSample& sample, const FileSample& eval,
                          const DraftInputs& inputs) {
  std::string text;
  if (sample.largest_weight > kLargestUsualWeight) {
    text +=
        fmt::format("  # Values reach {:g}. Scale them to about 1, or the model will be poor.\n",
                    sample.largest_weight);
  }
  const int64_t bad = bad_rows(sample) + inputs.bad_values() + bad_rows(eval);
  if (bad == 0) return text;
  return text + fmt::format(
                    "  # {} sampled rows are bad. `lockstep check` lists them, and this skips "
                    "them:\n  {}max_bad_rows: {}\n",
                    bad, bad == 1 || bad * kRowsPerBadRow <= sample.rows ? "" : "# ",
                    2 * bad * ceil_div(sample.estimated_file_rows, sample.rows));
}

int64_t choose_batch_size(int64_t rows) {
  if (rows < 2000) return 32;
  if (rows < kFewestRowsToStopEarly) return 64;
  if (rows < 1'000'000) return 256;
  return rows < 30'000'000 ? 2048 : 8192;
}

std::string optimizer_text(const DraftRequest& request, const std::vector<LabelValues>& labels) {
  double size = 0;
  for (size_t i = request.positive.empty() ? 0 : 1; i < labels.size(); ++i) {
    size = std::max(size, labels[i].size());
  }
  if (size <= kLargeLabel) return "optimizer { adam { learning_rate: 0.001 } }\n";
  return fmt::format(
      "# A high rate, since a label is about {:.3g} in size. One near 1 would train more "
      "steadily{}.\n"
      "optimizer {{ adam {{ learning_rate: {} }} }}\n",
      size,
      labels.size() > 1 ? ",\n# and would not outweigh the other labels; see model.loss_weight"
                        : "",
      size <= kHugeLabel ? 0.01 : 0.1);
}

std::string epochs_text(int64_t rows, const DraftInputs& inputs) {
  const auto epochs_for = [&](int64_t steps) {
    return std::min(ceil_div(steps * choose_batch_size(rows), rows), kMaxEpochs);
  };
  if (rows >= kFewestRowsToStopEarly && epochs_for(kMostSteps) > 1) {
    return fmt::format(
        "# Training ends once the held-out loss stops falling, and keeps the best model.\n"
        "early_stopping {{}}\nepochs: {}\n",
        epochs_for(kMostSteps));
  }
  if (!inputs.has_many_rare_ids()) return fmt::format("epochs: {}\n", epochs_for(kSteps));
  return fmt::format("# Few, since rare categories are soon learnt by heart.\nepochs: {}\n",
                     epochs_for(kStepsWithRareIds));
}

}  // namespace

std::string draft_job(DraftRequest request) {
  if (request.labels.empty()) request.labels = {"label"};
  std::vector<std::string> names = request.labels;
  for (const std::string& name : {request.weight, request.group}) {
    if (!name.empty()) names.push_back(name);
  }
  const FileSample sample = sample_files(request.file, names);
  check_roles(request, sample);
  const DraftInputs inputs(
      sample, request.group.empty() ? std::vector<size_t>() : std::vector{sample.named.back()});
  if (inputs.empty()) {
    throw InputError("no column of {} can be an input:\n{}", request.file, inputs.text());
  }
  const int64_t rows = sample.estimated_file_rows;
  const FileSample eval =
      request.eval_file.empty() ? FileSample() : sample_files(request.eval_file, names);
  const std::vector<LabelValues> labels = label_values(request, sample, eval);

  std::string job = fmt::format("# Drafted by lockstep init from {} of about {} rows.\ndata {{\n",
                                sample.rows, rows);
  job += fmt::format("  train: {}\n", job_literal(absolute_path(request.file, ".")));
  job += evaluation_text(request, rows);
  job += fmt::format("  {}\n", sample.format);
  job += roles_text(request, sample, labels) + inputs.text() + warnings_text(sample, eval, inputs);
  job += fmt::format("  batch_size: {}\n}}\n", choose_batch_size(rows));
  job += request.labels.size() > 1 ? "model { mmoe { embedding_dim: 8 } }\n"
                                   : "model { deepfm { embedding_dim: 8 hidden: [64, 32] } }\n";
  job += optimizer_text(request, labels);
  return job + epochs_text(rows, inputs) + "seed: 1\n";
}

}  // namespace lockstep
