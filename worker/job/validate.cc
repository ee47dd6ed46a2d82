#include "worker/job/validate.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "core/suggest.h"
#include "proto/job.pb.h"
#include "worker/feed/criteo_columns.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxBatchSize = int64_t{1} << 22;
constexpr int64_t kMaxLanes = 1024;
constexpr int64_t kMaxTableRows = std::numeric_limits<uint32_t>::max();
constexpr int64_t kMaxWidth = 65'536;
constexpr int64_t kMaxEmbeddingDim = 4096;
constexpr int64_t kMaxLayers = 64;
constexpr int64_t kMaxEpochs = 1'000'000;
constexpr int64_t kMaxTimeoutSeconds = 1'000'000;
constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

class Validator {
 public:
  explicit Validator(const Job& job) : job_(job), data_(job.data()) {}

  std::vector<JobProblem> run() && {
    check_range("epochs", job_.epochs(), 1, kMaxEpochs);
    check_range("strategy.bucket_bytes", job_.strategy().bucket_bytes(), 1, kUnlimited);
    check_recovery();
    check_reading();
    check_format();
    if (job_.has_model() == job_.has_paddle()) {
      add("model", "give either a preset, such as model { deepfm {} }, or a paddle { } program.");
    } else if (job_.has_model()) {
      check_label();
      check_features();
      check_model();
    } else if (!job_.paddle().has_main_program()) {
      add("paddle.main_program", "is missing. Name the ProgramDesc file.");
    }
    if (job_.has_optimizer()) check_optimizer("optimizer", job_.optimizer());
    if (job_.has_table_optimizer()) check_optimizer("table_optimizer", job_.table_optimizer());
    return std::move(problems_);
  }

 private:
  void add(std::string field, std::string message) {
    problems_.push_back({std::move(field), std::move(message)});
  }

  void check_range(const std::string& field, int64_t value, int64_t low, int64_t high) {
    if (value < low) add(field, fmt::format("is {}, but must be at least {}.", value, low));
    if (value > high) add(field, fmt::format("is {}, but must be at most {}.", value, high));
  }

  void check_not_negative(const std::string& field, double value) {
    if (value >= 0 && value <= std::numeric_limits<float>::max()) return;
    add(field, fmt::format("is {}, but must be a finite 32-bit number, 0 or more.", value));
  }

  void check_decay(const std::string& field, double value) {
    if (value >= 0 && value < 1) return;
    add(field, fmt::format("is {}, but must be at least 0 and below 1.", value));
  }

  void check_epsilon(const std::string& field, double value) {
    if (value >= std::numeric_limits<float>::min() && std::isfinite(value)) return;
    add(field, fmt::format("is {}, but must be above 0, such as 1e-8.", value));
  }

  void check_seconds(const std::string& field, double value) {
    if (value > 0 && value <= kMaxTimeoutSeconds) return;
    add(field,
        fmt::format("is {}, but must be above 0 and at most {}.", value, kMaxTimeoutSeconds));
  }

  void check_recovery() {
    check_range("checkpoint.every_steps", job_.checkpoint().every_steps(), 0, kUnlimited);
    check_not_negative("checkpoint.every_seconds", job_.checkpoint().every_seconds());
    check_range("checkpoint.keep", job_.checkpoint().keep(), 0, kUnlimited);
    const Recovery& recovery = job_.recovery();
    check_range("recovery.max_restarts", recovery.max_restarts(), 0, kUnlimited);
    if (recovery.has_min_ranks()) {
      check_range("recovery.min_ranks", recovery.min_ranks(), 1, kUnlimited);
    }
    check_seconds("recovery.stall_seconds", recovery.stall_seconds());
    check_seconds("recovery.wait_seconds", recovery.wait_seconds());
  }

