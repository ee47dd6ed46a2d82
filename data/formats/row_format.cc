#include "data/formats/row_format.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "proto/data.pb.h"

namespace lockstep {
namespace {

FormatMaker* maker_of(const Data& data) {
  switch (data.format_case()) {
    case Data::kCsv:
    case Data::kCriteo:
    case Data::kJsonl:
    case Data::kParquet: return make_delimited_format;
    case Data::kLibsvm:
    case Data::kLibfm: return make_libsvm_format;
    case Data::kLibffm: return make_libffm_format;
    case Data::kMultislot: return make_multislot_format;
    case Data::kSlotValue:
    case Data::kValueSlot: return make_pairs_format;
    case Data::FORMAT_NOT_SET: break;
  }
  throw_bug("a resolved job has a format");
}

}  // namespace

ParallelCheck::ParallelCheck(const BatchSchema& schema) {
  std::map<std::string, Sequence> firsts;
  int slot = 0;
  for (const SparseField& field : schema.sparse) {
    if (!field.ragged) continue;
    const Sequence own{field.name, slot++, field.words()};
    if (field.parallel_to.empty()) continue;
    const auto [first, is_new] = firsts.try_emplace(field.parallel_to, own);
    if (!is_new) pairs_.emplace_back(first->second, own);
  }
}

bool ParallelCheck::passes(const uint32_t* ends, std::string& reason) const {
  for (const auto& [a, b] : pairs_) {
    if (a.length_in(ends) == b.length_in(ends)) continue;
    reason =
        fmt::format("{} has {} values and {} has {}, but parallel sequences must be equally long",
                    quote(a.name), a.length_in(ends), quote(b.name), b.length_in(ends));
    return false;
  }
  return true;
}

std::vector<size_t> ParallelCheck::longest(const uint32_t* ends, size_t slots) const {
  std::vector<size_t> lengths(slots);
  for (const auto& [first, other] : pairs_) {
    lengths[first.slot] = std::max<size_t>(lengths[first.slot],
                                           std::max(first.length_in(ends), other.length_in(ends)));
  }
  for (const auto& [first, other] : pairs_) lengths[other.slot] = lengths[first.slot];
  return lengths;
}

void ParsedRows::note_label(std::string_view text) {
  if (label_values.size() < kMaxLabelValues && std::ranges::count(label_values, text) == 0) {
    label_values.emplace_back(text);
  }
}

size_t RowParser::row_boundary(std::string_view text, size_t target) const {
  const size_t newline = text.find('\n', target - 1);
  return newline == std::string_view::npos ? newline : newline + 1;
}

void append_text(std::string_view text, std::vector<uint32_t>& words) {
  words.push_back(text.size());
  const size_t start = words.size();
  words.resize(start + (text.size() + 3) / 4);
  std::ranges::copy(text, reinterpret_cast<char*>(words.data() + start));
}

bool rows_are_tagged(const Data& data) {
  const Data::MultiSlot& format = data.multislot();
  return format.parse_ins_id() || format.parse_content() || format.parse_logkey();
}

std::unique_ptr<RowFormat> make_row_format(const Data& data, const BatchSchema& schema,
                                           bool labels_optional) {
  return with_encoding(maker_of(data)(data, schema, labels_optional), data.encoding());
}

}  // namespace lockstep
