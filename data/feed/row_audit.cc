#include "data/feed/row_audit.h"

#include <fmt/format.h>

#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/retention.h"

namespace lockstep {
namespace {

// Each partition that has bad rows adds a list for each rank.
constexpr FolderLimit kRejectedLists{.prefix = "rejected-", .files = 10'000, .bytes = 256 << 20};

}  // namespace

RowAudit::RowAudit(InputSet& input, const FeedOptions& options)
    : input_(input),
      path_(options.rejected_path),
      predicting_(options.labels_optional),
      setting_(options.bad_rows_setting),
      on_rejected_(options.on_rejected) {
  // An earlier run's list may hold rows that have been mended.
  if (!path_.empty() && options.cursors.empty()) remove_rotating(path_);
}

void RowAudit::begin_epoch(int epoch, int64_t rejected_already) {
  epoch_ = epoch;
  rejected_ = rejected_already;
}

void RowAudit::review(const Window& window) {
  for (const ParsedChunk& chunk : window.chunks) {
    if (!window.resumed) {
      for (const BadRow& row : chunk.rows.bad) reject(chunk, row);
    }
    const std::scoped_lock lock(mutex_);
    for (const std::string& label : chunk.rows.label_values) {
      if (labels_.size() < kMaxLabelValues) labels_.insert(label);
    }
  }
  save_rejected();
}

void RowAudit::save_rejected() {
  if (unsaved_.empty()) return;
  append_rotating(path_, std::exchange(unsaved_, {}));
  if (!std::exchange(has_saved_, true)) {
    remove_oldest_files(std::filesystem::path(path_).parent_path(), kRejectedLists);
  }
}

void RowAudit::reject(const ParsedChunk& chunk, const BadRow& row) {
  const int64_t limit = input_.max_bad_rows();
  const bool tolerated = ++rejected_ <= limit && !row.fatal;
  // Every epoch has the same bad rows, so the first one alone reports them.
  if (tolerated && epoch_ > 0) return;
  InputFile& file = input_.file(chunk.id.file);
  const int64_t first = file.splittable() ? file.first_line(chunk.id.index) : chunk.first_line;
  const int64_t line = first + row.line;
  const std::string place = format_message("{}:{}", file.text_name(), line);
  if (!tolerated) save_rejected();
  if (row.fatal) throw InputError("{}: {}.", place, row.reason);
  if (predicting_) {
    throw InputError("{}: {}. Fix the row: predict skips none, so that its lines match the rows.",
                     place, row.reason);
  }
  if (setting_.empty()) throw InputError("{}: {}. Fix the row.", place, row.reason);
  if (!tolerated && limit == 0) {
    throw InputError("{}: {}. Fix the row, or set {} to skip such rows.", place, row.reason,
                     setting_);
  }
  if (!tolerated) {
    throw InputError("{}: {}. That is more bad rows than the {} that {} allows.", place, row.reason,
                     limit, setting_);
  }
  if (on_rejected_) {
    on_rejected_({place, row.reason});
  } else if (rejected_ == 1) {
    log_warning("{}: {}. Skipping this row and any others that are bad{}.", place, row.reason,
                path_.empty() ? "" : "; they are saved in " + printable(path_));
  }
  if (path_.empty()) return;
  unsaved_ += fmt::format("{:?}\t{}\t{:?}\n", fmt::format("{}:{}", file.text_name(), line),
                          printable(row.reason), row.text);
}

std::vector<std::string> RowAudit::label_values() const {
  const std::scoped_lock lock(mutex_);
  return {labels_.begin(), labels_.end()};
}

}  // namespace lockstep
