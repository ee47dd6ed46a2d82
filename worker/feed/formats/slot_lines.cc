#include "worker/feed/formats/slot_lines.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include "core/error.h"
#include "core/suggest.h"
#include "proto/data.pb.h"
#include "worker/feed/formats/slot_row.h"
#include "worker/feed/formats/values.h"
#include "worker/feed/input/encoding.h"

namespace lockstep {
namespace {

// Splits a line at runs of spaces and control characters.
class Tokens {
 public:
  explicit Tokens(std::string_view line) : at_(line.data()), end_(line.data() + line.size()) {}

  // Empty at the end of the line.
  std::string_view next() {
    while (at_ != end_ && is_space(*at_)) ++at_;
    const char* start = at_;
    while (at_ != end_ && !is_space(*at_)) ++at_;
    return {start, at_};
  }

  // The usual case, in one pass. If the next token is anything else, takes nothing.
  bool next_short_integer(uint64_t& value) {
    constexpr ptrdiff_t kSafeDigits = 19;
    while (at_ != end_ && is_space(*at_)) ++at_;
    if (end_ - at_ >= 8 && next_integer_in_word(value)) return true;
    const char* at = at_;
    value = 0;
    for (; at != end_ && *at >= '0' && *at <= '9'; ++at) value = value * 10 + (*at - '0');
    if (at == at_ || at - at_ > kSafeDigits || (at != end_ && !is_space(*at))) return false;
    at_ = at;
    return true;
  }

 private:
  static bool is_space(char c) { return static_cast<unsigned char>(c) <= ' '; }

  // Up to seven digits and a space, with no branch that depends on how many there are.
  bool next_integer_in_word(uint64_t& value) {
    uint64_t word = 0;
    std::memcpy(&word, at_, 8);
    word ^= 0x3030303030303030;
    const uint64_t not_digits = ((word + 0x7676767676767676) | word) & 0x8080808080808080;
    const int digits = std::countr_zero(not_digits) / 8;
    if (digits == 0 || digits == 8 || at_[digits] != ' ') return false;
    // Neighbours are joined into pairs, fours, and then all eight.
    word <<= 64 - 8 * digits;
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF;
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF;
    value = (word * 10000 + (word >> 32)) & 0xFFFFFFFF;
    at_ += digits + 1;
    return true;
  }

  const char* at_;
  const char* end_;
};

// A negative number wraps around, as Paddle's ids are signed.
std::optional<uint64_t> parse_integer(std::string_view text) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  if (negative && value > uint64_t{1} << 63) return std::nullopt;
  return negative ? 0 - value : value;
}

bool add_value(const LineSlot& slot, std::string_view text, SlotValues& values,
               std::string& reason) {
  if (slot.is_float) {
    if (const auto value = parse_float(text)) {
      values.floats.push_back(*value);
      return true;
    }
  } else if (const auto value = parse_integer(text)) {
    values.integers.push_back(*value);
    return true;
  }
  reason = fmt::format("slot {}: {} is not {}", quote(slot.name), quote(text),
                       slot.is_float ? "a finite number" : "an integer of 64 bits");
  return false;
}

struct Line {
  std::vector<SlotValues> values;
  std::string_view id;
  std::string_view content;
};

void append_text(std::string_view text, std::vector<uint32_t>& words) {
  words.push_back(text.size());
  const size_t start = words.size();
  words.resize(start + (text.size() + 3) / 4);
  std::ranges::copy(text, reinterpret_cast<char*>(words.data() + start));
}

class SlotParser : public RowParser {
 public:
  SlotParser(const Data& data, const BatchSchema& schema, bool labels_optional)
      : slots_(schema.line_slots),
        writer_(data, schema, labels_optional),
        tagged_(rows_are_tagged(data)),
        has_comments_(data.has_libsvm() || data.has_libfm()) {}

