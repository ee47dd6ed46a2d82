#include "runtime/state_patcher.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/tables/sweep.h"
#include "store/model_delta.h"
#include "store/row_streams.h"

namespace lockstep {
namespace {

// A table is swept once one row in this many is dead.
constexpr size_t kRowsForDeadOne = 8;

[[noreturn]] void throw_misfit(const TensorFile& delta, const std::string& name) {
  throw InputError("{}: {} does not fit the version before", delta.path(), quote(name));
}

std::vector<uint64_t> rising_numbers(const TensorFile& delta, const std::string& name) {
  const HostTensor list = delta.read(name);
  std::vector<uint64_t> numbers(list.type.dims[0]);
  std::ranges::copy(list.data, reinterpret_cast<std::byte*>(numbers.data()));
  if (std::ranges::adjacent_find(numbers, std::greater_equal()) != numbers.end())
    throw_misfit(delta, name);
  return numbers;
}

std::vector<KeyRecord> records_of(std::span<const uint64_t> keys, uint32_t part) {
  std::vector<KeyRecord> records;
  records.reserve(keys.size());
  for (const uint64_t key : keys) records.push_back({key, part, 1});
  return records;
}

}  // namespace

StatePatcher::StatePatcher(State& state) : state_(state) {
  for (const StateView& view : state.views()) {
    if (view.role == StateRole::kParameter) targets_[view.name] = {view};
  }
  for (const auto& [name, table] : state.tables().all()) {
    const StateSpec& weights = table->layout().states[0];
    Target target{.table = table.get(), .grows = table->layout().grows};
    for (const StatePart& part : parts_of(weights)) {
      target.view = {part.name, {DType::kF32, {part.rows, weights.type.dims[1]}}};
      target.view.managed = true;
      targets_[part.name] = target;
      ++target.part;
      target.first_row += part.rows;
    }
  }
}

StatePatcher::Change StatePatcher::read_change(const TensorFile& delta, const std::string& name,
                                               const Target& target) {
  HostTensor tensor = delta.read(name);
  Change change{name, std::move(tensor.data)};
  TensorType expected = target.view.type;
  if (target.grows) {
    if (!has_list(delta, name, kKeysSuffix) || !has_list(delta, name, kRemovedSuffix))
      throw_misfit(delta, name);
    change.keys = records_of(rising_numbers(delta, name + kKeysSuffix), target.part);
    change.removed = records_of(rising_numbers(delta, name + kRemovedSuffix), target.part);
    expected.dims[0] = std::ssize(change.keys);
  } else if (has_list(delta, name, kRowsSuffix) && expected.rank() == 2) {
    change.is_partial = true;
    for (const uint64_t row : rising_numbers(delta, name + kRowsSuffix)) {
      if (row >= static_cast<uint64_t>(expected.dims[0])) throw_misfit(delta, name);
      change.rows.push_back(target.first_row + row);
    }
    expected.dims[0] = std::ssize(change.rows);
  }
  if (tensor.type != expected) throw_misfit(delta, name);
  return change;
}

StatePatcher::Patch StatePatcher::read(const TensorFile& delta) const {
  Patch patch;
  for (const auto& [name, target] : targets_) patch.push_back(read_change(delta, name, target));
  return patch;
}

void StatePatcher::apply_keys(const Change& change, Table& table) {
  std::unordered_set<uint32_t>& dead = dead_rows_[&table];
  std::vector<uint32_t> rows = table.find_rows(change.keys);
  std::vector<KeyRecord> fresh;
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i] == kNone ? fresh.push_back(change.keys[i]) : void(dead.erase(rows[i]));
  }
  const std::vector<uint32_t> added = table.add_keys(fresh);
  auto next = added.begin();
  for (uint32_t& row : rows) row = row == kNone ? *next++ : row;
  table.write_rows(rows, change.values.data());

  rows = table.find_rows(change.removed);
  std::erase(rows, kNone);
  const std::vector<float> zeros(rows.size() * table.layout().states[0].type.dims[1]);
  table.write_rows(rows, reinterpret_cast<const std::byte*>(zeros.data()));
  dead.insert(rows.begin(), rows.end());
}

void StatePatcher::reserve(const Patch& patch) {
  std::map<Table*, int64_t> new_keys;
  for (const Change& change : patch) {
    const Target& target = targets_.at(change.name);
    if (target.grows)
      new_keys[target.table] += std::ranges::count(target.table->find_rows(change.keys), kNone);
  }
  for (const auto& [table, count] : new_keys) table->reserve(count, count);
}

void StatePatcher::apply(const Patch& patch) {
  for (const Change& change : patch) {
    const Target& target = targets_.at(change.name);
    if (target.grows) {
      apply_keys(change, *target.table);
    } else if (change.is_partial && target.table != nullptr) {
      target.table->write_rows(change.rows, change.values.data());
    } else if (change.is_partial) {
      state_.memory().write_rows(target.view.data, row_bytes(target.view.type), change.rows,
                                 change.values.data());
    } else if (!change.values.empty()) {
      state_.write(target.view, 0, change.values);
    }
  }
  for (auto& [table, dead] : dead_rows_) {
    if (dead.size() * kRowsForDeadOne <= table->counters().entries) continue;
    std::vector<uint32_t> rows(dead.begin(), dead.end());
    std::ranges::sort(rows);
    evict_rows(*table, rows);
    dead.clear();
  }
}

int64_t StatePatcher::count_unknown(const std::string& table, std::span<const uint64_t> keys) {
  const Target& target = targets_.at(table);
  const std::unordered_set<uint32_t>& dead = dead_rows_[target.table];
  return std::ranges::count_if(target.table->find_rows(records_of(keys, target.part)),
                               [&](uint32_t row) { return row == kNone || dead.contains(row); });
}

std::vector<std::string> StatePatcher::growing_tables() const {
  std::vector<std::string> names;
  for (const auto& [name, target] : targets_) {
    if (target.grows) names.push_back(name);
  }
  return names;
}

}  // namespace lockstep
