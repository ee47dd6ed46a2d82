#include "serving/live/loaded_model.h"

#include <algorithm>
#include <limits>

#include "core/lists.h"
#include "frontends/layers/presets.h"
#include "runtime/state_files.h"
#include "serving/live/refusal.h"

namespace lockstep {
namespace {

constexpr auto kLongestWait = std::chrono::seconds(10);
// Looking keys up again costs as much as a small batch, so few rows are sampled.
constexpr auto kSampleInterval = std::chrono::seconds(1);
constexpr size_t kSampledRows = 64;
// Ranking costs as much for one row as for this many.
constexpr int64_t kRankedRows = 8;

// A preset names a table after its column, and a program's slots share its only one. Empty if
// neither holds.
std::string table_of(const SparseField& field, const std::vector<std::string>& tables,
                     bool is_preset) {
  if (!field.keyed || field.is_group) return "";
  if (field.source) return field.table;
  if (!is_preset) return tables.size() == 1 ? tables.front() : "";
  const auto found = std::ranges::find_if(
      tables, [&](const std::string& table) { return is_table_of(table, field); });
  return found == tables.end() ? "" : *found;
}

std::vector<uint64_t> keys_of(const BatchSchema& schema, int number, BatchPacker::Rows rows) {
  const SparseField& field = schema.sparse[number];
  const RowShape shape(schema);
  const int place = schema.sparse_column(number);
  std::vector<uint64_t> keys;
  for (const uint32_t* row : rows) {
    const uint32_t* ends = row + shape.dense + shape.ids;
    const uint32_t* first = field.ragged ? ends + shape.ragged + (place == 0 ? 0 : ends[place - 1])
                                         : row + shape.dense + place;
    const uint32_t* end = field.ragged ? ends + shape.ragged + ends[place]
                                       : first + int64_t{field.width} * field.words();
    for (; first < end; first += field.words()) keys.push_back(uint64_t{first[1]} << 32 | first[0]);
  }
  return keys;
}

}  // namespace

LoadedModel::LoadedModel(Job job, const TensorFile* parameters, ModelVersion version,
                         const ServingOptions& options, ServeMetrics& metrics)
    : job_(std::move(job)),
      top_(options.top),
      metrics_(metrics),
      device_(open_device(options.device)),
      group_(*device_),
      setup_(top_ > 0 ? JobSetup(job_, options.device.kind).for_users()
                      : JobSetup(job_, options.device.kind)),
      reader_(job_.data(), setup_.program().schema()),
      state_(group_),
      predictor_(setup_, state_),
      ranker_(top_ > 0 ? std::make_unique<CatalogueRanker>(setup_, state_, top_, kRankedRows)
                       : nullptr),
      patcher_(state_),
      number_(version.number),
      written_ns_(version.written_ns),
      batcher_([this](std::span<Batcher::Work* const> batch) { score_batch(batch); },
               Predictor::kMostRows) {
  load_saved_values(state_, setup_.program());
  if (parameters != nullptr) load_model(state_, *parameters, job_.has_model() && !ranker_);
  if (ranker_) ranker_->refresh();
}

InferResult LoadedModel::score(const InferRequest& request) {
  if (!ranker_ && request.outputs.contains(kItemsName))
    throw InputError("there is no output \"{}\"; start the server with --top", kItemsName);
  const ParsedRows rows = reader_.read(request);
  if (std::ssize(rows.starts) * top_ > kMaxInferItems)
    throw InputError("the answer would have over {} items; send fewer rows at a time",
                     kMaxInferItems);
  return batcher_.run(rows, after(kLongestWait));
}

void LoadedModel::add_results(const Batch& batch, const BatchLayout& layout,
                              std::span<const float> values, InferResult& all) {
  if (!ranker_) {
    all.scores.insert(all.scores.end(), values.begin(), values.end());
    return;
  }
  for (const Ranking& ranking :
       ranker_->rank(ranker_->queries_of(batch, layout, values.data(), false))) {
    const size_t end = all.scores.size() + top_;
    for (const RankedItem& found : ranking.best) {
      all.scores.push_back(found.score);
      all.items.emplace_back(ranker_->catalogue().name(found.item));
    }
    all.scores.resize(end, std::numeric_limits<float>::quiet_NaN());
    all.items.resize(end);
  }
}

void LoadedModel::score_batch(std::span<Batcher::Work* const> batch) {
  if (is_torn_) throw Refusal(Refusal::kNotReady, "the model is being loaded again; try again");
  InferResult all;
  const auto take = [&](const auto&... scored) { add_results(scored..., all); };
  std::vector<const uint32_t*> rows;
  size_t done = 0;
  for (const Batcher::Work* work : batch) {
    const size_t begin = rows.size();
    for (const uint32_t start : work->rows.starts) rows.push_back(work->rows.words.data() + start);
    const BatchPacker::Rows own = std::span(rows).subspan(begin);
    const SplitProgram* split = predictor_.split_for(own);
    if (split == nullptr) continue;
    predictor_.score(std::span(rows).subspan(done, begin - done), take);
    predictor_.score(*split, own, take);
    metrics_.count_shared(std::ssize(own));
    done = rows.size();
  }
  predictor_.score(std::span(rows).subspan(done), take);
  int64_t first = 0;
  for (Batcher::Work* work : batch) {
    const int64_t end = first + std::ssize(work->rows.starts) * width();
    work->result = {number_, width(), {all.scores.begin() + first, all.scores.begin() + end}};
    if (ranker_) work->result.items.assign(all.items.begin() + first, all.items.begin() + end);
    first = end;
  }
  metrics_.count_batch(std::ssize(rows));
  if (Clock::now() < next_sample_) return;
  next_sample_ = after(kSampleInterval);
  std::vector<const uint32_t*> sample;
  for (size_t i = 0; i < rows.size(); i += ceil_div(std::ssize(rows), int64_t{kSampledRows}))
    sample.push_back(rows[i]);
  sample_keys(sample);
}

void LoadedModel::sample_keys(BatchPacker::Rows rows) {
  const BatchSchema& schema = setup_.program().schema();
  const std::vector<std::string> tables = patcher_.growing_tables();
  for (int number = 0; number < std::ssize(schema.sparse); ++number) {
    const SparseField& field = schema.sparse[number];
    const std::string table = table_of(field, tables, job_.has_model());
    if (table.empty()) continue;
    const std::vector<uint64_t> keys = keys_of(schema, number, rows);
    metrics_.count_keys(field.name, std::ssize(keys), patcher_.count_unknown(table, keys));
  }
}

double LoadedModel::apply(const TensorFile& delta, ModelVersion version) {
  const StatePatcher::Patch patch = patcher_.read(delta);
  double seconds = 0;
  batcher_.between_batches([&] {
    const Clock::time_point start = Clock::now();
    patcher_.reserve(patch);
    is_torn_ = true;
    patcher_.apply(patch);
    if (ranker_) ranker_->refresh();
    is_torn_ = false;
    number_ = version.number;
    written_ns_ = version.written_ns;
    seconds = seconds_since(start);
  });
  return seconds;
}

}  // namespace lockstep
