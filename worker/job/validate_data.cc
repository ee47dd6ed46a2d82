#include <fmt/core.h>

#include <set>

#include "core/suggest.h"
#include "proto/job.pb.h"
#include "worker/feed/criteo_columns.h"
#include "worker/job/problems.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxBatchSize = int64_t{1} << 22;
constexpr int64_t kMaxLanes = 1024;
constexpr int64_t kMaxTableRows = std::numeric_limits<uint32_t>::max();

class DataValidator {
 public:
  DataValidator(const Job& job, JobProblems& problems)
      : job_(job), data_(job.data()), problems_(problems) {}

  void run() {
    check_reading();
    check_format();
    if (!job_.has_model() || job_.has_paddle()) return;
    check_label();
    check_features();
  }

 private:
  void check_reading() {
    problems_.check_range("data.batch_size", data_.batch_size(), 1, kMaxBatchSize);
    problems_.check_range("data.max_bad_rows", data_.max_bad_rows(), 0, kUnlimited);
    problems_.check_range("data.read_timeout_seconds", data_.read_timeout_seconds(), 1,
                          kMaxTimeoutSeconds);
    if (!data_.has_lanes()) return;
    problems_.check_range("data.lanes", data_.lanes(), 1, kMaxLanes);
    if (job_.has_model() && data_.lanes() > data_.batch_size()) {
      problems_.add("data.lanes",
                    fmt::format("is {}, but each lane must give a row to a batch of {}. Lower "
                                "it, or raise data.batch_size.",
                                data_.lanes(), data_.batch_size()));
    }
  }

  // Also learns the columns' names, where the job states them.
  void check_format() {
    if (data_.has_criteo()) columns_ = criteo_columns();
    if (data_.has_csv()) {
      columns_.assign(data_.csv().columns().begin(), data_.csv().columns().end());
      const std::string& delimiter = data_.csv().delimiter();
      if (data_.csv().has_delimiter() &&
          (delimiter.size() != 1 || delimiter.find_first_of("\"\r\n") == 0)) {
        problems_.add("data.csv.delimiter",
                      fmt::format(R"(is {}, but must be one character, such as "," or "\t".)",
                                  quote(delimiter)));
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
    if (columns_.empty() || known_.contains(name)) return;
    problems_.add(field,
                  fmt::format("there is no column {}. {}", quote(name), suggest(name, columns_)));
  }

  void check_label() {
    if (data_.label().name().empty()) {
      problems_.add("data.label", R"(is missing. Write label { name: "COLUMN" }.)");
    } else {
      check_column("data.label.name", data_.label().name());
    }
  }

  void check_names(const std::string& entry,
                   const google::protobuf::RepeatedPtrField<std::string>& names,
                   std::set<std::string>& used) {
    const std::string field = entry + ".name";
    if (names.empty()) problems_.add(field, "is missing. Name one column or more.");
    for (const std::string& name : names) {
      check_column(field, name);
      if (name == data_.label().name()) {
        problems_.add(field,
                      fmt::format("{} is the label, so it cannot be an input too.", quote(name)));
      }
      if (!used.insert(name).second) {
        problems_.add(field, fmt::format("{} is listed twice. Remove one.", quote(name)));
      }
    }
  }

  void check_features() {
    if (data_.dense().empty() && data_.sparse().empty()) {
      problems_.add("data",
                    R"(names no inputs. Add dense { name: "A" } or sparse { name: "B" rows: N }.)");
    }
    std::set<std::string> used;
    for (int i = 0; i < data_.dense_size(); ++i) {
      const std::string entry = fmt::format("data.dense[{}]", i);
      check_names(entry, data_.dense(i).name(), used);
      const bool one_value = data_.has_csv() || data_.has_criteo();
      problems_.check_range(entry + ".width", data_.dense(i).width(), 1, one_value ? 1 : kMaxWidth);
    }
    used.clear();
    for (int i = 0; i < data_.sparse_size(); ++i) {
      const std::string entry = fmt::format("data.sparse[{}]", i);
      check_names(entry, data_.sparse(i).name(), used);
      check_table(entry, data_.sparse(i));
    }
  }

  void check_table(const std::string& entry, const Data::Sparse& sparse) {
    if (sparse.has_rows()) {
      problems_.check_range(entry + ".rows", sparse.rows(), 1, kMaxTableRows);
    } else {
      problems_.add(
          entry + ".rows",
          "is missing, and tables that grow are not supported. Write rows: N, with N a few times "
          "the number of distinct values, such as rows: 100000.");
    }
    for (const std::string& name : sparse.name()) {
      if (!float_slots_.contains(name)) continue;
      problems_.add(entry + ".name",
                    fmt::format("{} is a FLOAT slot. List it under dense.", quote(name)));
    }
  }

  const Job& job_;
  const Data& data_;
  JobProblems& problems_;
  std::vector<std::string> columns_;
  std::set<std::string> known_;
  std::set<std::string> float_slots_;
};

}  // namespace

void validate_data(const Job& job, JobProblems& problems) { DataValidator(job, problems).run(); }

}  // namespace lockstep
