#include "compiler/import/paddle/message_file.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "core/error.h"

namespace lockstep {
namespace {

namespace protobuf = google::protobuf;

constexpr size_t kMaxFileBytes = size_t{256} << 20;
constexpr int kMaxNesting = 64;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

class TextFaults : public protobuf::io::ErrorCollector {
 public:
  explicit TextFaults(const std::string& message_name)
      : unknown_prefix_("Message type \"" + message_name + "\" has no field named \"") {}

  void AddError(int line, int column, const std::string& message) override {
    if (first_error_.empty())
      first_error_ = fmt::format("{}:{}: {}", line + 1, column + 1, message);
  }
  // The parser reports a skipped field in no other way.
  void AddWarning(int /*line*/, int /*column*/, const std::string& message) override {
    if (!message.starts_with(unknown_prefix_)) return;
    const std::string rest = message.substr(unknown_prefix_.size());
    skipped_.push_back(rest.substr(0, rest.find('"')));
  }

  const std::string& first_error() const { return first_error_; }
  const std::vector<std::string>& skipped() const { return skipped_; }

 private:
  std::string unknown_prefix_;
  std::string first_error_;
  std::vector<std::string> skipped_;
};

// Tags and short lengths put control characters into every binary message that has content.
bool looks_like_text(std::string_view bytes) {
  return std::ranges::all_of(
      bytes, [](unsigned char c) { return c >= ' ' || c == '\n' || c == '\r' || c == '\t'; });
}

std::vector<std::string> parse_text(const std::string& path, std::string_view bytes,
                                    protobuf::Message& message) {
  TextFaults faults(message.GetTypeName());
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&faults);
  parser.AllowUnknownField(true);
  parser.AllowPartialMessage(true);
  parser.SetRecursionLimit(kMaxNesting);
  protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
  if (!parser.Parse(&stream, &message)) {
    throw InputError("{}:{} The file must hold a whole {}, as protobuf text or binary.", path,
                     faults.first_error(), message.GetDescriptor()->name());
  }
  return faults.skipped();
}

std::vector<std::string> parse_binary(const std::string& path, std::string_view bytes,
                                      protobuf::Message& message) {
  if (!message.ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    throw InputError("{}: is cut short, corrupt, or not a {}; export it again", path,
                     message.GetDescriptor()->name());
  }
  std::vector<std::string> skipped;
  const protobuf::UnknownFieldSet& unknown = message.GetReflection()->GetUnknownFields(message);
  skipped.reserve(unknown.field_count());
  for (int i = 0; i < unknown.field_count(); ++i) {
    skipped.push_back(fmt::format("field {}", unknown.field(i).number()));
  }
  return skipped;
}

}  // namespace

std::string read_message_bytes(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (file) {
    file.read(block.data(), block.size());
    bytes.append(block.data(), file.gcount());
    if (bytes.size() > kMaxFileBytes) {
      throw InputError("{}: is over {} MiB, too large for a program or a descriptor", path,
                       kMaxFileBytes >> 20);
    }
  }
  if (!file.eof()) {
    throw InputError("{}: cannot be read: {}", path, std::generic_category().message(errno));
  }
  if (bytes.starts_with(kByteOrderMark)) bytes.erase(0, kByteOrderMark.size());
  return bytes;
}

std::vector<std::string> parse_message(const std::string& path, std::string_view bytes,
                                       protobuf::Message& message) {
  std::vector<std::string> skipped = looks_like_text(bytes) ? parse_text(path, bytes, message)
                                                            : parse_binary(path, bytes, message);
  std::vector<std::string> missing;
  message.FindInitializationErrors(&missing);
  if (!missing.empty()) {
    throw InputError("{}: {} is missing, so this is not a whole {}; export it again", path,
                     missing.front(), message.GetDescriptor()->name());
  }
  return skipped;
}

}  // namespace lockstep
