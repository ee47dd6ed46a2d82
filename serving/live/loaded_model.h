#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "comm/backends/backend.h"
#include "runtime/catalogue_ranker.h"
#include "runtime/predictor.h"
#include "runtime/state_patcher.h"
#include "serving/live/batcher.h"
#include "serving/live/serve_metrics.h"
#include "serving/requests/request_reader.h"

namespace lockstep {

struct ModelVersion {
  int64_t number = 1;
  // When its files were written, by the system's clock.
  int64_t written_ns = 0;
};

struct ServingOptions {
  DeviceId device;
  // If set, a row gets this many of the catalogue's best items, in place of its own score.
  int64_t top = 0;
};

// A model on its device, which deltas change in place. Any thread may score with it.
class LoadedModel {
 public:
  // `parameters` is null if the program brings its own. `metrics` must outlive it.
  LoadedModel(Job job, const TensorFile* parameters, ModelVersion version,
              const ServingOptions& options, ServeMetrics& metrics);

  ModelVersion version() const { return {number_, written_ns_}; }
  const std::vector<RequestReader::Input>& inputs() const { return reader_.inputs(); }
  int64_t width() const { return ranks_items() ? top_ : predictor_.width(); }
  bool ranks_items() const { return top_ > 0; }

  // All its rows are scored by one version, which the result names.
  InferResult score(const InferRequest& request);
  // Gives the seconds for which it held requests up. If it throws, the model is as it was, or torn.
  double apply(const TensorFile& delta, ModelVersion version);
  // A delta failed midway, so it is neither version. It refuses every request from then on.
  bool is_torn() const { return is_torn_; }

 private:
  void score_batch(std::span<Batcher::Work* const> batch);
  void add_results(const Batch& batch, const BatchLayout& layout, std::span<const float> values,
                   InferResult& all);
  void sample_keys(BatchPacker::Rows rows);

  Job job_;
  int64_t top_;
  ServeMetrics& metrics_;
  std::unique_ptr<Device> device_;
  HostGroup group_;
  JobSetup setup_;
  RequestReader reader_;
  State state_;
  Predictor predictor_;
  std::unique_ptr<CatalogueRanker> ranker_;
  StatePatcher patcher_;
  std::atomic<int64_t> number_;
  std::atomic<int64_t> written_ns_;
  std::atomic<bool> is_torn_ = false;
  Deadline next_sample_;
  Batcher batcher_;
};

}  // namespace lockstep
