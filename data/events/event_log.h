// Turns a log of events, of any size, into each user's items in the order of time.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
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
  };
  struct Event {
    // In items().
    uint32_t item;
    // Only its order counts. A double would round nanoseconds.
    long double time;
  };

  using Visitor =
      std::function<void(const std::string& user, uint64_t key, std::span<const Event>)>;

  // Reads the whole log. The files are in `folder`, without names, so that none outlives it.
  EventLog(const EventLogRequest& request, const std::string& folder);

  // As the log names them.
  const std::string& user_column() const { return user_column_; }
  const std::string& item_column() const { return item_column_; }
  // In the order of their first events.
  const std::vector<Item>& items() const { return items_; }
  int64_t events() const { return events_; }
  int64_t bad_rows() const { return bad_rows_; }
  // Those without a user, an item or a time.
  int64_t incomplete_rows() const { return incomplete_rows_; }

  // Gives only a user's first event with each item. Events at one time keep the log's order, or
  // its reverse if the log has the newest first.
  void for_each_user(const Visitor& visit) const;

 private:
  struct User {
    std::string name;
    uint64_t key;
    std::vector<Event> events;
  };
  struct Part {
    Descriptor file;
    size_t bytes = 0;
  };

  void read(const EventLogRequest& request);
  // With their events in the log's order.
  std::vector<User> users_in(const Part& part) const;

  std::string folder_;
  std::vector<Part> parts_;
  bool has_newest_first_ = false;
  std::string user_column_;
  std::string item_column_;
  std::vector<Item> items_;
  int64_t events_ = 0;
  int64_t bad_rows_ = 0;
  int64_t incomplete_rows_ = 0;
};

}  // namespace lockstep
