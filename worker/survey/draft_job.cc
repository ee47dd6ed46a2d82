#include "worker/survey/draft_job.h"

#include <fmt/format.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <set>

#include "core/error.h"
#include "core/suggest.h"
#include "core/tensor_type.h"
#include "proto/job.pb.h"
#include "worker/feed/formats/values.h"
#include "worker/job/paths.h"
#include "worker/survey/sample.h"

namespace lockstep {
namespace {

constexpr size_t kLineWidth = 100;
// Below this many rows, a column of unique values may still be a measurement.
constexpr int64_t kRowsToJudge = 100;
constexpr int64_t kMostPlainCodes = 4;
constexpr int64_t kMostIntegerCodes = 300;
constexpr int64_t kRowsPerIntegerCode = 50;
constexpr float kLargestUnscaled = 10;
constexpr int64_t kMinTableRows = 10'000;
constexpr int64_t kMaxTableRows = 1'000'000;
constexpr int64_t kMaxEpochs = 30;
// Rare ids are soon learnt by heart, so data that has many gets few steps.
constexpr double kManyRareIds = 0.05;
constexpr int64_t kSteps = 600;
constexpr int64_t kStepsWithRareIds = 90;

std::string literal(const std::string& text) {
  Data::Label message;
  message.set_name(text);
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  std::string printed;
  printer.PrintFieldValueToString(message, Data::Label::descriptor()->FindFieldByName("name"), -1,
                                  &printed);
  return printed;
}

std::string list_of(const std::vector<std::string>& names) {
  std::string text = "[";
  size_t line = 10;
  for (const std::string& name : names) {
    const std::string item = literal(name) + (&name == &names.back() ? "]" : ",");
    const bool wraps = line + item.size() >= kLineWidth;
    if (&name != &names.front()) text += wraps ? "\n           " : " ";
    line = (wraps ? 11 : line + 1) + item.size();
    text += item;
  }
  return text;
}

// ">50K." and ">50k" are one class.
std::string class_of(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text.size() > 1 && text.back() == '.' ? text.substr(0, text.size() - 1) : text;
}

// Empty if the label's numbers or truth values speak for themselves.
std::vector<std::string> choose_positive(const std::vector<SampledColumn>& label_in_files) {
  std::map<std::string, int64_t> classes;
  bool all_numbers = true;
  std::set<float> numbers;
  for (const SampledColumn& label : label_in_files) {
    all_numbers &= label.numbers == label.values;
    for (const auto& [text, count] : label.counts) {
      classes[class_of(text)] += count;
      numbers.insert(parse_number(text, DecimalMark::kProbablyPoint).value);
    }
  }
  if (all_numbers && numbers.size() > 1 && *numbers.begin() <= 0 && *numbers.rbegin() > 0)
    return {};
  if (classes.size() != 2) {
    std::vector<std::string> names;
    for (const auto& [name, count] : classes) names.push_back(quote(name));
    names.resize(std::min<size_t>(names.size(), 8));
    throw InputError(
        "the label {} has {} distinct values in the sample ({}{}), not two. Name the positive ones "
        "with --positive, or choose another --label.",
        quote(label_in_files[0].name), classes.size(), fmt::join(names, ", "),
        classes.size() > names.size() ? ", ..." : "");
  }
  const std::string& chosen =
      std::ranges::max_element(classes, {}, [&](const auto& entry) {
        return all_numbers ? double{parse_number(entry.first, DecimalMark::kProbablyPoint).value}
                           : -static_cast<double>(entry.second);
      })->first;
  std::set<std::string> positive;
  for (const SampledColumn& label : label_in_files) {
    for (const auto& [text, count] : label.counts) {
      if (class_of(text) == chosen) positive.insert(text);
    }
  }
  return {positive.begin(), positive.end()};
}

bool is_named_as_code(const std::string& name) {
  const std::string lower = class_of(name);
  const std::string last_word = lower.substr(lower.find_last_of("_- .") + 1);
  return name.ends_with("Id") || name.ends_with("ID") || last_word == "id" || last_word == "zip" ||
         last_word.ends_with("code");
}

// Sorts the columns into dense, sparse and unused ones.
class Features {
 public:
  explicit Features(const FileSample& sample) : sample_(sample) {
    std::map<std::string, int> uses;
    for (const SampledColumn& column : sample.columns) ++uses[column.name];
    for (const SampledColumn& column : sample.columns) {
      if (&column == &sample.columns[sample.label]) continue;
      if (column.name.empty() || uses[column.name] > 1) {
        leave_out(column, "has no name of its own");
      } else {
        place(column);
      }
    }
  }

  bool empty() const { return dense_.empty() && sparse_.empty(); }
  bool has_many_rare_ids() const { return rare_share_ > kManyRareIds * tables_; }

  std::string text() const {
    std::string text;
    for (const auto& [settings, names] : dense_) {
      text += fmt::format("  dense {{\n    name: {}\n{}  }}\n", list_of(names), settings);
    }
    if (!sparse_.empty()) text += "  # Each of these columns gets a table of `rows` rows.\n";
    for (const auto& [rows, names] : sparse_) {
      text += fmt::format("  sparse {{\n    name: {}\n    rows: {}\n  }}\n", list_of(names), rows);
    }
    return text + unused_;
  }

