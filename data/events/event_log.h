// Turns a log of events, of any size, into each user's items in the order of time.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/survey/sample_text.h"

namespace lockstep {

struct EventLogRequest {
  // A file, a folder or a glob.
  std::string files;
  // Columns. Without `time`, the rows' order is that of time.
  std::string user;
  std::string item;
  std::string time;
  int64_t max_bad_rows = 0;
  TextOptions text;
};

// Memory holds the distinct items and one part of the users' events. The other parts wait in files.
class EventLog {
 public:
  struct Item {
    std::string name;
    int64_t events = 0;
  };
  struct Event {
    // In items().
    uint32_t item;
    // Only its order counts.
    double time;
  };

  // Reads the whole log. The files go into `folder`, and are removed with the log.
  EventLog(const EventLogRequest& request, const std::string& folder);
  ~EventLog();
  EventLog(const EventLog&) = delete;
  EventLog& operator=(const EventLog&) = delete;

  // As the log names them.
  const std::string& user_column() const { return user_column_; }
  const std::string& item_column() const { return item_column_; }
  // In the order of their first events.
  const std::vector<Item>& items() const { return items_; }
  int64_t events() const { return events_; }
  // Rows that lack a user, an item or a time, or are bad.
  int64_t skipped() const { return skipped_; }

  // Events at one time keep the log's order.
  void for_each_user(const std::function<void(const std::string& user, uint64_t key,
                                              std::span<const Event>)>& visit) const;

 private:
  void read(const EventLogRequest& request);
  std::string part_path(size_t part) const;

  std::string folder_;
  size_t parts_ = 1;
  std::string user_column_;
  std::string item_column_;
  std::vector<Item> items_;
  int64_t events_ = 0;
  int64_t skipped_ = 0;
};

}  // namespace lockstep
