#include "data/feed/row_transform.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "data/formats/time_text.h"
#include "data/formats/values.h"

namespace lockstep {
namespace {

// One float32 comes as 0.7 from a file, and as 0.699999988079071 once a program has widened it. If
// the boundary is one of these, gives the other. Larger numbers have too few digits to tell by.
double twin_of(double boundary) {
  constexpr double kLargest = 1 << 16;
  if (std::abs(boundary) >= kLargest) return boundary;
  const auto narrow = static_cast<float>(boundary);
  if (narrow == boundary) return as_written(narrow);
  return as_written(narrow) == boundary ? narrow : boundary;
}

}  // namespace

struct RowTransform::Scratch {
  const std::string& file;
  std::vector<uint32_t> words;
  // For each part of a cross.
  std::vector<uint64_t> keys;
};

// Row 0 is for missing values.
uint32_t RowTransform::Source::id_in(const uint32_t* row) const {
  const double value = raw_at(row + place);
  if (time_part) return part_of_time(value, *time_part);
  if (std::isnan(value)) return 0;
  const size_t reached = std::ranges::upper_bound(boundaries, value) - boundaries.begin();
  return 1 + reached + (reached < twins.size() && value == twins[reached] ? 1 : 0);
}

void RowTransform::Source::append_interpolated(const uint32_t* row,
                                               std::vector<uint32_t>& words) const {
  const auto add = [&](int64_t id, double weight) {
    if (weight == 0) return;
    words.push_back(id);
    words.push_back(std::bit_cast<uint32_t>(static_cast<float>(weight)));
  };
  const double raw = raw_at(row + place);
  if (std::isnan(raw)) return add(0, 1);
  const double value = std::clamp(raw, boundaries.front(), boundaries.back());
  const auto below = std::ranges::upper_bound(boundaries, value) - 1;
  auto position = static_cast<double>(below - boundaries.begin());
  if (value > *below) position += (value - *below) / (below[1] - *below);
  for (const KnotGrid& grid : grids) {
    const double point = position / static_cast<double>(grid.stride);
    const auto whole = static_cast<int64_t>(point);
    add(grid.first_row + whole, 1 - (point - static_cast<double>(whole)));
    add(grid.first_row + whole + 1, point - static_cast<double>(whole));
  }
}

uint32_t RowTransform::DenseValue::standardized(const uint32_t* row, bool in_floats,
                                                const std::string& file) const {
  const double value = raw_at(row + *word);
  if (std::isnan(value)) return 0;
  const float scaled = in_floats ? (static_cast<float>(value) - static_cast<float>(mean)) /
                                       static_cast<float>(stddev)
                                 : static_cast<float>((value - mean) / stddev);
  if (!std::isfinite(scaled)) {
    throw InputError(
        "{}: {} has the value {}, which is too large to standardise with a stddev of {}. Fix the "
        "row, or use transform: LOG1P.",
        file, quote(name), value, stddev);
  }
  return std::bit_cast<uint32_t>(scaled);
}

RowTransform::RowTransform(const Data& data, const BatchSchema& schema)
    : input_{.dense = schema.dense,
             .line_slots = schema.line_slots,
             .kept = schema.kept,
             .is_catalogue = schema.is_catalogue},
      input_shape_(schema),
      in_floats_(has_first_rules(data)) {
  add_dense(data);
  raw_word_ = input_.dense_columns();
  Crosses crosses;
  for (const Data::Cross& cross : data.cross()) {
    crosses.emplace(cross_name(cross), std::vector(cross.name().begin(), cross.name().end()));
  }
  std::set<std::string> needed;
  for (const SparseField& field : schema.sparse) {
    changes_rows_ |= field.unread || field.is_cut;
    if (field.unread) continue;
    needed.insert(field.name);
    if (crosses.contains(field.name))
      needed.insert(crosses[field.name].begin(), crosses[field.name].end());
  }
  add_buckets(data, needed);
  add_times(data, needed);
  changes_rows_ |= !derived_.empty() || !data.cross().empty();
  if (!changes_rows_) {
    input_ = schema;
    return;
  }

  input_shape_ = RowShape(input_);
  for (const SparseField& field : schema.sparse) {
    (field.ragged ? ragged_ : fixed_).push_back(output_for(data, crosses, field));
  }
}

void RowTransform::add_dense(const Data& data) {
  // Each standardised column's entry, and the place of its first mean there.
  std::map<std::string, std::pair<const Data::Dense*, int>> entries;
  for (const Data::Dense& dense : data.dense()) {
    for (int i = 0; i < dense.name_size() && dense.standardize(); ++i) {
      entries.try_emplace(dense.name(i), &dense, i * dense.width());
    }
  }
  size_t word = 0;
  for (DenseField& field : input_.dense) {
    if (field.unread) {
      dense_.resize(dense_.size() + field.width);
      changes_rows_ = true;
      continue;
    }
    const auto entry = entries.find(field.name);
    if (field.is_label || field.is_weight || entry == entries.end()) {
      for (int i = 0; i < field.width; ++i) dense_.push_back({word++});
      continue;
    }
    const auto [dense, first] = entry->second;
    for (int at = first; at < first + field.width; ++at, word += kRawWords) {
      const bool measured = at < dense->mean_size();
      dense_.push_back(
          {word, field.name, measured ? dense->mean(at) : 0, measured ? dense->stddev(at) : 1});
    }
    field.marks_missing = changes_rows_ = true;
    field.width *= kRawWords;
  }
  std::erase_if(input_.dense, [](const DenseField& field) { return field.unread; });
}

size_t RowTransform::add_raw(const std::string& column) {
  input_.dense.push_back({.name = column, .width = kRawWords, .marks_missing = true});
  return std::exchange(raw_word_, raw_word_ + kRawWords);
}

void RowTransform::add_buckets(const Data& data, const std::set<std::string>& needed) {
  for (const Data::Bucket& bucket : data.bucket()) {
    Source source = {.is_derived = true};
    for (const double boundary : bucket.boundaries()) {
      source.boundaries.push_back(in_floats_ ? static_cast<float>(boundary) : boundary);
      if (!in_floats_) source.twins.push_back(twin_of(boundary));
    }
    if (bucket.interpolate()) {
      // `check` reads the rows even if it could not measure them.
      if (source.boundaries.empty()) source.boundaries = {0};
      source.grids = knot_grids(std::ssize(source.boundaries));
    }
    for (const std::string& name : bucket.name()) {
      if (!needed.contains(bucket_name(name))) continue;
      source.place = add_raw(name);
      derived_[bucket_name(name)] = source;
    }
  }
}

void RowTransform::add_times(const Data& data, const std::set<std::string>& needed) {
  for (const Data::Time& time : data.time()) {
    for (int i = 0; i < time.name_size(); ++i) {
      const auto is_needed = [&](int part) {
        return needed.contains(time_part_name(time.name(i), part));
      };
      if (std::ranges::none_of(time.part(), is_needed)) continue;
      const size_t place = add_raw(time.name(i));
      for (const int part : time.part()) {
        derived_[time_part_name(time.name(i), part)] = {
            .is_derived = true, .time_part = part, .place = place};
      }
    }
  }
}

RowTransform::Output RowTransform::output_for(const Data& data, const Crosses& crosses,
                                              const SparseField& field) {
  Output output = {field};
  if (field.unread) return output;
  const auto cross = crosses.find(field.name);
  if (field.is_group || (cross == crosses.end() && !derived_.contains(field.name))) {
    output.sources.push_back(add_source(field));
  } else if (cross == crosses.end()) {
    output.sources.push_back(derived_.at(field.name));
  } else {
    for (const std::string& name : cross->second) {
      output.sources.push_back(derived_.contains(name) ? derived_.at(name)
                                                       : add_source(keyed_field(data, name)));
    }
  }
  return output;
}

RowTransform::Source RowTransform::add_source(const SparseField& field) {
  Source source = {.field = field};
  source.place = field.ragged ? input_shape_.ragged++ : input_shape_.dense + input_shape_.ids;
  if (!field.ragged) input_shape_.ids += static_cast<size_t>(field.width) * field.words();
  input_.sparse.push_back(field);
  return source;
}

void RowTransform::apply(ParsedRows& rows, size_t max_words, const std::string& file) const {
  if (!changes_rows_) return;
  Scratch scratch = {file};
  std::vector<uint32_t>& words = scratch.words;
  words.reserve(rows.words.size());
  for (size_t i = 0; i < rows.starts.size() && words.size() <= max_words; ++i) {
    const uint32_t* row = rows.words.data() + rows.starts[i];
    const uint32_t* end =
        rows.words.data() + (i + 1 < rows.starts.size() ? rows.starts[i + 1] : rows.words.size());
    rows.starts[i] = words.size();
    for (const DenseValue& value : dense_) {
      words.push_back(!value.word          ? 0
                      : value.name.empty() ? row[*value.word]
                                           : value.standardized(row, in_floats_, file));
    }
    for (const Output& output : fixed_) append(output, row, scratch);
    const size_t first_id = words.size() + ragged_.size();
    words.resize(first_id);
    for (size_t slot = 0; slot < ragged_.size() && words.size() <= max_words; ++slot) {
      append(ragged_[slot], row, scratch);
      words[first_id - ragged_.size() + slot] = words.size() - first_id;
    }
    const uint32_t* tags = row + input_shape_.fixed_words();
    words.insert(words.end(), input_shape_.ragged > 0 ? tags + tags[-1] : tags, end);
  }
  rows.words = std::move(words);
}

std::span<const uint32_t> RowTransform::words_of(const Source& source, const uint32_t* row) const {
  if (!source.field.ragged)
    return {row + source.place, static_cast<size_t>(source.field.width) * source.field.words()};
  const uint32_t* ends = row + input_shape_.dense + input_shape_.ids;
  const uint32_t* ids = ends + input_shape_.ragged;
  return {ids + (source.place == 0 ? 0 : ends[source.place - 1]), ids + ends[source.place]};
}

void RowTransform::append(const Output& output, const uint32_t* row, Scratch& scratch) const {
  const SparseField& field = output.field;
  if (field.unread)
    return scratch.words.resize(scratch.words.size() +
                                (field.ragged ? 0 : field.width * field.words()));
  const Source& source = output.sources.front();
  if (output.sources.size() > 1) {
    append_cross(output, row, scratch);
  } else if (!source.grids.empty()) {
    source.append_interpolated(row, scratch.words);
  } else if (source.is_derived) {
    scratch.words.push_back(source.id_in(row));
  } else {
    std::span<const uint32_t> ids = words_of(source, row);
    if (field.is_cut)
      ids = ids.last(
          std::min<size_t>(ids.size(), (field.max_length + field.targets) * field.words()));
    scratch.words.insert(scratch.words.end(), ids.begin(), ids.end());
  }
}

void RowTransform::append_cross(const Output& output, const uint32_t* row, Scratch& scratch) const {
  const auto count_of = [&](const Source& source) {
    return words_of(source, row).size() / source.field.words();
  };
  size_t combinations = 1;
  for (const Source& source : output.sources) {
    combinations = std::min(combinations * count_of(source), kMaxCombinations + 1);
  }
  if (combinations > kMaxCombinations) {
    throw InputError(
        "{}: the cross {} has too many combinations; the limit is {} a row. Cross fields that hold "
        "fewer values.",
        scratch.file, quote(output.field.name), kMaxCombinations);
  }
  scratch.keys.resize(output.sources.size());
  for (size_t combination = 0; combination < combinations; ++combination) {
    float weight = 1;
    size_t stride = combinations;
    for (size_t part = 0; part < output.sources.size(); ++part) {
      const Source& source = output.sources[part];
      stride /= count_of(source);
      const size_t index = combination / stride % count_of(source);
      const uint32_t* id = words_of(source, row).data() + index * source.field.words();
      scratch.keys[part] = source.is_derived ? source.id_in(row) : id[0] | uint64_t{id[1]} << 32;
      if (source.field.weighted) weight *= std::bit_cast<float>(id[2]);
    }
    if (!std::isfinite(weight)) {
      throw InputError(
          "{}: the weights of the cross {} are too large to multiply. Scale them down.",
          scratch.file, quote(output.field.name));
    }
    append_id(output.field, XXH3_64bits(scratch.keys.data(), 8 * scratch.keys.size()), weight,
              scratch.words);
  }
}

}  // namespace lockstep
