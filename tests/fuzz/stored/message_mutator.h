// Changes a protobuf message field by field, so that the result still parses.
#pragma once

#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace google::protobuf {
class FieldDescriptor;
class Message;
}  // namespace google::protobuf

namespace lockstep::fuzz {

// libFuzzer's own changes, to at most `limit` bytes.
std::string mutate_bytes(std::string bytes, size_t limit);
// Without complaints in the log, and whether or not required fields are there.
bool parse_text(std::string_view text, google::protobuf::Message& message);

// It remembers the strings and small messages of all that it has seen, and draws on those.
class MessageMutator {
 public:
  using Field = google::protobuf::FieldDescriptor;
  using Message = google::protobuf::Message;

  void seed(unsigned seed) { random_.seed(seed); }
  // From 0 to `count` - 1.
  int below(size_t count) { return static_cast<int>(random_() % count); }

  // Changes one field, at any depth.
  void mutate(Message& root);

 private:
  void list_parts(Message& message, std::vector<Message*>& parts);
  void remember(const Field* field, std::string value);
  void rearrange(Message& message, const Field* field);
  // `index` is -1 for a field that is not repeated.
  void change(Message& message, const Field* field, int index);
  int64_t integer_after(int64_t old);
  double real();
  std::string remembered(const Field* field);

  std::minstd_rand random_;
  std::map<const Field*, std::vector<std::string>> seen_;
};

// Each target that links the mutator defines this. The result is cut to `limit` bytes.
std::string mutated(std::string_view input, size_t limit, MessageMutator& mutator);

}  // namespace lockstep::fuzz
