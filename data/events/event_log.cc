#include "data/events/event_log.h"

#include <fcntl.h>
#include <google/protobuf/text_format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include "base/error.h"
#include "base/file.h"
#include "base/storage.h"
#include "base/unnamed_file.h"
#include "data/batch_ids.h"
#include "data/feed/feed.h"
#include "data/formats/category.h"
#include "data/formats/rounded_ids.h"
#include "data/formats/time_text.h"
#include "data/survey/sample.h"
#include "data/survey/time_style.h"
#include "job/paths.h"

namespace lockstep {
namespace {

constexpr int64_t kEventsInPart = 4'000'000;
constexpr size_t kBufferedBytes = size_t{64} << 20;

// The user's name follows it in a part's file.
struct EventRecord {
  long double time;
  uint64_t user;
  uint32_t item;
  uint32_t name_bytes;
};

class TimeColumn {
 public:
  TimeColumn(const SampledColumn& column, DecimalMark mark)
      : mark_(mark), are_numbers_(column.holds_numbers()), rule_(style_of(column)) {}

  // NaN if it is missing. Only the order matters, so numbers may count anything.
  long double read(std::string_view text, const char*& fault) const {
    if (is_missing(text)) return std::nan("");
    if (const auto integer = are_numbers_ ? parse_whole_text<int64_t>(text) : std::nullopt)
      return *integer;
    const ExactNumber time = are_numbers_ ? parse_exact_number(text, mark_) : rule_.read(text);
    fault = is_rounded_id(text) ? "lost its last digits in a spreadsheet" : time.fault;
    return static_cast<long double>(time.value) + (are_numbers_ ? 0 : fraction_of_second(text));
  }

 private:
  // Values that are no times become bad rows.
  static Data::Time style_of(SampledColumn column) {
    constexpr int kMostStrays = 20;
    for (int i = 0; i < kMostStrays && column.counts.erase(stray_among_times(column)) > 0;) ++i;
    const std::optional<Data::Time> style = time_style_of(column, /*fewest=*/1);
    if (style || column.holds_numbers()) return style.value_or(Data::Time());
    throw InputError(
        "column {} holds no times, or ones that could be read in two ways. Write them as "
        "2024-05-01 08:00:00, or as numbers",
        quote(column.name));
  }

