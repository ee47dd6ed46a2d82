#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "data/feed/input_set.h"
#include "data/feed/lane_reader.h"

namespace lockstep {

// Counts and saves bad rows, and remembers the labels that were seen.
class RowAudit {
 public:
  RowAudit(InputSet& input, const FeedOptions& options);

  void begin_epoch(int epoch, int64_t rejected_already);
  // Throws InputError at the first bad row past max_bad_rows.
  void review(const Window& window);
  int64_t rejected_in_epoch() const { return rejected_; }

  // Any thread may call this.
  std::vector<std::string> label_values() const;

 private:
  void reject(const ParsedChunk& chunk, const BadRow& row);
  void save_rejected();

  InputSet& input_;
  std::string path_;
  bool predicting_;
  std::string setting_;
  std::function<void(const RejectedRow&)> on_rejected_;
  bool has_saved_ = false;
  std::string unsaved_;
  int epoch_ = 0;
  int64_t rejected_ = 0;
  mutable std::mutex mutex_;
  std::set<std::string> labels_;
};

}  // namespace lockstep
