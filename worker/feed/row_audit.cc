#include "worker/feed/row_audit.h"

#include <fcntl.h>
#include <unistd.h>

#include "core/error.h"
#include "core/log.h"
#include "core/suggest.h"

namespace lockstep {

RowAudit::RowAudit(InputSet& input, const FeedOptions& options)
    : input_(input),
      path_(options.rejected_path),
      predicting_(options.labels_optional),
      on_rejected_(options.on_rejected) {
  // An earlier run's list may hold rows that have been mended.
  if (!path_.empty() && options.cursors.empty()) unlink(path_.c_str());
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
  if (!file_) file_ = open_for_writing(path_, O_APPEND);
  write_all(file_, std::exchange(unsaved_, {}), path_);
}

void RowAudit::reject(const ParsedChunk& chunk, const BadRow& row) {
  const int64_t limit = input_.max_bad_rows();
  const bool tolerated = ++rejected_ <= limit && !row.fatal;
  // Every epoch has the same bad rows, so the first one alone reports them.
  if (tolerated && epoch_ > 0) return;
  InputFile& file = input_.file(chunk.id.file);
  const int64_t first = file.splittable() ? file.first_line(chunk.id.index) : chunk.first_line;
  const std::string place = fmt::format("{}:{}", file.text_name(), first + row.line);
  if (!tolerated) save_rejected();
  if (row.fatal) throw InputError("{}: {}.", place, row.reason);
  if (predicting_) {
    throw InputError("{}: {}. Mend the row: predict skips none, so that its lines match the rows.",
                     place, row.reason);
  }
  if (!tolerated && limit == 0) {
    throw InputError("{}: {}. Mend the row, or set data.max_bad_rows to skip such rows.", place,
                     row.reason);
  }
  if (!tolerated) {
    throw InputError("{}: {}. That is more bad rows than the {} that data.max_bad_rows allows.",
                     place, row.reason, limit);
  }
  if (on_rejected_) {
    on_rejected_({place, row.reason});
  } else if (rejected_ == 1) {
    log_warning("{}: {}. Skipping this row and any others that are bad{}.", place, row.reason,
                path_.empty() ? "" : "; they are saved in " + path_);
  }
  if (path_.empty()) return;
  unsaved_ += fmt::format("{}\t{}\t{}\n", quote(place, place.size()), row.reason,
                          quote(row.text, row.text.size()));
}

std::vector<std::string> RowAudit::label_values() const {
  const std::scoped_lock lock(mutex_);
  return {labels_.begin(), labels_.end()};
}

}  // namespace lockstep
