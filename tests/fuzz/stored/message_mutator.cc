#include "tests/fuzz/stored/message_mutator.h"

#include <google/protobuf/message.h>
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>
#include <limits>

// Absent when seeds are only replayed.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" [[gnu::weak]] size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace lockstep::fuzz {
namespace {

using Field = MessageMutator::Field;
using Message = MessageMutator::Message;

constexpr size_t kMaxRemembered = 2000;

void add_element(Message& message, const Field* field) {
  const auto& values = *message.GetReflection();
  switch (field->cpp_type()) {
    case Field::CPPTYPE_INT32: return values.AddInt32(&message, field, 0);
    case Field::CPPTYPE_INT64: return values.AddInt64(&message, field, 0);
    case Field::CPPTYPE_FLOAT: return values.AddFloat(&message, field, 0);
    case Field::CPPTYPE_DOUBLE: return values.AddDouble(&message, field, 0);
    case Field::CPPTYPE_BOOL: return values.AddBool(&message, field, false);
    case Field::CPPTYPE_STRING: return values.AddString(&message, field, "");
    case Field::CPPTYPE_MESSAGE: values.AddMessage(&message, field); return;
    default: return;
  }
}

}  // namespace

std::string mutate_bytes(std::string bytes, size_t limit) {
  const size_t size = std::min(bytes.size(), limit);
  bytes.resize(limit);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, limit));
  return bytes;
}

bool parse_text(std::string_view text, Message& message) {
  const google::protobuf::LogSilencer quiet;
  google::protobuf::TextFormat::Parser parser;
  parser.AllowPartialMessage(true);
  return parser.ParseFromString(std::string(text), &message);
}

void MessageMutator::mutate(Message& root) {
  std::vector<Message*> parts;
  list_parts(root, parts);
  Message& message = *parts[below(parts.size())];
  const auto& values = *message.GetReflection();
  std::vector<const Field*> present;
  values.ListFields(message, &present);
  const auto& type = *message.GetDescriptor();
  const Field* field = present.empty() || below(5) == 0 ? type.field(below(type.field_count()))
                                                        : present[below(present.size())];
  if (!field->is_repeated()) {
    const bool clears = !field->is_required() && below(6) == 0;
    return clears ? values.ClearField(&message, field) : change(message, field, -1);
  }
  if (values.FieldSize(message, field) == 0 || below(2) == 0) return rearrange(message, field);
  change(message, field, below(values.FieldSize(message, field)));
}

void MessageMutator::list_parts(Message& message, std::vector<Message*>& parts) {
  parts.push_back(&message);
  const auto& values = *message.GetReflection();
  std::vector<const Field*> fields;
  values.ListFields(message, &fields);
  for (const Field* field : fields) {
    const bool many = field->is_repeated();
    for (int i = 0; i < (many ? values.FieldSize(message, field) : 1); ++i) {
      const bool learns = below(16) == 0;
      if (field->cpp_type() == Field::CPPTYPE_STRING && learns) {
        remember(field, many ? values.GetRepeatedString(message, field, i)
                             : values.GetString(message, field));
      }
      if (field->cpp_type() != Field::CPPTYPE_MESSAGE) continue;
      Message& part = many ? *values.MutableRepeatedMessage(&message, field, i)
                           : *values.MutableMessage(&message, field);
      if (learns) remember(field, part.SerializePartialAsString());
      list_parts(part, parts);
    }
  }
}

void MessageMutator::remember(const Field* field, std::string value) {
  std::vector<std::string>& known = seen_[field];
  if (known.size() < kMaxRemembered) known.emplace_back();
  (known.back().empty() ? known.back() : known[below(known.size())]) = std::move(value);
}

std::string MessageMutator::remembered(const Field* field) {
  const std::vector<std::string>& known = seen_[field];
  return known.empty() ? "" : known[below(known.size())];
}