  void parse(std::string_view text, const RowChoice& choice, ParsedRows& rows) const final {
    Line parsed;
    parsed.values.resize(slots_.size());
    std::string reason;
    for (int64_t number = 0; !text.empty() && choice.wants_more(rows); ++number) {
      std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      if (line.starts_with(kUtf8Bom)) line.remove_prefix(kUtf8Bom.size());
      if (has_comments_) line = line.substr(0, line.find('#'));
      if (trim(line).empty() || !choice.keeps(number)) continue;
      for (SlotValues& slot : parsed.values) slot.clear();
      if (!read_line(Tokens(trim(line)), parsed, reason) ||
          !writer_.append(parsed.values, rows, reason)) {
        rows.bad.push_back({number, reason, std::string(line)});
      } else if (tagged_) {
        append_text(parsed.id, rows.words);
        append_text(parsed.content, rows.words);
      }
    }
  }

 protected:
  virtual bool read_line(Tokens tokens, Line& line, std::string& reason) const = 0;

  const std::vector<LineSlot>& slots() const { return slots_; }

 private:
  std::vector<LineSlot> slots_;
  SlotRowWriter writer_;
  bool tagged_;
  bool has_comments_;
};

// For each slot in order, a count and that many values.
class MultiSlotParser final : public SlotParser {
 public:
  MultiSlotParser(const Data& data, const BatchSchema& schema, bool labels_optional)
      : SlotParser(data, schema, labels_optional), feed_(data.multislot().feed()) {
    for (size_t i = 0; i < slots().size() && feed_ != Data::MultiSlot::QUEUE; ++i) {
      const auto is_its_bag = [&](const SparseField& field) {
        return field.name == slots()[i].name && field.ragged && !field.weighted;
      };
      if (slots()[i].is_lod || std::ranges::any_of(schema.sparse, is_its_bag)) lod_.push_back(i);
    }
    if (data.multislot().parse_ins_id()) prefixes_.emplace_back("ins_id");
    if (data.multislot().parse_content()) prefixes_.emplace_back("content");
    if (data.multislot().parse_logkey()) prefixes_.emplace_back("logkey");
  }

 private:
  bool read_line(Tokens tokens, Line& line, std::string& reason) const override {
    for (const std::string_view prefix : prefixes_) {
      std::string_view& text = prefix == "content" ? line.content : line.id;
      text = tokens.next() == "1" ? tokens.next() : "";
      if (!text.empty()) continue;
      reason = fmt::format(R"(the line lacks the "1 TEXT" that parse_{} asks for)", prefix);
      return false;
    }
    for (size_t i = 0; i < slots().size(); ++i) {
      if (!read_slot(slots()[i], tokens, line.values[i], reason)) return false;
    }
    for (const size_t i : lod_) apply_zero_rules(slots()[i], line.values[i]);
    const std::string_view extra = tokens.next();
    if (extra.empty()) return true;
    reason = fmt::format("{} follows the last slot, {}. Check the counts, and the list of slots",
                         quote(extra), quote(slots().back().name));
    return false;
  }

  // As Paddle's in-memory feeds do.
  void apply_zero_rules(const LineSlot& slot, SlotValues& values) const {
    constexpr float kSmallestKept = 1e-6F;
    if (feed_ == Data::MultiSlot::IN_MEMORY) std::erase(values.integers, 0);
    std::erase_if(values.floats, [](float value) { return std::abs(value) < kSmallestKept; });
    if (values.size() > 0) return;
    slot.is_float ? values.floats.push_back(0) : values.integers.push_back(0);
  }

  static bool read_slot(const LineSlot& slot, Tokens& tokens, SlotValues& values,
                        std::string& reason) {
    uint64_t count = 0;
    if (!tokens.next_short_integer(count)) {
      const std::string_view text = tokens.next();
      reason = text.empty()
                   ? fmt::format("the line ends before slot {}. An empty slot is written 0",
                                 quote(slot.name))
                   : fmt::format("slot {} must open with its number of values, not {}",
                                 quote(slot.name), quote(text));
      return false;
    }
    for (uint64_t i = 0; i < count; ++i) {
      uint64_t id = 0;
      if (!slot.is_float && tokens.next_short_integer(id)) {
        values.integers.push_back(id);
        continue;
      }
      const std::string_view text = tokens.next();
      if (text.empty()) {
        reason = fmt::format("the line ends after {} of the {} values of slot {}", i, count,
                             quote(slot.name));
        return false;
      }
      if (!add_value(slot, text, values, reason)) return false;
    }
    return true;
  }

