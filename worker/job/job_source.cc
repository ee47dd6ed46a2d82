#include "worker/job/job_source.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "core/error.h"
#include "core/suggest.h"
#include "proto/job.pb.h"
#include "worker/feed/input/encoding.h"
#include "worker/job/set_field.h"
#include "worker/job/text_errors.h"

namespace lockstep {
namespace {

namespace pb = google::protobuf;

constexpr size_t kMaxJobBytes = size_t{64} << 20;

std::string read_job_file(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    throw InputError("{} is a folder. Name the job file, such as {}/job.pbtxt.", path, path);
  }
  std::ifstream file(path, std::ios::binary);
  if (!file) {
    throw InputError("cannot read the job file {}: {}", path,
                     std::generic_category().message(errno));
  }
  std::string bytes;
  std::string piece(size_t{1} << 16, '\0');
  while (file.read(piece.data(), std::ssize(piece)).gcount() > 0) {
    bytes.append(piece, 0, file.gcount());
    if (bytes.size() > kMaxJobBytes) {
      throw InputError("{} is over {} MiB, the limit for a job file. Is it a data file?", path,
                       kMaxJobBytes >> 20);
    }
  }
  return bytes;
}

bool has_control_bytes(std::string_view bytes) {
  return std::ranges::any_of(bytes, [](unsigned char c) {
    return c < ' ' && c != '\t' && c != '\n' && c != '\r' && c != '\f';
  });
}

bool has_unknown_fields(const pb::Message& message) {
  const std::unique_ptr<pb::Message> known(message.New());
  known->CopyFrom(message);
  known->DiscardUnknownFields();
  return known->ByteSizeLong() != message.ByteSizeLong();
}

void parse_json(const std::string& path, const std::string& text, Job& job) {
  pb::util::JsonParseOptions options;
  options.case_insensitive_enum_parsing = true;
  const auto status = pb::util::JsonStringToMessage(text, &job, options);
  if (!status.ok()) {
    throw InputError("{}: {}", path, explain_json_error(std::string(status.message())));
  }
}

}  // namespace

JobSource::JobSource(std::string path, Job& job) : path_(std::move(path)) {
  std::string bytes = read_job_file(path_);
  if (has_control_bytes(bytes) && job.ParseFromString(bytes) && !has_unknown_fields(job)) return;
  job.Clear();
  bytes = convert_text(std::move(bytes), path_);
  if (has_control_bytes(bytes)) {
    throw InputError("{} is not a lockstep.Job in protobuf text, JSON or binary form", path_);
  }
  if (bytes.starts_with(kUtf8Bom)) bytes.erase(0, kUtf8Bom.size());
  if (!is_utf8(bytes)) bytes = windows_1252_to_utf8(bytes);
  const size_t first = bytes.find_first_not_of(" \t\r\n");
  if (first == std::string::npos) throw InputError("the job file {} is empty", path_);
  if (bytes[first] == '{') {
    parse_json(path_, bytes, job);
  } else {
    parse_text(bytes, job);
  }
}

void JobSource::parse_text(const std::string& text, Job& job) {
  TextError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&places_);
  if (!parser.ParseFromString(text, &job)) {
    throw InputError("{}:{}: {}", path_, error.line(), error.explanation());
  }
}

std::string JobSource::place_of(std::string_view field) const {
  const pb::TextFormat::ParseInfoTree* tree = &places_;
  const pb::Descriptor* type = Job::descriptor();
  int line = -1;
  for (const FieldStep& step : split_field_path(field)) {
    const pb::FieldDescriptor* next = type == nullptr ? nullptr : type->FindFieldByName(step.name);
    if (next == nullptr || tree == nullptr) break;
    const int index = next->is_repeated() ? step.index.value_or(0) : -1;
    line = std::max(line, tree->GetLocation(next, index).line);
    tree = tree->GetTreeForNested(next, index);
    type = next->message_type();
  }
  return line < 0 ? path_ : fmt::format("{}:{}", path_, line + 1);
}

}  // namespace lockstep
