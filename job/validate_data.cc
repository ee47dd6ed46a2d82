#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/message.h"
#include "base/suggest.h"
#include "base/text/decoder.h"
#include "base/text/encoding.h"
#include "core/table_work.h"
#include "job/limits.h"
#include "job/problems.h"
#include "job/rules.h"
#include "job/schema.h"
#include "job/sequences.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxBatchSize = int64_t{1} << 22;
constexpr int64_t kMaxLanes = 1024;
constexpr size_t kMaxLabels = 256;

using Names = google::protobuf::RepeatedPtrField<std::string>;

bool all_finite(const google::protobuf::RepeatedField<double>& values) {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

// The directives that C and the exported Python client read alike.
bool is_time_format(std::string_view format) {
  std::string unused = "YymbBdaAHIpMS";
  for (size_t at = format.find('%'); at != format.npos; at = format.find('%', at + 2)) {
    if (at + 1 == format.size() || std::erase(unused, format[at + 1]) == 0) return false;
  }
  return format.find('%') != format.npos && format.find('\0') == format.npos;
}

class DataValidator {
 public:
  DataValidator(const Job& job, const std::set<std::string>& in_folders, JobProblems& problems)
      : job_(job), data_(job.data()), in_folders_(in_folders), problems_(problems) {}

  void run() {
    check_reading();
    if (!check_sizes()) return;
    check_format();
    if (job_.has_paddle()) refuse_preset_fields();
    if (job_.has_torch()) refuse_inputs();
    if (job_.has_paddle() || !(job_.has_model() || job_.has_torch())) return;
    check_labels();
    if (job_.has_model()) check_features();
  }

 private:
  void check_reading() {
    problems_.check_range("data.batch_size", data_.batch_size(), 1, kMaxBatchSize);
    problems_.check_range("data.max_bad_rows", data_.max_bad_rows(), 0, kUnlimited);
    problems_.check_range("data.read_timeout_seconds", data_.read_timeout_seconds(), 1,
                          kMaxTimeoutSeconds);
    if (!(data_.validation_fraction() >= 0 && data_.validation_fraction() < 1)) {
      problems_.add("data.validation_fraction",
                    fmt::format("is {}, but must be at least 0 and below 1, such as 0.1.",
                                data_.validation_fraction()));
    }
    problems_.check_fraction("data.negative_sample_rate", data_.negative_sample_rate());
    if (rules_of(data_) < kFirstRules || rules_of(data_) > kNewestRules) {
      problems_.add("data.rules",
                    fmt::format("is {}, but must be {} or {}. If the job is from a newer release, "
                                "upgrade Lockstep.",
                                data_.rules(), kFirstRules, kNewestRules));
    }
    if (!is_known_encoding(data_.encoding())) {
      problems_.add("data.encoding", unknown_encoding(data_.encoding()));
    }
    if (!data_.has_lanes()) return;
    problems_.check_range("data.lanes", data_.lanes(), 1, kMaxLanes);
    if (!job_.has_paddle() && data_.lanes() > data_.batch_size()) {
      problems_.add("data.lanes",
                    fmt::format("is {}, but each lane must give a row to a batch of {}. Lower "
                                "it, or raise data.batch_size.",
                                data_.lanes(), data_.batch_size()));
    }
  }

  bool check_sizes() {
    const auto names_in = [](const auto& entries) {
      size_t names = 0;
      for (const auto& entry : entries) names += std::max(entry.name_size(), 1);
      return names;
    };
    size_t dense_values = 0;
    for (const Data::Dense& dense : data_.dense()) {
      dense_values += dense.name_size() * std::clamp<int64_t>(dense.width(), 0, kMaxWidth);
    }
    bool fits = true;
    const auto check = [&](const char* field, size_t count, size_t limit, const char* what) {
      if (count <= limit) return;
      fits = false;
      problems_.add(field, fmt::format("has {} {}, and the limit is {}.", count, what, limit));
    };
    check("data.label", data_.label_size(), kMaxLabels, "entries");
    check("data.csv.columns", data_.csv().columns_size(), kMaxColumns, "names");
    check("data.multislot", names_in(data_.multislot().slot()), kMaxColumns, "slots");
    check("data",
          names_in(data_.dense()) + names_in(data_.sparse()) + names_in(data_.bucket()) +
              names_in(data_.time()) + names_in(data_.cross()) + names_in(data_.sequence()),
          kMaxInputs, "names under dense, sparse, bucket, time and cross");
    check("data.dense", dense_values, kMaxDenseValues, "values a row");
    return fits;
  }

  // Also learns the columns' names, where the job states them.
  void check_format() {
    if (data_.has_criteo()) columns_ = criteo_columns();
    for (const LineSlot& slot : is_libsvm() ? libsvm_slots() : std::vector<LineSlot>()) {
      columns_.push_back(slot.name);
      if (slot.is_float) float_slots_.insert(slot.name);
    }
    if (data_.has_csv()) {
      columns_.assign(data_.csv().columns().begin(), data_.csv().columns().end());
      const std::string& delimiter = data_.csv().delimiter();
      if (data_.csv().has_delimiter() && !is_delimiter(delimiter)) {
        problems_.add("data.csv.delimiter",
                      fmt::format("is {}, but {}", quote(delimiter), kDelimiterRule));
      }
      const std::string& mark = data_.csv().decimal_mark();
      if (!mark.empty() && mark != "." && mark != ",") {
        problems_.add("data.csv.decimal_mark",
                      fmt::format(R"(is {}, but must be "." or ",".)", quote(mark)));
      }
    }
    for (const Data::MultiSlot::Slot& slot : data_.multislot().slot()) {
      columns_.insert(columns_.end(), slot.name().begin(), slot.name().end());
      if (slot.type() == Data::MultiSlot::Slot::FLOAT) {
        float_slots_.insert(slot.name().begin(), slot.name().end());
      }
    }
    if (data_.has_multislot() && columns_.empty() && job_.has_model()) {
      problems_.add(
          "data.multislot",
          R"(lists no slots. Give them all in order, as in slot { name: "price" type: FLOAT }.)");
    }
    for (const std::string& name : columns_) {
      if (!known_.insert(name).second) {
        problems_.add(data_.has_csv() ? "data.csv.columns" : "data.multislot",
                      fmt::format("has {} twice. Rename one.", quote(name)));
      }
    }
  }

  void check_column(const std::string& field, const std::string& name) {
    if (columns_.empty() || known_.contains(name) || problems_.full()) return;
    if (has_columns(data_) && in_folders_.contains(name)) return;
    problems_.add(field,
                  fmt::format("there is no column {}. {}", quote(name), suggest(name, columns_)));
  }

  void check_labels() {
    if (data_.label().empty() && job_.has_model() && !ranks_items(job_.model())) {
      problems_.add("data.label", R"(is missing. Write label { name: "COLUMN" }.)");
    }
    for (int i = 0; i < data_.label_size(); ++i) {
      const Data::Label& label = data_.label(i);
      const std::string entry = fmt::format("data.label[{}]", i);
      if (label.name().empty()) {
        problems_.add(entry + ".name", "is missing. Name the column to predict.");
        continue;
      }
      check_column(entry + ".name", label.name());
      if (!labels_.insert(label.name()).second) {
        problems_.add(entry + ".name",
                      fmt::format("{} is listed twice. Remove one.", quote(label.name())));
      }
      if (label.numeric() && !label.positive().empty()) {
        problems_.add(entry + ".positive", "makes the label 1 or 0, so it cannot be numeric too.");
      }
      if (label.has_positive_above() && (label.numeric() || !label.positive().empty())) {
        problems_.add(entry + ".positive_above",
                      "cannot stand beside `positive` or `numeric`. Choose one.");
      }
      if (!std::isfinite(label.positive_above())) {
        problems_.add(entry + ".positive_above", "must be finite.");
      }
      if (label.numeric() ? !(std::abs(label.mean()) <= 1e30)
                          : label.has_mean() && !(label.mean() > 0 && label.mean() < 1)) {
        problems_.add(entry + ".mean",
                      label.numeric() ? "must be at most 1e30 in size."
                                      : "must lie between 0 and 1, unless the label is `numeric`.");
      }
      if (label.has_stddev() &&
          !(label.numeric() && label.stddev() >= 1e-30 && label.stddev() <= 1e30)) {
        problems_.add(entry + ".stddev", label.numeric()
                                             ? "must be from 1e-30 to 1e30."
                                             : "is only for a `numeric` label. Remove it.");
      }
    }
    if (data_.has_weight()) check_column("data.weight", data_.weight());
    if (data_.has_group()) check_holds_ids("data.group", data_.group());
    if (data_.has_group()) check_column("data.group", data_.group());
    if (data_.has_group() && has_columns(data_) && keyed_field(data_, data_.group()).ragged) {
      problems_.add("data.group", "is multi-valued, but a row belongs to one group.");
    }
  }

  void check_names(const std::string& entry, const Names& names, std::set<std::string>& used) {
    const std::string field = entry + ".name";
    if (names.empty()) problems_.add(field, "is missing. Name one column or more.");
    for (const std::string& name : names) {
      if (!derived_.contains(name) || !entry.starts_with("data.cross")) check_column(field, name);
      if (labels_.contains(name)) {
        problems_.add(field,
                      fmt::format("{} is the label, so it cannot be an input too.", quote(name)));
      }
      if (!used.insert(name).second) {
        problems_.add(field, fmt::format("{} is listed twice. Remove one.", quote(name)));
      }
    }
  }

  void check_holds_ids(const std::string& field, const std::string& name) {
    if (!float_slots_.contains(name)) return;
    problems_.add(field, fmt::format("{} is a FLOAT slot. List it under dense.", quote(name)));
  }

  void check_separator(const std::string& entry, const std::string& separator) {
    if (separator.empty() || separator.find('\0') != std::string::npos) {
      problems_.add(entry + ".separator", R"(must be text, such as "|" or " ".)");
    }
  }

  void check_features() {
    const auto has_parts = [](const Data::Time& time) { return !time.part().empty(); };
    if (data_.dense().empty() && data_.sparse().empty() && data_.bucket().empty() &&
        data_.cross().empty() && data_.sequence().empty() &&
        std::ranges::none_of(data_.time(), has_parts)) {
      problems_.add("data",
                    R"(names no inputs. Add dense { name: "A" } or sparse { name: "B" rows: N }.)");
    }
    std::set<std::string> dense;
    for (int i = 0; i < data_.dense_size(); ++i) {
      const std::string entry = fmt::format("data.dense[{}]", i);
      check_names(entry, data_.dense(i).name(), dense);
      check_dense(entry, data_.dense(i));
    }
    for (int i = 0; i < data_.sparse_size(); ++i) {
      const std::string entry = fmt::format("data.sparse[{}]", i);
      check_names(entry, data_.sparse(i).name(), tables_);
      check_sparse(entry, data_.sparse(i));
    }
    for (int i = 0; i < data_.sequence_size(); ++i) {
      const std::string entry = fmt::format("data.sequence[{}]", i);
      check_names(entry, data_.sequence(i).name(), tables_);
      check_sequence(entry, data_.sequence(i));
    }
    std::set<std::string> bucketed;
    for (int i = 0; i < data_.bucket_size(); ++i) {
      const std::string entry = fmt::format("data.bucket[{}]", i);
      check_names(entry, data_.bucket(i).name(), bucketed);
      check_bucket(entry, data_.bucket(i));
    }
    std::set<std::string> times;
    for (int i = 0; i < data_.time_size(); ++i) {
      const std::string entry = fmt::format("data.time[{}]", i);
      check_names(entry, data_.time(i).name(), times);
      check_time(entry, data_.time(i));
    }
    for (int i = 0; i < data_.cross_size(); ++i) {
      check_cross(fmt::format("data.cross[{}]", i), data_.cross(i));
    }
  }

  void check_dense(const std::string& entry, const Data::Dense& dense) {
    problems_.check_range(entry + ".width", dense.width(), 1, kMaxWidth);
    check_separator(entry, dense.separator());
    if (dense.mean().empty() && dense.stddev().empty()) return;
    const int64_t values = int64_t{dense.name_size()} * dense.width();
    if (!dense.standardize()) {
      problems_.add(entry + ".mean", "has no effect without standardize: true.");
    } else if (dense.mean_size() != values || dense.stddev_size() != values) {
      problems_.add(entry + ".mean",
                    fmt::format("and stddev must have {} values each. Leave both out to have them "
                                "measured.",
                                values));
    } else if (!all_finite(dense.mean()) || !all_finite(dense.stddev()) ||
               std::ranges::any_of(dense.stddev(), [](double x) { return x <= 0; })) {
      problems_.add(entry + ".stddev", "must be above 0, and it and mean must be finite.");
    }
  }

  void check_sparse(const std::string& entry, const Data::Sparse& sparse) {
    if (sparse.has_rows()) problems_.check_range(entry + ".rows", sparse.rows(), 1, kMaxTableRows);
    for (const std::string& name : sparse.name()) check_holds_ids(entry + ".name", name);
    check_separator(entry, sparse.separator());
    if (sparse.has_weights()) {
      check_column(entry + ".weights", sparse.weights());
      if (sparse.name_size() > 1) {
        problems_.add(entry + ".weights", "serves one name. Give each its own sparse entry.");
      }
    } else if (sparse.weighted() && !has_columns(data_) && !is_libsvm()) {
      problems_.add(entry + ".weighted",
                    R"(is for columns. Name the slot that holds the weights, as in weights: "W".)");
    } else if (sparse.weighted() && sparse.separator() == ":") {
      problems_.add(entry + ".separator", "cannot be the colon that stands before each weight.");
    }
  }

  void check_sequence(const std::string& entry, const Data::Sequence& sequence) {
    if (sequence.has_rows())
      problems_.check_range(entry + ".rows", sequence.rows(), 1, kMaxTableRows);
    problems_.check_range(entry + ".max_length", sequence.max_length(), 1, kMaxSequenceLength);
    check_separator(entry, sequence.separator());
    for (const std::string& name : sequence.name()) {
      check_holds_ids(entry + ".name", name);
      sequences_.insert(name);
    }
    if (sequence.times() && (sequence.has_rows() || sequence.has_table())) {
      problems_.add(entry + ".times", "have no table. Remove `rows` and `table`.");
    }
    if (is_libsvm())
      problems_.add(entry, "cannot be read from libsvm lines, which list no values in order.");
  }

  void check_bucket(const std::string& entry, const Data::Bucket& bucket) {
    problems_.check_range(entry + ".count", bucket.count(), 2, kMaxWidth);
    const auto& boundaries = bucket.boundaries();
    if (!all_finite(boundaries) ||
        std::ranges::adjacent_find(boundaries, std::greater_equal<>()) != boundaries.end()) {
      problems_.add(entry + ".boundaries", "must be finite, and each above the one before.");
    }
    for (const std::string& name : bucket.name()) {
      if (derived_.insert(bucket_name(name)).second) claim_table(entry, bucket_name(name));
    }
  }

  void check_time(const std::string& entry, const Data::Time& time) {
    if (!has_columns(data_)) problems_.add(entry, "is for columns, as in CSV or Parquet.");
    if (time.has_format() && time.has_unit()) {
      problems_.add(entry + ".unit", "is for Unix times, which have no `format`. Remove one.");
    }
    if (time.has_format() && !is_time_format(time.format())) {
      problems_.add(
          entry + ".format",
          fmt::format("is {}, but must be made of %Y, %y, %m, %b, %B, %d, %a, %A, %H, %I, "
                      "%p, %M and %S, each at most once.",
                      quote(time.format())));
    }
    const std::set<int> parts(time.part().begin(), time.part().end());
    if (std::ssize(parts) < time.part_size()) {
      return problems_.add(entry + ".part", "lists one twice. Remove one.");
    }
    for (const std::string& name : time.name()) {
      for (const int part : parts) {
        const std::string input = time_part_name(name, part);
        if (derived_.insert(input).second) claim_table(entry, input);
      }
    }
  }

  void check_cross(const std::string& entry, const Data::Cross& cross) {
    std::set<std::string> used;
    check_names(entry, cross.name(), used);
    if (cross.name_size() == 1) problems_.add(entry + ".name", "must list two columns or more.");
    for (const std::string& name : cross.name()) check_holds_ids(entry + ".name", name);
    for (const std::string& name : cross.name()) {
      if (sequences_.contains(name))
        problems_.add(entry + ".name",
                      fmt::format("{} is a sequence, which cannot be crossed.", quote(name)));
    }
    if (cross.has_rows()) problems_.check_range(entry + ".rows", cross.rows(), 1, kMaxTableRows);
    if (cross.name_size() > 1) claim_table(entry, cross_name(cross));
  }

  void claim_table(const std::string& entry, const std::string& name) {
    if (tables_.insert(name).second) return;
    problems_.add(entry, fmt::format("makes an input {}, and there is one already.", quote(name)));
  }

  // A Paddle program says itself what it reads.
  void refuse_preset_fields() {
    const auto refuse = [&](const char* field, bool given) {
      if (given) problems_.add(field, "is for presets, and has no effect on a Paddle program.");
    };
    refuse("data.weight", data_.has_weight());
    refuse("data.bucket", !data_.bucket().empty());
    refuse("data.time", !data_.time().empty());
    refuse("data.negative_sample_rate", data_.negative_sample_rate() < 1);
    refuse("data.cross", !data_.cross().empty());
    refuse("data.sequence", !data_.sequence().empty());
    refuse("data.libsvm", is_libsvm());
    refuse("data.libffm", data_.has_libffm());
    refuse("data.dense.standardize", std::ranges::any_of(data_.dense(), &Data::Dense::standardize));
  }

  // The module says which columns it reads, and how.
  void refuse_inputs() {
    const auto refuse = [&](const char* field, bool given) {
      if (given)
        problems_.add(field, "is for presets. A module from PyTorch reads its own columns.");
    };
    refuse("data.dense", !data_.dense().empty());
    refuse("data.sparse", !data_.sparse().empty());
    refuse("data.bucket", !data_.bucket().empty());
    refuse("data.time", !data_.time().empty());
    refuse("data.cross", !data_.cross().empty());
    refuse("data.sequence", !data_.sequence().empty());
    refuse("data.weight", data_.has_weight());
    refuse("data.negative_sample_rate", data_.negative_sample_rate() < 1);
    if (!has_columns(data_))
      problems_.add("data", "must be CSV, JSON Lines or Parquet for a module from PyTorch.");
  }

  bool is_libsvm() const { return data_.has_libsvm() || data_.has_libfm(); }

  const Job& job_;
  const Data& data_;
  const std::set<std::string>& in_folders_;
  JobProblems& problems_;
  std::vector<std::string> columns_;
  std::set<std::string> known_;
  std::set<std::string> float_slots_;
  std::set<std::string> labels_;
  // Buckets, and the parts of times.
  std::set<std::string> derived_;
  std::set<std::string> tables_;
  std::set<std::string> sequences_;
};

}  // namespace

void validate_data(const Job& job, const std::set<std::string>& in_folders, JobProblems& problems) {
  DataValidator(job, in_folders, problems).run();
}

bool is_delimiter(std::string_view text) {
  return !text.empty() && text.find_first_of("\"\r\n") == text.npos && is_utf8(text);
}

}  // namespace lockstep
