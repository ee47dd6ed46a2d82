// What is decided once for a file: which column fills which words of a row. column_row.cc reads the
// rows.
#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "data/formats/column_names.h"
#include "data/formats/column_row.h"
#include "proto/data.pb.h"

namespace lockstep {
namespace {

[[noreturn]] void refuse_input(const std::string& name) {
  throw InputError(
      "the program's input {} needs integer ids or several values, which a column does not give. "
      "Use data.multislot or data.slot_value.",
      quote(name));
}

}  // namespace

ColumnRules::ColumnRules(const Data& data, BatchSchema fields, bool labels_optional)
    : schema(std::move(fields)),
      predicting(labels_optional),
      nan_is_missing(data.nan_is_missing()),
      edition(rules_of(data)),
      refuses_rounded_ids(!has_first_rules(data) && !data.allow_rounded_ids()) {
  for (int i = 0; i < data.label_size(); ++i) {
    if (!data.label(i).numeric()) positive.try_emplace(data.label(i).name(), data, i);
  }
  for (const Data::Dense& dense : data.dense()) {
    for (const std::string& name : dense.name()) {
      if (dense.width() > 1) several[name] = {dense.separator()};
    }
  }
  for (const Data::Sparse& sparse : data.sparse()) {
    for (const std::string& name : sparse.name()) {
      several.emplace(name, Values{sparse.separator(), sparse.weights()});
    }
  }
  for (const Data::Sequence& sequence : data.sequence()) {
    for (const std::string& name : sequence.name())
      several.emplace(name, Values{sequence.separator()});
  }
  const auto add_list = [&](const auto& field) {
    if (field.source && field.source->is_list)
      several.emplace(field.name, Values{Data::Sparse().separator()});
  };
  std::ranges::for_each(schema.dense, add_list);
  std::ranges::for_each(schema.sparse, add_list);
  for (const Data::Time& time : data.time()) {
    for (const std::string& name : time.name()) times.try_emplace(name, time);
  }
  std::set<std::pair<std::string_view, bool>> seen;
  const auto use = [&](const std::string& name, bool is_optional) {
    if (seen.emplace(name, is_optional).second) (is_optional ? optional : needed).push_back(name);
  };
  for (const DenseField& field : schema.dense) {
    if (!field.source && values_in(field) > 1 && !several.contains(field.name))
      refuse_input(field.name);
    if (field.is_weight && field.name.empty()) continue;
    use(field.name,
        field.is_weight ? predicting || field.may_be_absent : predicting && field.is_label);
  }
  for (const SparseField& field : schema.sparse) {
    if (!field.source &&
        (field.width > 1 || field.strict || (field.ragged && !several.contains(field.name)))) {
      refuse_input(field.name);
    }
    use(field.name, predicting && field.is_group);
    if (field.weighted && !several.at(field.name).weights.empty()) {
      use(several.at(field.name).weights, false);
    }
  }
  for (const std::string& name : schema.kept) use(name, false);
  std::erase_if(optional, [&](const std::string& name) { return seen.contains({name, false}); });
}

ColumnRowWriter::ColumnRowWriter(const ColumnRules& rules, std::vector<std::string> names,
                                 const FolderColumns& beside, DecimalMark decimal_mark,
                                 std::vector<ColumnType> types)
    : own_names_(std::move(names)),
      names_(all_column_names(own_names_, beside)),
      types_(std::move(types)),
      decimal_mark_(decimal_mark),
      nan_is_missing_(rules.nan_is_missing),
      rules_(rules.edition),
      refuses_rounded_ids_(rules.refuses_rounded_ids),
      shape_(rules.schema),
      parallel_(rules.schema) {
  types_.resize(std::max<size_t>(names_.size(), 1));
  const ColumnNames columns(names_);
  // A file of comments has no header, and gives no row that could use the columns.
  const auto column_of = [&](const std::string& name) { return columns.find(name).value_or(0); };
  const auto separator_of = [&](size_t column, const std::string& field) {
    return types_[column].is_list ? std::string(kListSeparator) : rules.several.at(field).separator;
  };
  for (const auto& [name, value] : beside) values_beside_.push_back(value);
  for (const std::string& name : rules.schema.kept) kept_.push_back(column_of(name));
  const auto numbers_of = [&](size_t column, const auto& field) {
    auto found = std::ranges::find(numbers_, column, &NumberSource::column);
    if (found == numbers_.end()) {
      found = numbers_.insert(
          found,
          {column, *field.source, field.source->is_list ? separator_of(column, field.name) : ""});
    }
    return found;
  };
  size_t next_word = 0;
  for (const DenseField& field : rules.schema.dense) {
    const size_t column = column_of(field.name);
    const size_t word = std::exchange(next_word, next_word + field.width);
    const bool is_input = !field.is_label && !field.is_weight;
    if (rules.predicting && !is_input) continue;
    if (field.is_label && field.may_be_absent) masked_labels_.push_back(word);
    const auto time = is_input ? rules.times.find(field.name) : rules.times.end();
    if (field.source) {
      numbers_of(column, field)->dense.emplace_back(field, word);
    } else if (field.is_weight && field.may_be_absent &&
               (field.name.empty() || !columns.find(field.name))) {
      absent_weight_ = word;
    } else if (field.is_label && rules.positive.contains(field.name)) {
      labels_.push_back({column, word, rules.positive.at(field.name), field.may_be_absent});
    } else if (is_input && field.width == 1 && !field.marks_missing && time == rules.times.end()) {
      dense_.push_back({column, word, field.log1p});
    } else {
      others_.push_back(
          {column, word, field, values_in(field) > 1 ? separator_of(column, field.name) : ""});
      if (time != rules.times.end()) others_.back().time = time->second;
    }
  }
  for (const SparseField& field : rules.schema.sparse) {
    const size_t column = column_of(field.name);
    types_[column].as_written |= field.as_written;
    if (field.source) {
      const auto source = numbers_of(column, field);
      if (field.ragged) {
        bags_.push_back({.column = column,
                         .field = field,
                         .numbers = static_cast<size_t>(source - numbers_.begin())});
      } else {
        source->sparse.emplace_back(field, next_word);
        next_word += static_cast<size_t>(field.width) * field.words();
      }
      continue;
    }
    if (field.ragged) {
      BagColumn bag = {column, field, separator_of(column, field.name)};
      bag.table = {column, 0, static_cast<uint64_t>(field.rows)};
      const std::string& weights = rules.several.at(field.name).weights;
      if (field.weighted && !weights.empty()) {
        bag.weights = column_of(weights);
        bag.weights_separator = separator_of(column_of(weights), field.name);
      }
      if (field.holds_times) {
        const auto stated = rules.times.find(field.name);
        bag.time = stated == rules.times.end() ? TimeRule(Data::Time()) : stated->second;
      }
      bags_.push_back(std::move(bag));
      continue;
    }
    const size_t word = std::exchange(next_word, next_word + field.words());
    if (rules.predicting && field.is_group) continue;
    (field.keyed ? keyed_ : sparse_).push_back({column, word, static_cast<uint64_t>(field.rows)});
  }
}

std::vector<bool> ColumnRowWriter::takes_integers() const {
  std::vector<bool> takes(types_.size());
  for (const BagColumn& bag : bags_) takes[bag.column] = types_[bag.column].is_list;
  for (const BagColumn& bag : bags_) {
    if (bag.time || bag.field.weighted || bag.field.as_written) takes[bag.column] = false;
    if (bag.weights) takes[*bag.weights] = false;
  }
  const auto needs_text = [&](const auto&... readers) {
    (std::ranges::for_each(readers, [&](const auto& it) { takes[it.column] = false; }), ...);
  };
  needs_text(labels_, dense_, others_, sparse_, keyed_, numbers_);
  for (const size_t column : kept_) takes[column] = false;
  takes.resize(own_names_.size());
  return takes;
}

void ColumnRowWriter::share_columns(const std::vector<bool>& is_shared) {
  const auto is_known = [&](const auto& reader) { return is_shared[reader.column]; };
  std::erase_if(dense_, is_known);
  std::erase_if(others_, is_known);
  std::erase_if(sparse_, is_known);
  std::erase_if(keyed_, is_known);
  for (BagColumn& bag : bags_)
    bag.is_shared = is_known(bag) && is_shared[bag.weights.value_or(bag.column)];
  shares_columns_ = true;
}

}  // namespace lockstep
