#include "serving/live/follower.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/log.h"
#include "base/output_folder.h"
#include "base/storage.h"
#include "serving/live/refusal.h"
#include "store/patched_model.h"
#include "store/row_streams.h"
#include "store/stored_format.h"

namespace lockstep {
namespace {

constexpr auto kPinWait = std::chrono::minutes(10);
// A folder that has not changed for this long is not being copied.
constexpr auto kSettleTime = std::chrono::seconds(3);
// Before a skipped version is tried again. It doubles with each failure.
constexpr Clock::duration kFirstRetryPause = std::chrono::seconds(5);
constexpr Clock::duration kLongestRetryPause = std::chrono::minutes(5);

// ThreadSanitizer sees a timed lock only on the system's clock.
std::unique_lock<std::timed_mutex> lock_in_time(std::timed_mutex& mutex) {
  std::unique_lock lock(mutex, std::chrono::system_clock::now() + kPinWait);
  if (!lock) throw Refusal(Refusal::kOverloaded, "another version is still being loaded");
  return lock;
}

uint64_t checksum_of_model(const TensorFile& model) {
  std::vector<TensorSource> tensors;
  for (const auto& [name, tensor] : model.tensors()) tensors.push_back(copy_tensor(model, name));
  return safetensors_checksum(tensors, model.metadata());
}

}  // namespace

std::string Follower::folder_of(const Version& version) const {
  return OutputFolder(options_.published) / version.folder_name();
}

// It changes with the version's files, and with the one that it must fit.
uint64_t Follower::stamp_of(const Version& version) const {
  uint64_t stamp = status_of(folder_of(version)).changed_ns;
  for (const bool is_base : {false, true}) {
    const OutputFolder before(folder_of({.number = version.number - 1, .is_base = is_base}));
    stamp += status_of(before / kVersionFileName).version;
  }
  const OutputFolder folder(folder_of(version));
  for (const std::string& file :
       {folder / kVersionFileName, folder / kDeltaFileName, folder.model(), folder.job()}) {
    stamp += status_of(file).version;
  }
  return stamp;
}

void Follower::skip(int64_t number, uint64_t stamp, std::string reason) {
  Skipped& skipped =
      skipped_.try_emplace(number, Skipped{.report_after = after(kSettleTime)}).first->second;
  skipped.stamp = stamp;
  skipped.reason = std::move(reason);
  skipped.pause = std::clamp(2 * skipped.pause, kFirstRetryPause, kLongestRetryPause);
  skipped.retry_after = after(skipped.pause);
}

bool Follower::is_skipped(const Version& version) const {
  const auto skipped = skipped_.find(version.number);
  return skipped != skipped_.end() && Clock::now() < skipped->second.retry_after;
}

void Follower::review_skipped(Chain versions) {
  std::erase_if(skipped_, [&](const auto& skipped) {
    const auto version = std::ranges::find(versions, skipped.first, &Version::number);
    return version == versions.end() || stamp_of(*version) != skipped.second.stamp;
  });
  for (auto& [number, skipped] : skipped_) {
    if (Clock::now() < skipped.report_after || std::exchange(skipped.is_reported, true)) continue;
    service_.metrics().count_skipped_version();
    log_warning("version {} is skipped, and will be tried again: {}", number, skipped.reason);
  }
}

Follower::Chain Follower::newest_sound_chain(Chain versions) const {
  const auto is_usable = [&](const Version& version) { return !is_skipped(version); };
  for (; !versions.empty(); versions = versions.first(versions.size() - 1)) {
    const Chain chain = chain_of(versions);
    if (!chain.empty() && std::ranges::all_of(chain, is_usable)) return chain;
  }
  return {};
}

// Whether the version that is served is one of them.
bool Follower::has_served(Chain versions) const {
  if (!served_) return false;
  const auto same = std::ranges::find(versions, served_->number, &Version::number);
  if (same == versions.end()) return false;
  try {
    return read_version(folder_of(*same)).value_or(*served_).checksum == served_->checksum;
  } catch (const InputError&) {
    return true;
  }
}

// Someone has removed the served version, or a job has begun afresh there.
bool Follower::is_withdrawn(Chain versions) {
  if (versions.empty() || has_served(versions)) {
    withdrawal_.reset();
  } else if (!withdrawal_ || withdrawal_->first != versions.back().number) {
    withdrawal_ = {versions.back().number, after(kSettleTime)};
  }
  return withdrawal_ && Clock::now() >= withdrawal_->second;
}

// The last one's version.json, if its files are as they were published and it follows `loaded`.
Version Follower::checked(Chain chain, const Version& loaded) const {
  const OutputFolder folder(folder_of(chain.back()));
  const std::optional<Version> version = read_version(folder.path());
  if (!version || version->folder_name() != chain.back().folder_name())
    throw InputError("{} is missing or damaged", folder / kVersionFileName);
  if (version->parent_checksum.value_or(loaded.checksum) != loaded.checksum) {
    throw InputError("{} is of another run than version {}", folder.path(), loaded.number);
  }
  if (version->job_checksum && file_checksum(folder.job()) != *version->job_checksum)
    throw InputError("{} fails its checksum; to change the job, use --set", folder.job());
  const std::string file = version->is_base ? folder.model() : folder / kDeltaFileName;
  const std::optional<uint64_t> own =
      version->is_base ? version->checksum : version->delta_checksum;
  const bool is_sound =
      own ? file_checksum(file) == *own
          : checksum_of_model(PatchedModel(folder.path(), files_of(options_.published, chain))) ==
                version->checksum;
  if (!is_sound) throw InputError("{} fails its checksum", file);
  return *version;
}

// `model` has the versions before it, or is null. If this throws, the last one is skipped, and
// neither argument has changed unless the model is torn.
void Follower::add_last(Chain chain, std::shared_ptr<LoadedModel>& model, Version& version) {
  const Clock::time_point start = Clock::now();
  uint64_t stamp = 0;
  try {
    stamp = stamp_of(chain.back());
    const Version next = checked(chain, version);
    const OutputFolder folder(folder_of(next));
    const ModelVersion named{next.number, status_of(folder / kVersionFileName).modified_ns};
    double pause = 0;
    if (next.is_base) {
      const SafetensorsReader file = open_model(folder.model());
      model = std::make_shared<LoadedModel>(options_.load_job(folder.path()), &file, named,
                                            options_.serving, service_.metrics());
    } else {
      pause = model->apply(open_delta(folder / kDeltaFileName), named);
    }
    version = next;
    service_.metrics().note_update(seconds_since(start), pause);
    skipped_.erase(next.number);
  } catch (...) {
    skip(chain.back().number, stamp, current_error().what());
    throw;
  }
}

void Follower::replace(std::shared_ptr<LoadedModel> model, const Version& version) {
  if (model != service_.model()) retired_.push_back(service_.serve(std::move(model)));
  served_ = version;
  log_info("serving version {}, of partition {}", version.number, version.partition);
}

// The next look loads the newest sound version from its base.
void Follower::drop_torn(const std::shared_ptr<LoadedModel>& model, int64_t delta) {
  tearing_ = delta;
  if (model != service_.model()) return;
  served_.reset();
  retired_.push_back(service_.serve(nullptr));
  log_warning("version {} failed midway, so the model is loaded again: {}", delta,
              skipped_.at(delta).reason);
}

bool Follower::advance() {
  listed_ = list_versions(options_.published, listed_);
  const Chain versions = listed_;
  service_.metrics().note_versions(versions.empty() ? 0 : versions.back().number, is_pinned_);
  review_skipped(versions);
  if (is_pinned_) return false;
  const int64_t served = served_ ? served_->number : 0;
  const bool may_go_back = is_withdrawn(versions);
  Chain chain = newest_sound_chain(versions);
  // How many of them the served model has.
  std::optional<size_t> held;
  if (served + 1 != tearing_ && has_served(chain)) held = served - chain.front().number + 1;
  if (chain.empty() || (chain.back().number <= served && !(may_go_back && !held))) {
    // The next delta needs nothing else, so its base may be gone.
    const auto next = std::ranges::find(versions, served + 1, &Version::number);
    if (!served_ || next == versions.end() || next->is_base || is_skipped(*next)) {
      if (!served_) warn_once(fmt::format("waiting for a version in {}", options_.published));
      return false;
    }
    chain = {next, 1};
    held = 0;
  }
  std::shared_ptr<LoadedModel> model = held ? service_.model() : nullptr;
  Version version = held ? served_.value() : Version();
  try {
    // A new model takes all the deltas before it is served.
    for (size_t size = held.value_or(0) + 1; size <= (held ? *held + 1 : chain.size()); ++size)
      add_last(chain.first(size), model, version);
  } catch (...) {
    // It has been skipped.
    if (model && model->is_torn()) {
      drop_torn(model, version.number + 1);
      return true;
    }
  }
  if (version.number > served || (model && !held && may_go_back))
    replace(std::move(model), version);
  return true;
}

bool Follower::look() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(retired_, [](const auto& model) { return model.use_count() <= 1; });
  try {
    return advance();
  } catch (...) {
    warn_once(current_error().what());
    return false;
  }
}

void Follower::warn_once(const std::string& warning) {
  if (std::exchange(warning_, warning) != warning) log_warning("{}", warning);
}

void Follower::pin(int64_t number) {
  const auto lock = lock_in_time(mutex_);
  std::vector<Version> versions = list_versions(options_.published);
  const bool is_listed = std::ranges::count(versions, number, &Version::number) > 0;
  if (!served_ || served_->number != number || (is_listed && !has_served(versions))) {
    std::erase_if(versions, [&](const Version& version) { return version.number > number; });
    const Chain chain = chain_of(versions);
    if (chain.empty() || chain.back().number != number) {
      throw InputError("{} lacks version {}, or the base or a delta that it builds on",
                       options_.published, number);
    }
    std::shared_ptr<LoadedModel> model;
    Version version;
    for (size_t size = 1; size <= chain.size(); ++size) add_last(chain.first(size), model, version);
    replace(std::move(model), version);
  }
  is_pinned_ = true;
  log_info("version {} is pinned", number);
}

void Follower::unpin() {
  const auto lock = lock_in_time(mutex_);
  if (std::exchange(is_pinned_, false)) log_info("following {} again", options_.published);
}

}  // namespace lockstep
