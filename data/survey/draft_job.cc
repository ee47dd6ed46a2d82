#include "data/survey/draft_job.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/text/decoder.h"
#include "data/survey/draft_inputs.h"
#include "data/survey/draft_label.h"
#include "data/survey/draft_text.h"
#include "data/survey/draft_training.h"
#include "data/survey/draft_trial.h"
#include "job/paths.h"
#include "job/validate.h"

namespace lockstep {
namespace {

// Files of up to this many values are read whole, to count their bad rows.
constexpr int64_t kMostValuesTried = 20'000'000;
// Unless told to, the job skips faulty rows only if no more than one in this many is.
constexpr double kRowsPerBadRow = 20;
constexpr float kLargestUsualWeight = 100;

// The samples' named columns are the labels and then, in the training one, any weight and group.
std::vector<DraftLabel> draft_labels(const DraftRequest& request, const FileSample& sample,
                                     const FileSample& eval) {
  std::vector<DraftLabel> labels;
  for (size_t i = 0; i < request.labels.size(); ++i) {
    labels.emplace_back(sample.columns[sample.named[i]],
                        eval.rows > 0 ? &eval.columns[eval.named[i]] : nullptr,
                        i == 0 ? request.positive : std::vector<std::string>());
  }
  return labels;
}

DraftInputs draft_inputs(const DraftRequest& request, const FileSample& sample,
                         const std::vector<DraftLabel>& labels) {
  std::vector<SampledLabel> in_rows;
  for (size_t i = 0; i < labels.size(); ++i) {
    in_rows.push_back(labels[i].in_rows(sample.columns[sample.named[i]], sample.rows));
  }
  DraftInputs inputs(
      sample, std::move(in_rows),
      request.group.empty() ? std::vector<size_t>() : std::vector{sample.named.back()});
  if (inputs.empty()) {
    throw InputError("no column of {} can be an input:\n{}", request.file, Lines(inputs.text()));
  }
  return inputs;
}

// `sample` is the one that showed the encoding.
std::string reading_text(const TextOptions& options, const FileSample& sample) {
  std::string text;
  if (!options.pipe_command.empty()) {
    text +=
        fmt::format("  pipe_command: {}\n  pipe_folder: {}\n", job_literal(options.pipe_command),
                    job_literal(std::filesystem::current_path()));
  }
  if (sample.encoding.empty() || names_utf8(sample.encoding)) return text;
  if (!sample.guessed_text.empty()) {
    text += fmt::format("  # A guess, which reads {}. If that is garbled, pass --encoding.\n",
                        quote(sample.guessed_text));
  }
  return text + fmt::format("  encoding: {}\n", job_literal(sample.encoding));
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
                       const std::vector<DraftLabel>& labels) {
  const auto name_at = [&](size_t i) { return sample.columns[sample.named[i]].name; };
  std::string text;
  for (size_t i = 0; i < labels.size(); ++i)
    text += labels[i].text(sample.columns[sample.named[i]]);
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
  if (held_out_share(rows) == 0) return "  # eval: \"held-out rows, to report the metrics on\"\n";
  return fmt::format(
      "  # This share of the rows is held out for the metrics, unless you pass --eval FILE.\n"
      "  validation_fraction: {}\n",
      held_out_share(rows));
}

std::string weights_text(const FileSample& sample) {
  if (sample.largest_weight <= kLargestUsualWeight) return "";
  return fmt::format("  # Values reach {:g}. Scale them to about 1, or the model will be poor.\n",
                     sample.largest_weight);
}

// In the sample.
int64_t unlabelled_rows(const FileSample& sample, size_t labels) {
  if (sample.has_slots)
    return std::max<int64_t>(sample.rows - sample.columns[sample.named[0]].values, 0);
  std::vector<bool> has_label(sample.rows);
  for (size_t i = 0; i < labels; ++i) {
    for (const auto [row, code] : sample.columns[sample.named[i]].cells) has_label[row] = true;
  }
  return std::ranges::count(has_label, false);
}

// How many rows of the files a run would find bad. Throws InputError if many of them are faulty,
// and do not just lack a label.
int64_t count_bad_rows(const DraftRequest& request, const std::string& job, bool held_out,
                       const FileSample& sample, int64_t bad_values) {
  const bool whole = sample.estimated_file_rows * std::ssize(sample.columns) <= kMostValuesTried;
  const Trial trial = try_draft(job, expand_path(held_out ? request.eval_file : request.file, "."),
                                held_out, whole);
  const double scale =
      static_cast<double>(sample.estimated_file_rows) / static_cast<double>(sample.rows);
  const double unlabelled =
      scale * static_cast<double>(unlabelled_rows(sample, request.labels.size()));
  const double estimate = unlabelled + scale * static_cast<double>(sample.odd_rows + bad_values);
  const double bad = std::max(static_cast<double>(trial.bad_rows), whole ? 0 : estimate);
  const double rows = static_cast<double>(whole ? trial.rows : sample.estimated_file_rows);
  const bool are_many = bad - unlabelled > std::max(rows / kRowsPerBadRow, 1.0);
  if ((whole && trial.bad_rows == trial.rows) || (are_many && request.max_bad_rows == 0)) {
    throw InputError(
        "about {:.0f} of {:.0f} rows are bad, such as {}. Fix them, or pass --max-bad-rows N to "
        "skip them.",
        bad, rows, Lines(trial.first_bad_row));
  }
  if (bad > 0 && !trial.first_bad_row.empty()) {
    log_warning("the job skips about {:.0f} bad rows, such as {}.", bad,
                Lines(trial.first_bad_row));
  }
  return std::llround(std::ceil(bad));
}

std::string bad_rows_text(const DraftRequest& request, int64_t bad) {
  if (bad == 0 && request.max_bad_rows == 0) return "";
  if (request.max_bad_rows > 0 && request.max_bad_rows < bad) {
    throw InputError("--max-bad-rows is {}, but about {} rows are bad. Raise it.",
                     request.max_bad_rows, bad);
  }
  return fmt::format(
      "  # About {} rows are bad. `lockstep check` lists them, and this skips them:\n"
      "  max_bad_rows: {}\n",
      bad, request.max_bad_rows > 0 ? request.max_bad_rows : 2 * bad);
}

TableTraits traits_of(const FileSample& sample, const FileSample& eval,
                      const std::vector<DraftLabel>& labels, const DraftInputs& inputs) {
  const int64_t rows = sample.estimated_file_rows;
  TableTraits table = {rows, inputs.embeddings(), inputs.dense_values(), inputs.table_rows(),
                       std::ssize(labels)};
  const FileSample& held_out = eval.rows > 0 ? eval : sample;
  const double scale = static_cast<double>(held_out.estimated_file_rows) /
                       static_cast<double>(held_out.rows) *
                       (eval.rows > 0 ? 1 : held_out_share(rows));
  table.rarest_class = static_cast<double>(rows);
  for (size_t i = 0; i < labels.size(); ++i) {
    table.has_numeric_label |= labels[i].is_numeric();
    const SampledLabel label =
        labels[i].in_rows(held_out.columns[held_out.named[i]], held_out.rows);
    table.rarest_class =
        std::min(table.rarest_class, scale * std::min(label.sum, label.rows - label.sum));
  }
  return table;
}

}  // namespace

void check_text_options(const TextOptions& options) {
  if (!options.encoding.empty() && !is_known_encoding(options.encoding)) {
    throw InputError("--encoding {}", unknown_encoding(options.encoding));
  }
  if (!options.delimiter.empty() && !is_delimiter(options.delimiter)) {
    throw InputError("--delimiter is {}, but {}", quote(options.delimiter), kDelimiterRule);
  }
}

std::string draft_job(DraftRequest request) {
  if (request.labels.empty()) request.labels = {"label"};
  std::vector<std::string> names = request.labels;
  for (const std::string& name : {request.weight, request.group}) {
    if (!name.empty()) names.push_back(name);
  }
  check_text_options(request.text);
  const FileSample sample = sample_files(expand_path(request.file, "."), names, request.text);
  check_roles(request, sample);
  // A job has one encoding.
  if (request.text.encoding.empty()) request.text.encoding = sample.encoding;
  const FileSample eval =
      request.eval_file.empty()
          ? FileSample()
          : sample_files(expand_path(request.eval_file, "."), request.labels, request.text);
  const std::vector<DraftLabel> labels = draft_labels(request, sample, eval);
  const DraftInputs inputs = draft_inputs(request, sample, labels);
  const int64_t rows = sample.estimated_file_rows;

  std::string job = fmt::format("# Drafted by lockstep init from {} of about {} rows.\ndata {{\n",
                                sample.rows, rows);
  job += fmt::format("  train: {}\n", job_literal(absolute_path(request.file, ".")));
  job += evaluation_text(request, rows);
  job += fmt::format("  {}\n", sample.format);
  job += reading_text(request.text, sample.encoding.empty() ? eval : sample);
  job += roles_text(request, sample, labels) + inputs.text() + weights_text(sample);
  const std::string rest = fmt::format("  batch_size: {}\n}}\n{}", choose_batch_size(rows),
                                       training_text(traits_of(sample, eval, labels, inputs)));
  int64_t bad = count_bad_rows(request, job + rest, false, sample, inputs.bad_values());
  if (eval.rows > 0) bad = std::max(bad, count_bad_rows(request, job + rest, true, eval, 0));
  return job + bad_rows_text(request, bad) + rest;
}

}  // namespace lockstep
