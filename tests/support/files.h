#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace lockstep::test {

// A new, empty folder that is removed with all that it holds.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  // Makes any missing folders, and returns the file's path.
  std::filesystem::path write(std::string_view name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);

// A file or folder under LOCKSTEP_TEST_DATA. Skips the test if the variable is not set, which
// does not work from within a CHECK.
std::filesystem::path test_data(std::string_view name);

}  // namespace lockstep::test
