// What outlives a coordinator, in SQLite: its jobs with their members, its port and its secrets.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "proto/control.pb.h"

struct sqlite3;

namespace lockstep {

// A file that is damaged or from a newer release throws InputError, and other faults RunError.
// Thread-safe.
class JobStore {
 public:
  // `path` is absolute, or SQLite could take it for a URI. Unless `durable`, the contents survive
  // the process but not the host.
  JobStore(std::string path, bool durable);

  std::vector<control::JobRecord> jobs();
  void save(const control::JobRecord& job);
  void remove(int64_t job_id);

  // Empty if it was never set.
  std::string setting(const std::string& name);
  void set(const std::string& name, const std::string& value);

 private:
  // Returns the first column.
  std::vector<std::string> query(const char* sql, const std::vector<std::string>& values = {});
  [[noreturn]] void fail();
  [[noreturn]] void refuse_damage(const std::string& what) const;

  std::string path_;
  std::mutex mutex_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
};

}  // namespace lockstep
