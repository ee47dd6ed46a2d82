// What one of very many ranks does before it trains.
#include <fmt/core.h>

#include <filesystem>

#include "base/control_groups.h"
#include "tests/data/fixture.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

// Runs ranks one at a time. Each begins again for every gather, and is told the earlier ones.
class RanksInTurn {
 public:
  struct Start {
    int64_t read_calls = 0;
    size_t gathers = 0;
    size_t sent_bytes = 0;
    size_t cursor_bytes = 0;
  };

  RanksInTurn(const Data& data, FeedOptions options, int ranks)
      : data_(data), options_(std::move(options)) {
    options_.batch_size = options_.lanes = options_.ranks = ranks;
    options_.gather = [this](const std::string& own) {
      start_.sent_bytes += own.size();
      if (start_.gathers == heard_.size()) throw Waiting{own};
      return heard_[start_.gathers++];
    };
  }

  // Of the last rank, up to its first committed batch.
  Start run() {
    for (;;) {
      std::vector<std::string> messages(options_.ranks);
      for (options_.rank = options_.ranks - 1; options_.rank >= 0; --options_.rank) {
        try {
          return start();
        } catch (Waiting& waiting) {
          messages[options_.rank] = std::move(waiting.message);
        }
      }
      heard_.push_back(std::move(messages));
    }
  }

 private:
  struct Waiting {
    std::string message;
  };

  Start start() {
    const auto reads = [] { return read_statistic("/proc/thread-self/io", "syscr:"); };
    start_ = {.read_calls = -reads()};
    Feed feed(data_, options_);
    start_.read_calls += reads();
    CHECK(feed.next().rows == 1);
    feed.commit();
    start_.cursor_bytes = feed.cursor().size();
    return start_;
  }

  const Data& data_;
  FeedOptions options_;
  std::vector<std::vector<std::string>> heard_;
  Start start_;
};

TEST_CASE_METHOD(FeedFixture, "with 100,000 files, a rank of 512 does less than one of 8") {
  constexpr int kFiles = 100'000;
  use("csv {} label { name: 'y' } dense { name: 'x' }");
  std::string linked;
  for (int i = 0; i < kFiles; ++i) {
    const std::string name = fmt::format("part-{}", i);
    if (i % 1000 == 0) {
      linked = dir.write(name, "y,x\n1,2\n");
    } else {
      std::filesystem::create_hard_link(linked, dir / name);
    }
    options.files.push_back(dir / name);
  }
  const RanksInTurn::Start few = RanksInTurn(*data, options, 8).run();
  const RanksInTurn::Start many = RanksInTurn(*data, options, 512).run();
  CHECK(many.gathers == few.gathers);
  CHECK(many.sent_bytes < few.sent_bytes / 32);
  CHECK(many.cursor_bytes < few.cursor_bytes / 16);
  if (few.read_calls == 0) skip("the kernel does not count a thread's reads");
  CHECK(few.read_calls > kFiles / 8);
  CHECK(many.read_calls < kFiles / 50);
}

}  // namespace
}  // namespace lockstep::test
