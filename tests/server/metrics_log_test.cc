#include "worker/control/metrics_log.h"

#include <filesystem>
#include <map>

#include "tests/support/files.h"
#include "tests/support/test.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::map<fs::path, std::string> contents_of(const fs::path& folder) {
  std::map<fs::path, std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path()] = test::read_file(entry.path());
  }
  return files;
}

TEST_CASE("a rank that wakes after its generation adds no metrics") {
  const test::TempDir output;
  const test::TempDir staging;
  MetricsLog stale(output.path(), staging.path(), 0);
  stale.add({.step = 1, .loss = 0.7});
  const auto first = contents_of(output / "tensorboard");

  MetricsLog live(output.path(), staging.path(), 1);
  const auto before = contents_of(output.path());
  REQUIRE(before.size() == 3);
  CHECK(before.at(first.begin()->first) == first.begin()->second);
  stale.add({.step = 2, .loss = 0.6});
  CHECK(contents_of(output.path()) == before);
  live.add({.step = 2, .loss = 0.5});
  CHECK(contents_of(output.path()) != before);
}

}  // namespace
}  // namespace lockstep
