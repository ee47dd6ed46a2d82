#include "runtime/catalogue_ranker.h"

#include <algorithm>

#include "base/log.h"
#include "base/storage.h"
#include "core/lists.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

Retrieval retrieval_in(const JobSetup& setup) {
  if (!setup.job().data().has_items())
    throw InputError("the job has no data.items; set it to the file of a catalogue");
  return setup.program().retrieval().value();
}

StepLoopOptions item_loop_options(const JobSetup& items, int64_t rows) {
  StepLoopOptions options = items.step_loop_options(Mode::kPredict);
  options.compile.row_capacity = rows;
  return options;
}

}  // namespace

CatalogueRanker::CatalogueRanker(const JobSetup& setup, State& state, int64_t top,
                                 int64_t rows_at_once)
    : retrieval_(retrieval_in(setup)),
      schema_(setup.program().schema()),
      current_(setup.catalogue()),
      items_(setup.up_to_layer(Retrieval::kItemLayer)),
      items_in_batch_(std::clamp<int64_t>(current_->items->size(), 64, 8192)),
      device_(state.group().device()),
      top_(top),
      rows_at_once_(rows_at_once),
      loop_(items_.program(), item_loop_options(items_, items_in_batch_), state) {}

// Every rank reads every item. If this throws, nothing has changed.
void CatalogueRanker::read_items() {
  const Data& data = items_.job().data();
  CurrentCatalogue now{current_->items, status_of(data.items()).version};
  if (now.version != current_->version)
    now.items = std::make_shared<Catalogue>(data.items(), data, schema_.sparse[retrieval_.item]);
  const CatalogueFile file(data.items(), data, items_.program().schema(), retrieval_.item);
  const auto allocate = [this](int64_t bytes) { return device_.allocate_pinned(bytes); };
  Feed feed(file.data, {.files = {file.path},
                        .schema = file.schema,
                        .batch_size = items_in_batch_,
                        .labels_optional = true});
  auto batches = std::make_unique<HeldBatches>(feed, allocate);
  if (status_of(file.path).version != now.version)
    throw InputError("the catalogue {} changed while it was read; replace it by renaming",
                     file.path);
  batches_ = std::move(batches);
  catalogue_ = now.items;
  *current_ = now;
  ranker_.reset();
}

void CatalogueRanker::refresh() {
  const uint64_t version = status_of(items_.job().data().items()).version;
  try {
    if (std::exchange(version_, version) != version || !batches_) read_items();
  } catch (const InputError& error) {
    if (!batches_) throw;
    log_warning("the items that were read before are ranked, since {}", error.what());
  }
  int64_t done = 0;
  const auto observe = [&](const CommittedStep& step) {
    const PlanOutput& vectors = step.plan.output(kScoresOutput);
    const int64_t width = vectors.type.dims[1];
    if (!ranker_) ranker_.emplace(device_, catalogue_->size(), width, top_, rows_at_once_);
    ranker_->set_items(std::exchange(done, done + step.batch.rows),
                       {reinterpret_cast<const float*>(step.outputs + vectors.offset),
                        static_cast<size_t>(step.batch.rows * width)});
  };
  loop_.run(*batches_, {.observe = observe});
  batches_->finish_epoch();
  expect(done == catalogue_->size(), "each item has a vector");
}

std::vector<RankQuery> CatalogueRanker::queries_of(const Batch& batch, const BatchLayout& layout,
                                                   const float* vectors, bool has_targets) const {
  const FieldIds own_item(schema_, retrieval_.item);
  const auto history =
      map_each(retrieval_.history, [&](int field) { return FieldIds(schema_, field); });
  std::vector<RankQuery> queries(batch.rows);
  std::vector<uint64_t> ids;
  std::vector<uint32_t> found;
  for (int64_t row = 0; row < batch.rows; ++row) {
    RankQuery& query = queries[row];
    query.vector = vectors + row * ranker_->width();
    ids.clear();
    found.clear();
    if (has_targets) own_item.append(batch.data, layout, row, ids);
    if (!ids.empty()) catalogue_->find(ids.back(), found);
    ids.clear();
    for (const FieldIds& field : history) field.append(batch.data, layout, row, ids);
    if (has_targets && schema_.sparse[retrieval_.item].ragged && !ids.empty()) ids.pop_back();
    for (const uint64_t id : ids) catalogue_->find(id, query.left_out);
    std::ranges::sort(query.left_out);
    // A target that is left out is never recommended. Of items that share a row, it counts as the
    // last.
    if (!found.empty() && !std::ranges::binary_search(query.left_out, found.back()))
      query.target = found.back();
  }
  return queries;
}

}  // namespace lockstep
