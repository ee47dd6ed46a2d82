#include "data/feed/first_look.h"

#include <algorithm>
#include <cstring>

#include "data/feed/shared_work.h"

namespace lockstep {
namespace {

// Up to here, sharing the look saves less than it takes to agree on it.
constexpr size_t kFewFiles = 256;
constexpr size_t kSampledFiles = 32;

template <typename Value>
void write_value(std::string& to, const Value& value) {
  to.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <typename Value>
Value take_value(std::string_view& from) {
  expect(from.size() >= sizeof(Value), "a message between ranks is whole");
  Value value;
  std::memcpy(&value, from.data(), sizeof value);
  from.remove_prefix(sizeof value);
  return value;
}

// Copies have other inodes and times. A copy that the sample misses is compared when it is read.
bool see_the_same_files(const FeedOptions& options) {
  std::string versions;
  for (size_t i = 0; i < kSampledFiles; ++i) {
    const size_t file = i * (options.files.size() - 1) / (kSampledFiles - 1);
    write_value(versions, status_of(options.files[file]).version);
  }
  return std::ranges::count(options.gather(versions), versions) == options.ranks;
}

// Files are dealt to the ranks in turn. `look` writes its findings on each of this rank's, and
// `learn` takes those on every file from the front of a message, in the files' order.
void share_look(const FeedOptions& options, const std::function<void(size_t, std::string&)>& look,
                const std::function<void(size_t, std::string_view&)>& learn) {
  std::string own;
  for (size_t file = options.rank; file < options.files.size(); file += options.ranks)
    look(file, own);
  const std::vector<std::string> messages = options.gather(own);
  std::vector<std::string_view> left(messages.begin(), messages.end());
  for (size_t file = 0; file < options.files.size(); ++file) learn(file, left[file % left.size()]);
}

std::deque<InputFile> open_together(const FeedOptions& options, ReadSettings& settings) {
  const std::vector<std::string>& paths = options.files;
  std::vector<int64_t> sizes(paths.size());
  share_look(
      options, [&](size_t file, std::string& to) { write_value(to, status_of(paths[file]).bytes); },
      [&](size_t file, std::string_view& from) { sizes[file] = take_value<int64_t>(from); });
  const int64_t max_read = max_read_for(std::move(sizes));

  std::deque<InputFile> files;
  const auto look = [&](size_t number, std::string& to) {
    const InputFile file(paths[number], settings, max_read);
    write_value(to, file.facts());
    write_value(to, file.row_group_bytes().size());
    for (const int64_t bytes : file.row_group_bytes()) write_value(to, bytes);
  };
  share_look(options, look, [&](size_t number, std::string_view& from) {
    const auto facts = take_value<FileFacts>(from);
    std::vector<int64_t> groups(take_value<size_t>(from));
    for (int64_t& bytes : groups) bytes = take_value<int64_t>(from);
    files.emplace_back(paths[number], settings, max_read, facts, std::move(groups));
  });
  return files;
}

}  // namespace

std::deque<InputFile> open_files(const FeedOptions& options, ReadSettings& settings) {
  if (options.gather && options.ranks > 1 && options.files.size() > kFewFiles &&
      see_the_same_files(options)) {
    return open_together(options, settings);
  }
  std::deque<InputFile> files;
  FileList fingerprints;
  const int64_t max_read = max_read_for(options.files);
  for (const std::string& path : options.files)
    fingerprints.push_back(files.emplace_back(path, settings, max_read).known().fingerprint());
  require_same_on_all_ranks(options.files, fingerprints, options);
  return files;
}

}  // namespace lockstep