// Removes, moves or inserts an element.
void MessageMutator::rearrange(Message& message, const Field* field) {
  const auto& values = *message.GetReflection();
  const auto move = [&](int from, int to) {
    for (const int step = to > from ? 1 : -1; from != to; from += step) {
      values.SwapElements(&message, field, from, from + step);
    }
  };
  const int size = values.FieldSize(message, field);
  const int choice = size == 0 ? 2 : below(3);
  if (choice == 0) {
    move(below(size), size - 1);
    values.RemoveLast(&message, field);
  } else if (choice == 1) {
    move(below(size), below(size));
  } else if (add_element(message, field); values.FieldSize(message, field) > size) {
    change(message, field, size);
    move(size, below(size + 1));
  }
}

int64_t MessageMutator::integer_after(int64_t old) {
  const auto bits = static_cast<uint64_t>(old);
  const uint64_t power = uint64_t{1} << below(64);
  const std::array<uint64_t, 8> choices{bits + 1, bits - 1,  bits * 2,  0 - bits,
                                        power,    power - 1, 0 - power, INT64_MAX};
  return below(2) == 0 ? below(12) - 3 : static_cast<int64_t>(choices.at(below(choices.size())));
}

double MessageMutator::real() {
  using Limits = std::numeric_limits<double>;
  constexpr std::array kChoices{0.0,   1.0,  -1.0,  0.5,    2.0,
                                1e-40, 3e9,  1e19,  -3e38,  Limits::infinity(),
                                0.25,  -0.0, 1e300, 4096.0, Limits::quiet_NaN()};
  return kChoices.at(below(kChoices.size()));
}

void MessageMutator::change(Message& message, const Field* field, int index) {
  const auto& values = *message.GetReflection();
#define LOCKSTEP_GET(Type) \
  (index < 0 ? values.Get##Type(message, field) : values.GetRepeated##Type(message, field, index))
#define LOCKSTEP_SET(Type, value)                       \
  (index < 0 ? values.Set##Type(&message, field, value) \
             : values.SetRepeated##Type(&message, field, index, value))
  switch (field->cpp_type()) {
    case Field::CPPTYPE_INT32:
      return LOCKSTEP_SET(Int32, static_cast<int32_t>(integer_after(LOCKSTEP_GET(Int32))));
    case Field::CPPTYPE_INT64: return LOCKSTEP_SET(Int64, integer_after(LOCKSTEP_GET(Int64)));
    case Field::CPPTYPE_UINT32: return LOCKSTEP_SET(UInt32, integer_after(0));
    case Field::CPPTYPE_UINT64: return LOCKSTEP_SET(UInt64, integer_after(0));
    case Field::CPPTYPE_FLOAT: return LOCKSTEP_SET(Float, static_cast<float>(real()));
    case Field::CPPTYPE_DOUBLE: return LOCKSTEP_SET(Double, real());
    case Field::CPPTYPE_BOOL: return LOCKSTEP_SET(Bool, !LOCKSTEP_GET(Bool));
    case Field::CPPTYPE_ENUM: {
      // The first few are the usual ones.
      const int count = field->enum_type()->value_count();
      const int chosen = below(below(4) == 0 ? count : std::min(count, 10));
      return LOCKSTEP_SET(Enum, field->enum_type()->value(chosen));
    }
    case Field::CPPTYPE_STRING: {
      const std::string old = LOCKSTEP_GET(String);
      return LOCKSTEP_SET(String,
                          below(4) == 0 ? mutate_bytes(old, old.size() + 16) : remembered(field));
    }
    case Field::CPPTYPE_MESSAGE: {
      Message& part = index < 0 ? *values.MutableMessage(&message, field)
                                : *values.MutableRepeatedMessage(&message, field, index);
      part.ParsePartialFromString(remembered(field));
    }
  }
#undef LOCKSTEP_GET
#undef LOCKSTEP_SET
}

}  // namespace lockstep::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  static lockstep::fuzz::MessageMutator mutator;
  mutator.seed(seed);
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  return lockstep::fuzz::mutated(input, max_size, mutator)
      .copy(reinterpret_cast<char*>(data), max_size);
}
