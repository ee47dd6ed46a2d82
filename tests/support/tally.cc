// Counts test cases in the form that scripts/test.sh adds up. Catch2 version 2 cannot skip.
#define CATCH_CONFIG_EXTERNAL_INTERFACES
#include <fmt/core.h>

#include <iostream>
#include <optional>
#include <string>

#include "tests/support/test.h"

#if LOCKSTEP_CATCH_VERSION == 3
#include <catch2/catch_test_case_info.hpp>
#include <catch2/internal/catch_test_failure_exception.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#endif

namespace lockstep::test {
namespace {

#if LOCKSTEP_CATCH_VERSION == 3
using Listener = Catch::EventListenerBase;
std::string name_of(const Catch::TestCaseStats& stats) { return stats.testInfo->name; }
#else
using Listener = Catch::TestEventListenerBase;
std::string name_of(const Catch::TestCaseStats& stats) { return stats.testInfo.name; }
#endif

std::optional<std::string> skip_reason;

class Tally : public Listener {
 public:
  using Listener::Listener;

  void testCaseEnded(const Catch::TestCaseStats& stats) override {
    if (stats.totals.assertions.failed > 0) {
      ++failed_;
    } else if (skip_reason) {
      ++skipped_;
      skip_lines_ += fmt::format("SKIPPED {} -- {}\n", name_of(stats), *skip_reason);
    } else {
      ++passed_;
    }
    skip_reason.reset();
  }

  void testRunEnded(const Catch::TestRunStats& /*stats*/) override {
    std::cout << fmt::format("{}{} passed, {} failed, {} skipped\n", skip_lines_, passed_, failed_,
                             skipped_);
  }

 private:
  int passed_ = 0;
  int failed_ = 0;
  int skipped_ = 0;
  std::string skip_lines_;
};

CATCH_REGISTER_LISTENER(Tally)

}  // namespace

void skip(const std::string& reason) {
  skip_reason = reason;
  // Catch2 takes this to mean that the test case is over; it records no failure of its own.
  throw Catch::TestFailureException{};
}

}  // namespace lockstep::test