  Data::MultiSlot::Feed feed_;
  std::vector<size_t> lod_;
  std::vector<std::string_view> prefixes_;
};

// name:value or value:name, in any order.
class PairParser final : public SlotParser {
 public:
  PairParser(const Data& data, const BatchSchema& schema, bool labels_optional)
      : SlotParser(data, schema, labels_optional), name_first_(data.has_slot_value()) {
    const Data::Pairs& format = name_first_ ? data.slot_value() : data.value_slot();
    names_.assign(format.names().begin(), format.names().end());
    if (names_.empty()) {
      for (const LineSlot& slot : slots()) names_.push_back(slot.name);
    }
    if (names_.size() != slots().size()) {
      throw InputError("data.{}.names has {} names, but the program has {} slots. Give one each.",
                       field(), names_.size(), slots().size());
    }
    for (size_t i = 0; i < names_.size(); ++i) {
      if (!slot_of_.emplace(names_[i], i).second) {
        throw InputError("data.{}.names has {} twice", field(), quote(names_[i]));
      }
    }
    for (const std::string& name : format.ones()) {
      const auto found = slot_of_.find(name);
      if (found == slot_of_.end()) {
        throw InputError("data.{}.ones: there is no slot {}. {}", field(), quote(name),
                         suggest(name, names_));
      }
      ones_.push_back(found->second);
      slot_of_.erase(found);
    }
    for (size_t i = 0; i < names_.size(); ++i) {
      if (slot_of_.contains(names_[i])) slot_of_lower_.emplace(lower_case(names_[i]), i);
    }
  }

 private:
  std::string_view field() const { return name_first_ ? "slot_value" : "value_slot"; }

  // The exact name, or else one in another letter case.
  std::optional<size_t> find_slot(std::string_view name) const {
    if (const auto found = slot_of_.find(name); found != slot_of_.end()) return found->second;
    const auto found = slot_of_lower_.find(lower_case(name));
    return found == slot_of_lower_.end() ? std::nullopt : std::optional(found->second);
  }

  bool read_line(Tokens tokens, Line& line, std::string& reason) const override {
    std::vector<SlotValues>& values = line.values;
    bool any_known = false;
    for (std::string_view pair = tokens.next(); !pair.empty(); pair = tokens.next()) {
      const size_t colon = name_first_ ? pair.rfind(':') : pair.find(':');
      if (colon == std::string_view::npos) {
        reason =
            fmt::format("{} is not a pair with a colon, as data.{} expects", quote(pair), field());
        return false;
      }
      std::string_view name = pair.substr(0, colon);
      std::string_view value = pair.substr(colon + 1);
      if (!name_first_) std::swap(name, value);
      const std::optional<size_t> slot = find_slot(name);
      if (!slot) continue;
      any_known = true;
      if (!add_value(slots()[*slot], value, values[*slot], reason)) return false;
    }
    for (const size_t slot : ones_) add_value(slots()[slot], "1", values[slot], reason);
    if (!any_known) reason = "no pair names a slot of the job. Is name:value the other way round?";
    return any_known;
  }

  bool name_first_;
  std::vector<std::string> names_;
  std::unordered_map<std::string_view, size_t> slot_of_;
  std::unordered_map<std::string, size_t> slot_of_lower_;
  std::vector<size_t> ones_;
};

// label[:weight] [qid:N] index:value ...
class LibSvmParser final : public SlotParser {
 public:
  LibSvmParser(const Data& data, const BatchSchema& schema, bool labels_optional)
      : SlotParser(data, schema, labels_optional),
        labels_optional_(labels_optional),
        has_weights_(data.has_weight()),
        label_is_sign_(!data.label().empty() && !data.label(0).numeric() &&
                       data.label(0).positive().empty()) {}

 private:
  // As libsvm_slots() lists them.
  enum Slot : uint8_t { kLabel, kWeight, kQuery, kFeatures, kValues };

