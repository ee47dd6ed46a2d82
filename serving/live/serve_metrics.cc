#include "serving/live/serve_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <mutex>

#include "base/message.h"

namespace lockstep {

struct ServeMetrics::Families {
  template <typename Metric>
  prometheus::Family<Metric>& family(prometheus::detail::Builder<Metric> builder,
                                     const std::string& name, const char* help) {
    return builder.Name("lockstep_serve_" + name).Help(help).Register(registry);
  }
  prometheus::Family<prometheus::Counter>& counters(const std::string& name, const char* help) {
    return family(prometheus::BuildCounter(), name, help);
  }
  prometheus::Gauge& gauge(const std::string& name, const char* help) {
    return family(prometheus::BuildGauge(), name, help).Add({});
  }
  prometheus::Counter* outcome(const char* name) { return &requests.Add({{"outcome", name}}); }

  // So that a scrape sees each request, and each sample, whole.
  std::mutex mutex;
  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& requests =
      counters("requests_total", "Requests to score rows.");
  std::array<prometheus::Counter*, 4> outcomes = {outcome("scored"), outcome("invalid"),
                                                  outcome("refused"), outcome("failed")};
  prometheus::Histogram& latency =
      family(prometheus::BuildHistogram(), "request_seconds", "Of requests that were scored.")
          .Add({}, prometheus::Histogram::BucketBoundaries{0.00025, 0.0005, 0.001, 0.0025, 0.005,
                                                           0.01, 0.025, 0.05, 0.1, 0.25, 1, 10});
  prometheus::Counter& batches = counters("batches_total", "Batches that were scored.").Add({});
  prometheus::Counter& rows = counters("rows_total", "Rows that were scored.").Add({});
  prometheus::Counter& shared_rows =
      counters("shared_rows_total", "Rows whose user was computed once.").Add({});
  prometheus::Family<prometheus::Counter>& sampled_keys =
      counters("sampled_keys_total", "Keys in the batches that were sampled.");
  prometheus::Family<prometheus::Counter>& unknown_keys =
      counters("unknown_keys_total", "Sampled keys that the model lacks.");
  prometheus::Counter& skipped =
      counters("skipped_versions_total", "Versions that could not be used.").Add({});
  prometheus::Gauge& under_way = gauge("requests_under_way", "Of at most --max-requests.");
  prometheus::Gauge& version = gauge("version", "The version that is served, or 0.");
  prometheus::Gauge& age = gauge("version_age_seconds", "Time since it was written.");
  prometheus::Gauge& newest = gauge("newest_version", "The newest that is published.");
  prometheus::Gauge& pinned = gauge("pinned", "1 if a version is pinned.");
  prometheus::Gauge& update = gauge("update_seconds", "How long the latest version took to load.");
  prometheus::Gauge& pause = gauge("update_pause_seconds", "How long it held requests up.");
};

ServeMetrics::ServeMetrics() : families_(std::make_unique<Families>()) {}
ServeMetrics::~ServeMetrics() = default;

void ServeMetrics::count_request(Outcome outcome, double seconds) {
  const std::scoped_lock lock(families_->mutex);
  families_->outcomes.at(static_cast<size_t>(outcome))->Increment();
  if (outcome == Outcome::kScored) families_->latency.Observe(seconds);
}

void ServeMetrics::count_batch(int64_t rows) {
  families_->batches.Increment();
  families_->rows.Increment(static_cast<double>(rows));
}

void ServeMetrics::count_shared(int64_t rows) {
  families_->shared_rows.Increment(static_cast<double>(rows));
}

void ServeMetrics::count_keys(const std::string& column, int64_t sampled, int64_t unknown) {
  const prometheus::Labels labels = {{"column", printable(column)}};
  const std::scoped_lock lock(families_->mutex);
  families_->sampled_keys.Add(labels).Increment(static_cast<double>(sampled));
  families_->unknown_keys.Add(labels).Increment(static_cast<double>(unknown));
}

void ServeMetrics::count_skipped_version() { families_->skipped.Increment(); }

void ServeMetrics::note_update(double seconds, double pause_seconds) {
  families_->update.Set(seconds);
  families_->pause.Set(pause_seconds);
}

void ServeMetrics::note_versions(int64_t newest, bool is_pinned) {
  families_->newest.Set(static_cast<double>(newest));
  families_->pinned.Set(is_pinned ? 1 : 0);
}

std::string ServeMetrics::text(int64_t version, double age_seconds, int64_t requests) {
  const std::scoped_lock lock(families_->mutex);
  families_->version.Set(static_cast<double>(version));
  families_->age.Set(age_seconds);
  families_->under_way.Set(static_cast<double>(requests));
  return prometheus::TextSerializer().Serialize(families_->registry.Collect());
}

}  // namespace lockstep
