#include "worker/feed/input_set.h"

#include <algorithm>

#include "core/log.h"
#include "proto/job.pb.h"
#include "worker/feed/formats/values.h"

namespace lockstep {
namespace {

constexpr int64_t kGuessedCompressionRatio = 3;
constexpr size_t kDealsKept = 4;

std::optional<FilterSpec> filter_of(const Data& data) {
  // Paddle's default is cat.
  const std::string_view command = trim(data.pipe_command());
  if (command.empty() || command == "cat") return std::nullopt;
  return FilterSpec{data.pipe_command(), data.pipe_folder(),
                    std::chrono::seconds(data.read_timeout_seconds())};
}

}  // namespace

InputSet::InputSet(const Data& data, const FeedOptions& options)
    : max_bad_rows_(data.max_bad_rows()),
      tagged_(rows_are_tagged(data)),
      cache_(data, options, settings_, spare_words_) {
  settings_.format = make_row_format(data, options.schema, options.labels_optional);
  settings_.filter = filter_of(data);
  spec_ = {.batch_size = options.batch_size,
           .lanes = options.lanes,
           .seed = options.seed,
           .shuffle = options.shuffle};
  for (const std::string& path : options.files) {
    const InputFile& file = files_.emplace_back(path, settings_);
    const int64_t ratio = file.compression() == Compression::kNone ? 1 : kGuessedCompressionRatio;
    spec_.files.push_back({file.stamp().bytes * ratio, file.splittable()});
  }
  set_range_bytes(choose_range_bytes(spec_.files, options.lanes));
  // A wrong header should stop the job now, and not when evaluation first reads the file.
  if (!files_.empty() && files_.front().splittable()) files_.front().layout();

  if (options.rank == 0 && !files_.empty() && std::ssize(files_) < options.lanes &&
      std::ranges::none_of(spec_.files, &FileSize::splittable)) {
    log_warning(
        "only {} of {} lanes have input, since a compressed, filtered or UTF-16 file such as {} "
        "cannot be shared. Split it into at least {} files, or save it as plain UTF-8.",
        files_.size(), options.lanes, files_.front().path(), options.lanes);
  }
}

void InputSet::resume(int epoch, std::vector<LaneWork> lanes) {
  resumed_ = {epoch, std::make_shared<const std::vector<LaneWork>>(std::move(lanes))};
}

std::shared_ptr<const LaneWork> InputSet::work(int epoch, int lane) {
  if (resumes(epoch)) {
    return {resumed_.second, &(*resumed_.second)[lane]};
  }
  const std::scoped_lock lock(mutex_);
  if (!recent_.contains(epoch)) {
    if (recent_.size() == kDealsKept) recent_.erase(recent_.begin());
    recent_[epoch] = std::make_shared<const std::vector<LaneWork>>(deal(spec_, epoch));
  }
  const Deal& dealt = recent_[epoch];
  return {dealt, &(*dealt)[lane]};
}

int64_t InputSet::bytes_dealt(LaneRange lanes) const {
  const std::vector<LaneWork> all = deal(spec_, 0);
  int64_t bytes = 0;
  for (int lane = lanes.first; lane < lanes.end; ++lane) {
    for (const ChunkId unit : all[lane].units) bytes += spec_.unit_bytes(unit);
  }
  return bytes;
}

}  // namespace lockstep
