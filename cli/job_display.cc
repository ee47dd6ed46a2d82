#include "cli/job_display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/log.h"
#include "base/output_folder.h"
#include "rpc/messages.h"

namespace lockstep {
namespace {

constexpr auto kLineInterval = std::chrono::seconds(5);
constexpr int kBarWidth = 16;
// It can last for hours, and rank 0's log has said so already.
constexpr const char* kWaitingText = "waiting for a partition";

void print(const std::string& text) { (void)std::fwrite(text.data(), 1, text.size(), stderr); }

double fraction_done(const control::ClusterStatus& status) {
  double sum = 0;
  int reading = 0;
  for (const control::RankStatus& rank : status.ranks()) {
    // A rank that was dealt no input says nothing about the others.
    const double fraction = rank.progress().fraction();
    if (fraction <= 0 || fraction >= 1) continue;
    sum += fraction;
    ++reading;
  }
  if (reading > 0) return sum / reading;
  return status.ranks().empty() ? 0 : std::clamp(status.ranks(0).progress().fraction(), 0.0, 1.0);
}

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string clock_time(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(seconds, 1e9));
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

JobDisplay::JobDisplay(const std::string& output)
    : tail_(OutputFolder(output).logs()),
      terminal_(isatty(STDERR_FILENO) != 0),
      next_line_(after(std::chrono::seconds(1))) {}

JobDisplay::~JobDisplay() { erase_bar(); }

void JobDisplay::erase_bar() {
  if (std::exchange(bar_shown_, false)) (void)std::fputs("\r\x1b[K", stderr);
}

void JobDisplay::show_news(const control::JobStatus& job) {
  const int unseen = std::min(job.restarts() - restarts_shown_, job.faults_size());
  restarts_shown_ = job.restarts();
  const std::string lines = tail_.read();
  if (unseen > 0 || !lines.empty()) erase_bar();
  for (int i = job.faults_size() - unseen; i < job.faults_size(); ++i) {
    log_warning("{}; restarting", Lines(job.faults(i)));
  }
  print(lines);
}

std::string JobDisplay::describe(const control::ClusterStatus& status) {
  const control::JobStatus& job = status.job();
  if (status.ranks().empty()) {
    if (job.state() == control::QUEUED) return "queued";
    return job.message().empty() ? "starting" : job.message().substr(0, job.message().find('\n'));
  }
  const control::RankProgress& progress = status.ranks(0).progress();
  std::string text = progress.phase().empty() ? "starting" : progress.phase();
  if (text == "training") {
    const double done = fraction_done(status);
    const double rate = progress.samples_per_s();
    text = fmt::format(
        "{:3.0f}% epoch {}  step {}  loss {:.4f}  {} rows/s", 100 * done, progress.epoch(),
        progress.step(), progress.loss(),
        rate < 10'000 ? fmt::format("{:.0f}", rate) : fmt::format("{:.0f}k", rate / 1000));
    if (progress.rows() > 0 && std::exchange(generation_, job.generation()) != job.generation()) {
      first_fraction_ = done;
      first_time_ = Clock::now();
    } else if (generation_ == job.generation() && done > first_fraction_) {
      const double left = seconds_since(first_time_) * (1 - done) / (done - first_fraction_);
      text += fmt::format("  {} left", clock_time(left));
    }
  }
  if (text == "waiting") text = kWaitingText;
  if (const int64_t held = job.partitions().held(); held > 0 && terminal_) {
    text += fmt::format("  ({} HELD)", held);
  }
  if (status.has_straggler() && job.state() == control::RUNNING) {
    text += fmt::format("  (rank {} {})", status.straggler().rank(), status.straggler().reason());
  }
  return text;
}

void JobDisplay::show(const control::ClusterStatus& status) {
  show_news(status.job());
  if (is_finished(status.job())) return;
  const std::string text = describe(status);
  if (terminal_) {
    const std::string filled(static_cast<size_t>(fraction_done(status) * kBarWidth), '#');
    const std::string bar = fmt::format("[{:.<{}}] {}", filled, kBarWidth, text);
    print("\r" + bar.substr(0, terminal_columns() - 1) + "\x1b[K");
    bar_shown_ = true;
  } else if (Clock::now() >= next_line_ && text != kWaitingText) {
    log_info("{}", text);
    next_line_ = after(kLineInterval);
  }
}

ExitStatus JobDisplay::conclude(const control::JobStatus& job) {
  show_news(job);
  erase_bar();
  if (!job.message().empty()) {
    write_log(job.state() == control::FAILED ? LogLevel::kError : LogLevel::kInfo, job.message());
  }
  const std::string& report = job.report();
  if (!report.empty()) fmt::print("{}{}", report, report.ends_with('\n') ? "" : "\n");
  return static_cast<ExitStatus>(job.exit_status());
}

}  // namespace lockstep