 private:
  void place(const SampledColumn& column) {
    const int64_t distinct = std::ssize(column.counts);
    const bool numeric = column.numbers == column.values;
    const bool integer = column.integers == column.values;
    const bool unique = column.values >= kRowsToJudge && distinct * 20 > column.values * 19;
    if (distinct == 0 || (distinct == 1 && column.values == sample_.rows * column.width)) {
      leave_out(column, "never varies");
    } else if (sample_.has_slots) {
      place_slot(column);
    } else if (!numeric || (integer && is_named_as_code(column.name))) {
      unique ? leave_out(column, "differs in nearly every row") : add_sparse(column);
    } else if (integer && distinct <= kMostIntegerCodes &&
               distinct * kRowsPerIntegerCode <= sample_.rows) {
      // It may be a code or an amount, and the model can use whichever helps.
      add_sparse(column);
      if (distinct > kMostPlainCodes && column.nans == 0) add_dense(column);
    } else if (integer && unique &&
               column.magnitude <= static_cast<float>(sample_.estimated_file_rows) * 1.1F) {
      leave_out(column, "numbers the rows");
    } else if (column.nans > 0) {
      leave_out(column, "holds nan; leave such values empty to use it as dense");
    } else {
      add_dense(column);
    }
  }

  void place_slot(const SampledColumn& column) {
    const auto is_id = [](const auto& entry) {
      return entry.first.find_first_not_of("-0123456789") == std::string::npos;
    };
    if (std::ranges::all_of(column.counts, is_id)) {
      add_sparse(column);
    } else if (column.numbers == column.values && column.nans == 0 &&
               column.values % column.width == 0) {
      add_dense(column);
    } else {
      leave_out(column, "holds neither integer ids nor a fixed number of values");
    }
  }

  void add_dense(const SampledColumn& column) {
    std::string settings;
    if (column.magnitude > kLargestUnscaled) settings += "    transform: LOG1P\n";
    if (column.width > 1) settings += fmt::format("    width: {}\n", column.width);
    dense_[settings].push_back(column.name);
  }

  void add_sparse(const SampledColumn& column) {
    // A value seen once stands for others that were not seen.
    const auto singletons = static_cast<double>(column.singletons());
    const double scale =
        static_cast<double>(sample_.estimated_file_rows) / static_cast<double>(sample_.rows);
    const double distinct =
        static_cast<double>(column.counts.size()) + singletons * (std::sqrt(scale) - 1);
    int64_t rows = kMinTableRows;
    while (rows < kMaxTableRows && static_cast<double>(rows) < 10 * distinct) rows *= 10;
    sparse_[rows].push_back(column.name);
    rare_share_ += singletons / static_cast<double>(column.values);
    ++tables_;
  }

  void leave_out(const SampledColumn& column, std::string_view reason) {
    unused_ += fmt::format("  # Left out: {} {}.\n", quote(column.name), reason);
  }

  const FileSample& sample_;
  std::map<std::string, std::vector<std::string>> dense_;
  std::map<int64_t, std::vector<std::string>> sparse_;
  std::string unused_;
  double rare_share_ = 0;
  int tables_ = 0;
};

int64_t choose_batch_size(int64_t rows) {
  if (rows < 2000) return 32;
  if (rows < 1'000'000) return 256;
  return rows < 30'000'000 ? 2048 : 8192;
}

std::string label_text(const DraftRequest& request, const FileSample& sample) {
  std::vector<SampledColumn> labels = {sample.columns[sample.label]};
  if (!request.eval_file.empty()) {
    FileSample eval = sample_file(expand_path(request.eval_file, ".").front(), request.label);
    labels.push_back(std::move(eval.columns[eval.label]));
  }
  const std::vector<std::string> positive =
      request.positive.empty() ? choose_positive(labels) : request.positive;
  return fmt::format("  label {{ name: {}{} }}\n", literal(labels[0].name),
                     positive.empty() ? "" : " positive: " + list_of(positive));
}

}  // namespace

std::string draft_job(const DraftRequest& request) {
  const std::vector<std::string> files = expand_path(request.file, ".");
  FileSample sample = sample_file(files.front(), request.label);
  sample.estimated_file_rows *= std::ssize(files);
  const Features features(sample);
  if (features.empty()) {
    throw InputError("no column of {} can be an input:\n{}", files.front(), features.text());
  }
  const int64_t rows = sample.estimated_file_rows;
  const int64_t batch = choose_batch_size(rows);
  const int64_t steps = features.has_many_rare_ids() ? kStepsWithRareIds : kSteps;

  std::string job = fmt::format("# Drafted by lockstep init from {} of about {} rows.\ndata {{\n",
                                sample.rows, rows);
  job += fmt::format("  train: {}\n", literal(absolute_path(request.file, ".")));
  job += request.eval_file.empty()
             ? "  # eval: \"held-out rows, to report AUC and log loss on\"\n"
             : fmt::format("  eval: {}\n", literal(absolute_path(request.eval_file, ".")));
  job += fmt::format("  {}\n{}{}", sample.format, label_text(request, sample), features.text());
  const int64_t bad = sample.odd_rows + sample.rows - sample.columns[sample.label].values;
  if (bad > 0) {
    job += fmt::format(
        "  # {} sampled rows lack a label or have the wrong number of fields. `lockstep check`\n"
        "  # lists them, and this would skip them:\n  # max_bad_rows: {}\n",
        bad, 2 * bad * ceil_div(rows, sample.rows));
  }
  return job + fmt::format(
                   "  batch_size: {}\n}}\n"
                   "model {{ deepfm {{ embedding_dim: 8 hidden: [64, 32] }} }}\n"
                   "optimizer {{ adam {{ learning_rate: 0.001 }} }}\nepochs: {}\nseed: 1\n",
                   batch, std::clamp<int64_t>(ceil_div(steps * batch, rows), 1, kMaxEpochs));
}

}  // namespace lockstep
