#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "data/formats/column_row.h"

namespace lockstep {

// Rows of one JSON object a line. A key that a row lacks is a missing value, as Spark writes null.
class JsonLinesFormat final : public RowFormat {
 public:
  // `rules` must outlive it.
  JsonLinesFormat(const ColumnRules& rules, std::string encoding)
      : rules_(rules), encoding_(std::move(encoding)) {}

  FileLayout inspect(std::string_view head, const std::string& name) const override;

 private:
  void note_unseen(const std::string& column, std::vector<std::string> keys,
                   const std::string& file) const;

  const ColumnRules& rules_;
  std::string encoding_;
  mutable std::mutex mutex_;
  mutable std::set<std::string> warned_of_;
  // Files that look alike share a parser.
  mutable std::map<std::tuple<std::vector<std::string>, std::vector<std::string>, FolderColumns>,
                   std::shared_ptr<const RowParser>>
      parsers_;
};

}  // namespace lockstep
