#include "data/events/next_item_job.h"

#include <fcntl.h>

#include <fmt/ranges.h>
#include <algorithm>
#include <bit>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "data/formats/printed_list.h"
#include "data/survey/draft_text.h"
#include "job/limits.h"
#include "job/rules.h"

namespace lockstep {
namespace {

using Events = std::span<const EventLog::Event>;

constexpr std::array kJobFiles{"job.pbtxt",      "items.csv", "train.csv",
                               "validation.csv", "eval.csv",  "histories.csv"};
// Ends the names of files until all are whole.
constexpr const char* kUnfinished = ".unfinished";
constexpr int64_t kLongestWindow = 200;
// A user needs a pair to train on, beside the two events that are held out.
constexpr size_t kFewestToValidate = 4;
// Of a row that is ranked for, so that it stays within the limit of a row's bytes.
constexpr size_t kLongestHistory = 10'000;

// As RFC 4180 says. A reader takes a line that opens with # for a comment.
std::string csv_cell(std::string_view text) {
  if (text.find_first_of(",\"\r\n#") == std::string_view::npos) return std::string(text);
  std::string cell = "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

class RowWriter {
 public:
  RowWriter(std::string path, const std::string& header)
      : path_(std::move(path)),
        file_(open_for_writing(path_ + kUnfinished, O_TRUNC)),
        text_(header + '\n') {}

  void add(const std::string& first, const std::string& second) {
    text_ += fmt::format("{},{}\n", csv_cell(first), csv_cell(second));
    ++rows_;
    if (text_.size() > 1 << 20) finish();
  }
  void finish() { write_all(file_, std::exchange(text_, {}), path_); }
  int64_t rows() const { return rows_; }

 private:
  std::string path_;
  Descriptor file_;
  std::string text_;
  int64_t rows_ = 0;
};

// The first that no item has in its name.
std::string separator_for(const EventLog& log) {
  for (const char* separator : {"|", ";", "^", "~", "\x1F"}) {
    const auto has_it = [&](const EventLog::Item& item) {
      return item.name.find(separator) != std::string::npos;
    };
    if (std::ranges::none_of(log.items(), has_it)) return separator;
  }
  throw InputError(
      "the items' names hold |, ;, ^, ~ and the unit separator, so none can join them. Give the "
      "items plainer ids");
}

// What the job's settings are chosen from.
struct LogShape {
  explicit LogShape(const EventLog& log) {
    std::array<int64_t, kLongestWindow + 1> users_by_length{};
    int64_t could_validate = 0;
    log.for_each_user([&](const std::string&, uint64_t, Events events) {
      ++users;
      firsts += std::ssize(events);
      ++users_by_length[std::min<size_t>(events.size() - 1, kLongestWindow)];
      could_validate += events.size() >= kFewestToValidate ? 1 : 0;
    });
    // Nearly all histories fit.
    for (int64_t longer = 0; window > 10 && (longer += users_by_length[window]) < users / 100;)
      --window;
    window = round_up(window, 10);
    // Enough to choose an epoch by, at the cost of few events.
    const auto wanted = static_cast<double>(std::clamp<int64_t>(firsts / 50, 1000, 20'000));
    validated_share = could_validate == 0 ? 0 : wanted / static_cast<double>(could_validate);
  }

  int64_t users = 0;
  // The events that are no repeats.
  int64_t firsts = 0;
  int64_t window = kLongestWindow;
  double validated_share = 0;
};

struct WrittenRows {
  int64_t train = 0;
  int64_t targets = 0;
  int64_t validation = 0;
  // For each item, its events in the training rows.
  std::vector<int64_t> counts;
};

std::string list_of(const EventLog& log, Events events, const std::string& separator) {
  std::vector<std::string_view> names;
  for (const EventLog::Event& event : events) names.push_back(log.items()[event.item].name);
  const std::string joined = fmt::format("{}", fmt::join(names, separator));
  // As one name in brackets would be read as a list of what is in them.
  const bool is_misread = printed_list(joined, kNewestRules) || joined.ends_with("...");
  return is_misread ? nlohmann::json(names).dump() : joined;
}

WrittenRows write_rows(const EventLog& log, const LogShape& shape, const std::string& separator,
                       const std::string& folder) {
  const std::string header = csv_cell(log.user_column()) + ',' + csv_cell(log.item_column());
  RowWriter train(folder + "/train.csv", header);
  RowWriter validation(folder + "/validation.csv", header);
  RowWriter eval(folder + "/eval.csv", header);
  RowWriter histories(folder + "/histories.csv", header);
  WrittenRows written{.counts = std::vector<int64_t>(log.items().size())};
  log.for_each_user([&](const std::string& user, uint64_t key, Events events) {
    const auto add = [&](RowWriter& to, Events part) {
      to.add(user, list_of(log, part.last(std::min(part.size(), kLongestHistory)), separator));
    };
    if (events.size() > 1) add(eval, events);
    events = events.first(events.size() - 1);
    if (!events.empty()) add(histories, events);
    if (events.size() + 1 >= kFewestToValidate && Random({key}).uniform() < shape.validated_share) {
      add(validation, events);
      events = events.first(events.size() - 1);
    }
    for (const EventLog::Event& event : events) ++written.counts[event.item];
    // A long history is cut into windows, from its end, each of which opens with the last of the
    // one before.
    while (events.size() > 1) {
      const Events window = events.last(std::min<size_t>(events.size(), shape.window + 1));
      add(train, window);
      written.targets += std::ssize(window) - 1;
      events = events.first(events.size() - window.size() + 1);
    }
  });
  for (RowWriter* file : {&train, &validation, &eval, &histories}) file->finish();
  written.train = train.rows();
  written.validation = validation.rows();
  return written;
}

// The most frequent come first, and so are what a user without a history gets.
void write_catalogue(const EventLog& log, const std::vector<int64_t>& counts,
                     const std::string& path) {
  std::vector<size_t> order(counts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t item) { return counts[item]; });
  RowWriter file(
      path, csv_cell(log.item_column()) + (log.item_column() == "count" ? ",events" : ",count"));
  for (const size_t item : order) file.add(log.items()[item].name, std::to_string(counts[item]));
  file.finish();
}

std::string job_text(const EventLog& log, const LogShape& shape, const WrittenRows& rows,
                     const std::string& separator) {
  // Fewer events for each item need more dropout, and more events bear larger batches and models.
  const double events_an_item =
      static_cast<double>(rows.targets) / static_cast<double>(log.items().size());
  const double dropout = events_an_item < 40 ? 0.5 : (events_an_item < 150 ? 0.3 : 0.2);
  const int64_t targets_a_step = std::clamp<int64_t>(rows.targets / 100, 256, 16'384);
  const auto batch =
      std::bit_floor<uint64_t>(std::max<int64_t>(targets_a_step * rows.train / rows.targets, 16));
  const int64_t epochs =
      std::clamp<int64_t>(std::llround(3e8 / static_cast<double>(rows.targets)), 3, 200);
  const bool stops = rows.validation > 0;
  const std::string item = job_literal(log.item_column());
  return fmt::format(
      R"(# Drafted by lockstep init from {events} events of {users} users and {items} items.
data {{
  train: "train.csv"
  # Each user's last event, after its history. Training never sees these events.
  eval: "eval.csv"
{validation}  items: "items.csv"
  csv {{ delimiter: "," quotes: true }}
  sequence {{ name: {item} max_length: {window}{separator} }}
  batch_size: {batch}
}}
model {{
  sasrec {{ sequence: {item} embedding_dim: 64 }}
  dropout: {dropout}
  softmax {{ negatives: {negatives} }}
}}
optimizer {{ adam {{ learning_rate: 0.002 beta2: 0.98 }} }}
epochs: {epochs}
{stopping})",
      fmt::arg("events", shape.firsts), fmt::arg("users", shape.users),
      fmt::arg("items", log.items().size()),
      fmt::arg("validation", stops ? "  # The event before it, of some users, for early "
                                     "stopping.\n  validation: \"validation.csv\"\n"
                                   : ""),
      fmt::arg("item", item), fmt::arg("window", shape.window),
      fmt::arg("separator", separator == "|" ? "" : " separator: " + job_literal(separator)),
      fmt::arg("batch", batch), fmt::arg("dropout", dropout), fmt::arg("negatives", 2048),
      fmt::arg("epochs", stops ? epochs : std::min<int64_t>(epochs, 20)),
      fmt::arg(
          "stopping",
          stops ? "early_stopping { metric: NDCG patience: 12 rate_factor: 0.5 rate_patience: 4 }\n"
                : ""));
}

}  // namespace

std::string write_next_item_job(const EventLogRequest& request, const std::string& folder) {
  for (const char* name : kJobFiles) {
    if (is_present(folder + '/' + name))
      throw InputError("{}/{} exists. Choose another folder with --to.", folder, name);
  }
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw InputError("cannot make the folder {}: {}", folder, error.message());
  try {
    const EventLog log(request, folder);
    const std::string separator = separator_for(log);
    const LogShape shape(log);
    const WrittenRows rows = write_rows(log, shape, separator, folder);
    if (rows.train == 0) {
      throw InputError(
          "no user in {} has three items: two to train on, and one to hold out. Check --user and "
          "--item",
          request.files);
    }
    write_catalogue(log, rows.counts, folder + "/items.csv");
    replace_file(folder + "/job.pbtxt" + kUnfinished, job_text(log, shape, rows, separator), false);
    for (const char* name : kJobFiles)
      std::filesystem::rename(folder + '/' + name + kUnfinished, folder + '/' + name);
    std::string summary = fmt::format("wrote {}/job.pbtxt, for {} events of {} users and {} items",
                                      folder, shape.firsts, shape.users, log.items().size());
    if (const int64_t repeats = log.events() - shape.firsts; repeats > 0)
      summary += fmt::format("; {} more repeat an item that their user has had", repeats);
    if (log.bad_rows() > 0) summary += fmt::format("; {} rows were bad", log.bad_rows());
    if (log.incomplete_rows() > 0) {
      summary += fmt::format(
          "; {} rows lacked a user, an item or a time, or had a word such as NA for one",
          log.incomplete_rows());
    }
    return summary;
  } catch (...) {
    for (const char* name : kJobFiles)
      std::filesystem::remove(folder + '/' + name + kUnfinished, error);
    throw;
  }
}

}  // namespace lockstep