  DecimalMark mark_;
  bool are_numbers_;
  TimeRule rule_;
};

Data reading_of(const FileSample& sample, const EventLogRequest& request) {
  Data data;
  expect(google::protobuf::TextFormat::ParseFromString(sample.format, &data),
         "a sampled format parses");
  data.set_rules(kNewestRules);
  data.set_max_bad_rows(request.max_bad_rows);
  const std::string& encoding =
      request.text.encoding.empty() ? sample.encoding : request.text.encoding;
  if (!encoding.empty()) data.set_encoding(encoding);
  if (!request.text.pipe_command.empty()) data.set_pipe_command(request.text.pipe_command);
  return data;
}

// Ids that are one number are one key, and no program prints one fraction in two ways.
void require_one_spelling(const std::string& first, const std::string& other) {
  const std::optional<double> number =
      first == other ? std::nullopt : parse_whole_text<double>(first);
  if (!number || *number == std::floor(*number)) return;
  throw InputError(
      "the log has the ids {} and {}, which are one number. Write a letter before them, as in v{}",
      quote(first), quote(other), printable(other));
}

}  // namespace

EventLog::EventLog(const EventLogRequest& request, const std::string& folder) : folder_(folder) {
  read(request);
  int64_t falls = 0;
  for (const Part& part : parts_) {
    for (const User& user : users_in(part)) {
      if (!std::ranges::is_sorted(user.events, std::greater(), &Event::time)) return;
      falls += user.events.front().time > user.events.back().time ? 1 : 0;
    }
  }
  has_newest_first_ = falls > 0;
}

void EventLog::read(const EventLogRequest& request) {
  const std::vector<std::string> files = expand_path(request.files, ".");
  std::vector<std::string> wanted{request.user, request.item};
  if (!request.time.empty()) wanted.push_back(request.time);
  const FileSample sample = sample_files(files, wanted, request.text);
  if (sample.has_slots)
    throw InputError("{} has no columns. An event log is CSV, JSON Lines or Parquet", files[0]);
  BatchSchema schema;
  for (const size_t column : sample.named) {
    if (std::ranges::count(schema.kept, sample.columns[column].name) > 0) {
      throw InputError("--user, --item and --time must name different columns");
    }
    schema.kept.push_back(sample.columns[column].name);
  }
  user_column_ = schema.kept[0];
  item_column_ = schema.kept[1];
  schema.sparse = {{.name = user_column_, .keyed = true}, {.name = item_column_, .keyed = true}};
  std::optional<TimeColumn> times;
  if (!request.time.empty()) times.emplace(sample.columns[sample.named[2]], sample.decimal_mark);

  constexpr int64_t kMostParts = 512;
  parts_.resize(std::min(1 + sample.estimated_file_rows / kEventsInPart, kMostParts));
  for (Part& part : parts_) {
    part.file = unnamed_file_in(folder_);
    if (!part.file) throw InputError("cannot write in {}: {}", folder_, last_system_error());
  }
  std::vector<std::string> buffers(parts_.size());
  const auto flush = [&](size_t part) {
    write_all(parts_[part].file, buffers[part], folder_);
    parts_[part].bytes += buffers[part].size();
    buffers[part].clear();
  };
  int64_t bad_times = 0;
  Feed feed(
      reading_of(sample, request),
      {.files = files, .schema = schema, .batch_size = 8192, .bad_rows_setting = "--max-bad-rows"});
  const std::array<FieldIds, 2> fields{{{schema, 0}, {schema, 1}}};
  const uint64_t missing = category_key("");
  std::unordered_map<uint64_t, uint32_t> places;
  std::vector<uint64_t> keys;
  for (Batch batch = feed.next(); batch.rows > 0; feed.commit(), batch = feed.next()) {
    for (int64_t row = 0; row < batch.rows; ++row) {
      keys.clear();
      for (const FieldIds& field : fields) field.append(batch.data, feed.layout(), row, keys);
      const std::string* texts = batch.kept + row * std::ssize(schema.kept);
      const char* fault = nullptr;
      const long double time = times ? times->read(texts[2], fault) : 0;
      if (fault != nullptr && ++bad_times + feed.counts().rejected > request.max_bad_rows) {
        // What follows the first sentence is advice for a job.
        const std::string_view cause =
            std::string_view(fault).substr(0, std::string_view(fault).find(". "));
        throw InputError(
            "{}: the event of {} and {}: the time {} {}. Fix it, or skip it with --max-bad-rows",
            request.files, quote(texts[0]), quote(texts[1]), quote(texts[2]), cause);
      }
      if (fault != nullptr) continue;
      if (keys[0] == missing || keys[1] == missing || std::isnan(time)) {
        ++incomplete_rows_;
        continue;
      }
      const auto [place, is_new] = places.try_emplace(keys[1], items_.size());
      if (is_new) items_.push_back({texts[1]});
      require_one_spelling(items_[place->second].name, texts[1]);
      ++events_;
      const EventRecord record{time, keys[0], place->second,
                               static_cast<uint32_t>(texts[0].size())};
      const size_t part = record.user % parts_.size();
      buffers[part].append(reinterpret_cast<const char*>(&record), sizeof record).append(texts[0]);
      if (buffers[part].size() > kBufferedBytes / parts_.size()) flush(part);
    }
  }
  feed.finish_epoch();
  bad_rows_ = bad_times + feed.counts().rejected;
  for (size_t part = 0; part < parts_.size(); ++part) flush(part);
}

std::vector<EventLog::User> EventLog::users_in(const Part& part) const {
  std::string bytes(part.bytes, '\0');
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t got =
        pread(part.file.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(done));
    if (got <= 0) throw InputError("cannot read in {}: {}", folder_, last_system_error());
    done += got;
  }
  std::vector<User> users;
  std::unordered_map<uint64_t, size_t> places;
  EventRecord record{};
  for (size_t at = 0; at < bytes.size(); at += sizeof record + record.name_bytes) {
    std::memcpy(&record, bytes.data() + at, sizeof record);
    const std::string name = bytes.substr(at + sizeof record, record.name_bytes);
    const auto [place, is_new] = places.try_emplace(record.user, users.size());
    if (is_new) users.push_back({name, record.user});
    require_one_spelling(users[place->second].name, name);
    users[place->second].events.push_back({record.item, record.time});
  }
  return users;
}

void EventLog::for_each_user(const Visitor& visit) const {
  std::vector<bool> is_had(items_.size());
  for (const Part& part : parts_) {
    for (User& user : users_in(part)) {
      if (has_newest_first_) std::ranges::reverse(user.events);
      std::ranges::stable_sort(user.events, {}, &Event::time);
      std::vector<Event> firsts;
      for (const Event& event : user.events) {
        if (!is_had[event.item]) firsts.push_back(event);
        is_had[event.item] = true;
      }
      for (const Event& event : firsts) is_had[event.item] = false;
      visit(user.name, user.key, firsts);
    }
  }
}

}  // namespace lockstep
