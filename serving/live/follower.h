#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "serving/live/model_service.h"
#include "store/versions.h"

namespace lockstep {

// Keeps a service at the newest sound version of a published/ folder, or at a pinned one. A delta
// is applied in place. A base is loaded beside the model that is served, and then replaces it.
class Follower {
 public:
  struct Options {
    std::string published;
    ServingOptions serving;
    // Of a base's folder.
    std::function<Job(const std::string&)> load_job;
  };

  Follower(Options options, ModelService& service)
      : options_(std::move(options)), service_(service) {}

  // Takes one step toward that version, and logs what stands in the way. True if it should be
  // called again at once.
  bool look();
  // For any thread. Returns once that version is served, and throws if it cannot be.
  void pin(int64_t number);
  void unpin();

 private:
  using Chain = std::span<const Version>;

  struct Skipped {
    uint64_t stamp = 0;
    std::string reason;
    // A copy that is under way is no news.
    Deadline report_after;
    bool is_reported = false;
    // A fault may pass while the files stay the same, as EIO or an expired token does.
    Clock::duration pause{};
    Deadline retry_after;
  };

  std::string folder_of(const Version& version) const;
  uint64_t stamp_of(const Version& version) const;
  void skip(int64_t number, uint64_t stamp, std::string reason);
  bool is_skipped(const Version& version) const;
  void review_skipped(Chain versions);
  Chain newest_sound_chain(Chain versions) const;
  bool has_served(Chain versions) const;
  bool is_withdrawn(Chain versions);
  Version checked(Chain chain, const Version& loaded) const;
  void add_last(Chain chain, std::shared_ptr<LoadedModel>& model, Version& version);
  void replace(std::shared_ptr<LoadedModel> model, const Version& version);
  void drop_torn(const std::shared_ptr<LoadedModel>& model, int64_t delta);
  bool advance();
  void warn_once(const std::string& warning);

  Options options_;
  ModelService& service_;
  std::timed_mutex mutex_;
  bool is_pinned_ = false;
  std::optional<Version> served_;
  std::vector<Version> listed_;
  // By their numbers. They get another try after a pause, or once their files change.
  std::map<int64_t, Skipped> skipped_;
  // The delta that last tore a model. It is tried again only on a copy that is not served.
  int64_t tearing_ = 0;
  // While the folder lacks the served version: its newest, and when that will count as settled.
  std::optional<std::pair<int64_t, Deadline>> withdrawal_;
  // Until their requests have ended, so that none of those has to free one.
  std::vector<std::shared_ptr<LoadedModel>> retired_;
  std::string warning_;
};

}  // namespace lockstep