  void check_reading() {
    check_range("data.batch_size", data_.batch_size(), 1, kMaxBatchSize);
    check_range("data.max_bad_rows", data_.max_bad_rows(), 0, kUnlimited);
    check_range("data.read_timeout_seconds", data_.read_timeout_seconds(), 1, kMaxTimeoutSeconds);
    if (!data_.has_lanes()) return;
    check_range("data.lanes", data_.lanes(), 1, kMaxLanes);
    if (job_.has_model() && data_.lanes() > data_.batch_size()) {
      add("data.lanes", fmt::format("is {}, but each lane must give a row to a batch of {}. Lower "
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
        add("data.csv.delimiter",
            fmt::format(R"(is {}, but must be one character, such as "," or "\t".)",
                        quote(delimiter)));
      }
      const std::string& mark = data_.csv().decimal_mark();
      if (!mark.empty() && mark != "." && mark != ",") {
        add("data.csv.decimal_mark", fmt::format(R"(is {}, but must be "." or ",".)", quote(mark)));
      }
    }
    for (const Data::MultiSlot::Slot& slot : data_.multislot().slot()) {
      columns_.insert(columns_.end(), slot.name().begin(), slot.name().end());
      if (slot.type() == Data::MultiSlot::Slot::FLOAT) {
        float_slots_.insert(slot.name().begin(), slot.name().end());
      }
    }
    if (data_.has_multislot() && columns_.empty() && job_.has_model()) {
      add("data.multislot",
          R"(lists no slots. Give them all in order, as in slot { name: "price" type: FLOAT }.)");
    }
    for (const std::string& name : columns_) {
      if (!known_.insert(name).second) {
        add(data_.has_csv() ? "data.csv.columns" : "data.multislot",
            fmt::format("has {} twice. Rename one.", quote(name)));
      }
    }
  }

  void check_column(const std::string& field, const std::string& name) {
    if (columns_.empty() || known_.contains(name)) return;
    add(field, fmt::format("there is no column {}. {}", quote(name), suggest(name, columns_)));
  }

  void check_label() {
    if (data_.label().name().empty()) {
      add("data.label", R"(is missing. Write label { name: "COLUMN" }.)");
    } else {
      check_column("data.label.name", data_.label().name());
    }
  }

  void check_names(const std::string& entry,
                   const google::protobuf::RepeatedPtrField<std::string>& names,
                   std::set<std::string>& used) {
    const std::string field = entry + ".name";
    if (names.empty()) add(field, "is missing. Name one column or more.");
    for (const std::string& name : names) {
      check_column(field, name);
      if (name == data_.label().name()) {
        add(field, fmt::format("{} is the label, so it cannot be an input too.", quote(name)));
      }
      if (!used.insert(name).second) {
        add(field, fmt::format("{} is listed twice. Remove one.", quote(name)));
      }
    }
  }

  void check_features() {
    if (data_.dense().empty() && data_.sparse().empty()) {
      add("data", R"(names no inputs. Add dense { name: "A" } or sparse { name: "B" rows: N }.)");
    }
    std::set<std::string> used;
    for (int i = 0; i < data_.dense_size(); ++i) {
      const std::string entry = fmt::format("data.dense[{}]", i);
      check_names(entry, data_.dense(i).name(), used);
      const bool one_value = data_.has_csv() || data_.has_criteo();
      check_range(entry + ".width", data_.dense(i).width(), 1, one_value ? 1 : kMaxWidth);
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
      check_range(entry + ".rows", sparse.rows(), 1, kMaxTableRows);
    } else {
      add(entry + ".rows",
          "is missing, and tables that grow are not supported. Write rows: N, with N a few times "
          "the number of distinct values, such as rows: 100000.");
    }
    for (const std::string& name : sparse.name()) {
      if (!float_slots_.contains(name)) continue;
      add(entry + ".name", fmt::format("{} is a FLOAT slot. List it under dense.", quote(name)));
    }
  }

  void check_layers(const std::string& field,
                    const google::protobuf::RepeatedField<int32_t>& widths) {
    if (widths.size() > kMaxLayers) add(field, fmt::format("has over {} layers.", kMaxLayers));
    for (const int32_t width : widths) check_range(field, width, 1, kMaxWidth);
  }

  void check_model() {
    const Model& model = job_.model();
    if (model.kind_case() == Model::KIND_NOT_SET) {
      add("model", "is empty. Choose a preset, such as model { deepfm {} }.");
    }
    check_range("model.dnn.embedding_dim", model.dnn().embedding_dim(), 1, kMaxEmbeddingDim);
    check_layers("model.dnn.hidden", model.dnn().hidden());
    check_range("model.deepfm.embedding_dim", model.deepfm().embedding_dim(), 1, kMaxEmbeddingDim);
    check_layers("model.deepfm.hidden", model.deepfm().hidden());
    check_range("model.dlrm.embedding_dim", model.dlrm().embedding_dim(), 1, kMaxEmbeddingDim);
    check_layers("model.dlrm.bottom", model.dlrm().bottom());
    check_layers("model.dlrm.top", model.dlrm().top());
  }

  void check_optimizer(const std::string& field, const Optimizer& optimizer) {
    if (optimizer.kind_case() == Optimizer::KIND_NOT_SET) {
      add(field, fmt::format("is empty. Choose one, such as {} {{ adam {{}} }}.", field));
    }
    check_not_negative(field + ".sgd.learning_rate", optimizer.sgd().learning_rate());
    const Optimizer::Adagrad& adagrad = optimizer.adagrad();
    check_not_negative(field + ".adagrad.learning_rate", adagrad.learning_rate());
    check_not_negative(field + ".adagrad.initial_accumulator", adagrad.initial_accumulator());
    check_epsilon(field + ".adagrad.epsilon", adagrad.epsilon());
    const Optimizer::Adam& adam = optimizer.adam();
    check_not_negative(field + ".adam.learning_rate", adam.learning_rate());
    check_decay(field + ".adam.beta1", adam.beta1());
    check_decay(field + ".adam.beta2", adam.beta2());
    check_epsilon(field + ".adam.epsilon", adam.epsilon());
  }

  const Job& job_;
  const Data& data_;
  std::vector<std::string> columns_;
  std::set<std::string> known_;
  std::set<std::string> float_slots_;
  std::vector<JobProblem> problems_;
};

}  // namespace

std::vector<JobProblem> validate_job(const Job& job) { return Validator(job).run(); }

}  // namespace lockstep