  bool read_line(Tokens tokens, Line& line, std::string& reason) const override {
    const auto add = [&](Slot slot, std::string_view text) {
      return add_value(slots()[slot], text, line.values[slot], reason);
    };
    std::string_view token = tokens.next();
    const size_t after_label = token.find(':');
    if (after_label == std::string_view::npos || has_weights_) {
      const bool is_weighted = after_label != std::string_view::npos;
      if (!add(kLabel, token.substr(0, after_label)) ||
          !add(kWeight, is_weighted ? token.substr(after_label + 1) : "1")) {
        return false;
      }
      if (is_weighted && label_is_sign_ && line.values[kLabel].number(0) > 1) {
        reason = fmt::format(
            "the line opens with {}, which looks like a feature. With data.weight, "
            "it must open with a label of 1, 0 or -1",
            quote(token));
        return false;
      }
      token = tokens.next();
    } else if (!labels_optional_) {
      reason = fmt::format(
          R"(the line opens with {}, and not a label. If that is LABEL:WEIGHT, set data.weight to "weight")",
          quote(token));
      return false;
    }
    for (; !token.empty(); token = tokens.next()) {
      const size_t colon = token.find(':');
      if (colon == std::string_view::npos || colon != token.rfind(':')) {
        reason = fmt::format("{} is not INDEX:VALUE", quote(token));
        return false;
      }
      const std::string_view index = token.substr(0, colon);
      const std::string_view value = token.substr(colon + 1);
      if (!(index == "qid" ? add(kQuery, value) : add(kFeatures, index) && add(kValues, value))) {
        return false;
      }
    }
    return true;
  }

  bool labels_optional_;
  bool has_weights_;
  bool label_is_sign_;
};

// Whether a libsvm line's first word cannot be a feature: it has no index, or one that recurs.
bool surely_has_label(std::string_view line) {
  Tokens tokens(line);
  const std::string_view first = tokens.next();
  const size_t colon = first.find(':');
  if (colon == std::string_view::npos) return true;
  if (first.find_first_not_of("0123456789") < colon) return !first.starts_with("qid:");
  for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token.starts_with(first.substr(0, colon + 1)) || token.starts_with("qid:")) return true;
  }
  return false;
}

// LABEL:WEIGHT looks like INDEX:VALUE, so rows that need no label must show that they have one.
void require_labels(std::string_view head, const std::string& name) {
  if (head.starts_with(kUtf8Bom)) head.remove_prefix(kUtf8Bom.size());
  std::string_view first;
  while (!head.empty()) {
    const std::string_view whole = head.substr(0, head.find('\n'));
    head.remove_prefix(std::min(whole.size() + 1, head.size()));
    const std::string_view line = trim(whole.substr(0, whole.find('#')));
    if (line.empty()) continue;
    if (surely_has_label(line)) return;
    if (first.empty()) first = Tokens(line).next();
  }
  if (first.empty()) return;
  throw InputError(
      "{} opens with {}, which may be LABEL:WEIGHT or a feature, since the job has data.weight. "
      "Open each line with a label alone, such as 0; the scores do not depend on it.",
      name, quote(first));
}

// Files of slots have no header, so one parser serves them all.
class SlotFormat final : public RowFormat {
 public:
  explicit SlotFormat(std::shared_ptr<const RowParser> parser, bool labels_in_doubt = false)
      : parser_(std::move(parser)), labels_in_doubt_(labels_in_doubt) {}

  FileLayout inspect(std::string_view head, const std::string& name) const override {
    if (labels_in_doubt_) require_labels(head, name);
    return {parser_, 0};
  }

 private:
  std::shared_ptr<const RowParser> parser_;
  bool labels_in_doubt_;
};

}  // namespace

std::unique_ptr<RowFormat> make_slot_format(const Data& data, const BatchSchema& schema,
                                            bool labels_optional) {
  if (schema.line_slots.empty()) throw InputError("neither the job nor its program lists any slot");
  if (data.has_libsvm() || data.has_libfm()) {
    return std::make_unique<SlotFormat>(
        std::make_shared<LibSvmParser>(data, schema, labels_optional),
        labels_optional && data.has_weight());
  }
  if (data.has_slot_value() || data.has_value_slot()) {
    return std::make_unique<SlotFormat>(
        std::make_shared<PairParser>(data, schema, labels_optional));
  }
  return std::make_unique<SlotFormat>(
      std::make_shared<MultiSlotParser>(data, schema, labels_optional));
}

}  // namespace lockstep
