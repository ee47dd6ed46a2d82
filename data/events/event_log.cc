#include "data/events/event_log.h"

#include <fcntl.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <unordered_map>

#include "base/error.h"
#include "base/file.h"
#include "base/storage.h"
#include "data/batch_ids.h"
#include "data/feed/feed.h"
#include "data/formats/category.h"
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
  uint64_t user;
  double time;
  uint32_t item;
  uint32_t name_bytes;
};

class TimeColumn {
 public:
  TimeColumn(const SampledColumn& column, DecimalMark mark)
      : name_(column.name),
        mark_(mark),
        are_numbers_(column.holds_numbers()),
        rule_(style_of(column)) {}

  // NaN if it is missing. Only the order matters, so numbers may count anything.
  double read(std::string_view text) const {
    if (is_missing(text)) return std::nan("");
    const ExactNumber time = are_numbers_ ? parse_exact_number(text, mark_) : rule_.read(text);
    if (time.fault != nullptr)
      throw InputError("column {}: {} {}", quote(name_), quote(text), time.fault);
    return time.value;
  }

 private:
  static Data::Time style_of(const SampledColumn& column) {
    const std::optional<Data::Time> style = time_style_of(column, /*fewest=*/1);
    if (style || column.holds_numbers()) return style.value_or(Data::Time());
    throw InputError(
        "column {} holds no times, or ones that could be read in two ways. Write them as "
        "2024-05-01 08:00:00, or as numbers",
        quote(column.name));
  }

  std::string name_;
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

}  // namespace

EventLog::EventLog(const EventLogRequest& request, const std::string& folder)
    : folder_(folder + "/.events") {
  try {
    read(request);
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
    throw;
  }
}

EventLog::~EventLog() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::string EventLog::part_path(size_t part) const { return fmt::format("{}/{}", folder_, part); }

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

  std::filesystem::remove_all(folder_);
  std::filesystem::create_directories(folder_);
  parts_ = 1 + sample.estimated_file_rows / kEventsInPart;
  std::vector<std::string> buffers(parts_);
  const auto flush = [&](size_t part) {
    write_all(open_for_writing(part_path(part), O_APPEND), buffers[part], part_path(part));
    buffers[part].clear();
  };
  Feed feed(reading_of(sample, request), {.files = files, .schema = schema, .batch_size = 8192});
  const std::array<FieldIds, 2> fields{{{schema, 0}, {schema, 1}}};
  const uint64_t missing = category_key("");
  std::unordered_map<uint64_t, uint32_t> places;
  std::vector<uint64_t> keys;
  for (Batch batch = feed.next(); batch.rows > 0; feed.commit(), batch = feed.next()) {
    for (int64_t row = 0; row < batch.rows; ++row) {
      keys.clear();
      for (const FieldIds& field : fields) field.append(batch.data, feed.layout(), row, keys);
      const std::string* texts = batch.kept + row * std::ssize(schema.kept);
      const double time = times ? times->read(texts[2]) : 0;
      if (keys[0] == missing || keys[1] == missing || std::isnan(time)) {
        ++skipped_;
        continue;
      }
      const auto [place, is_new] = places.try_emplace(keys[1], items_.size());
      if (is_new) items_.push_back({texts[1]});
      ++items_[place->second].events;
      ++events_;
      const EventRecord record{keys[0], time, place->second,
                               static_cast<uint32_t>(texts[0].size())};
      const size_t part = record.user % parts_;
      buffers[part].append(reinterpret_cast<const char*>(&record), sizeof record).append(texts[0]);
      if (buffers[part].size() > kBufferedBytes / parts_) flush(part);
    }
  }
  feed.finish_epoch();
  skipped_ += feed.counts().rejected;
  for (size_t part = 0; part < parts_; ++part) flush(part);
}

void EventLog::for_each_user(
    const std::function<void(const std::string&, uint64_t, std::span<const Event>)>& visit) const {
  struct User {
    std::string name;
    uint64_t key;
    std::vector<Event> events;
  };
  for (size_t part = 0; part < parts_; ++part) {
    const std::string path = part_path(part);
    const std::string bytes = ReadableFile(path, status_of(path)).read(0, status_of(path).bytes);
    std::vector<User> users;
    std::unordered_map<uint64_t, size_t> places;
    EventRecord record{};
    for (size_t at = 0; at < bytes.size(); at += sizeof record + record.name_bytes) {
      std::memcpy(&record, bytes.data() + at, sizeof record);
      const auto [place, is_new] = places.try_emplace(record.user, users.size());
      if (is_new)
        users.push_back({bytes.substr(at + sizeof record, record.name_bytes), record.user});
      users[place->second].events.push_back({record.item, record.time});
    }
    for (User& user : users) {
      std::ranges::stable_sort(user.events, {}, &Event::time);
      visit(user.name, user.key, user.events);
    }
  }
}

}  // namespace lockstep
