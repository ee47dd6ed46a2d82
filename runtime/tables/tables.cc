#include "runtime/tables/tables.h"

#include <algorithm>
#include <utility>

#include "base/address_space.h"
#include "base/error.h"
#include "base/log.h"
#include "runtime/tables/sweep.h"

namespace lockstep {
namespace {

const char* more_room_for(const TableLayout& table) {
  if (table.placement == TablePlacement::kHost)
    return "more hosts, more of their memory, or a lower strategy.table_cache_fraction";
  return table.placement == TablePlacement::kSharded
             ? "more ranks, or strategy.tables: HOST"
             : "strategy.tables: HOST, or SHARDED over more ranks";
}

int64_t stored_keys(const TableLayout& table, const TensorFile& file) {
  int64_t keys = 0;
  for (const StatePart& part : parts_of(table.states[0])) {
    const auto stored = file.tensors().find(part.name + "/keys");
    if (stored != file.tensors().end()) keys += stored->second.type.elements();
  }
  return keys;
}

// Gives the room that steps wanted for an exchange. Training and evaluation share the counters, so
// what one plan's step asked for must not be left to stop the other's.
int64_t take_requests(Table& table) {
  TableCounters counters = table.counters();
  const int64_t wanted = std::exchange(counters.wanted_exchange, 0);
  counters.full = 0;
  table.set_counters(counters);
  return wanted;
}

void warn_of_unused_rules(const std::vector<TableLayout>& tables, const KeyPolicy& keys) {
  const auto counts = [](const TableLayout& table) { return table.counted_columns > 0; };
  if (std::ranges::none_of(tables, &TableLayout::grows)) {
    if (keys.evicts())
      log_warning(
          "`growth` has no effect, since no table grows; drop a sparse field's `rows`, or set "
          "torch.growing_table or paddle.growing_table");
  } else if ((keys.count_decay < 1 || keys.min_shows > 0) && std::ranges::none_of(tables, counts)) {
    log_warning(
        "growth.count_decay and growth.min_shows have no effect, since no table counts shows; "
        "evict by growth.max_idle_steps or growth.max_rows");
  }
}

}  // namespace

void Tables::advise(TableOptions& options) {
  if (!options_) {
    options_ = options;
    const int64_t host = once_free_ + free_host_bytes(group_.ranks_on_host());
    const int64_t device =
        group_.device().kind() == DeviceKind::kCpu ? host : group_.device().free_bytes();
    options_->device_bytes = std::min(options.device_bytes, group_.least(share_for_tables(device)));
    options_->host_bytes = std::min(options.host_bytes, group_.least(share_for_tables(host)));
    left_ = {options_->device_bytes, options_->host_bytes};
  }
  options = *options_;
}

void Tables::declare(const Plan& plan, const CompileOptions& options) {
  if (!options_) {
    options_ = options.tables;
    left_ = {options_->device_bytes, options_->host_bytes};
  }
  if (options_->settled.empty() && !plan.tables.empty() && options.rank == 0)
    warn_of_unused_rules(plan.tables, options_->keys);
  for (const TableLayout& layout : plan.tables) {
    const bool is_new =
        options_->settled.try_emplace(layout.name(), TableOptions::Settled{layout.placement})
            .second;
    if (is_new && layout.is_managed() && layout.rank == 0) {
      log_info("the table {} is {}, since {}", quote(layout.name()), name_of(layout.placement),
               layout.reason);
    }
    if (!layout.is_managed()) {
      if (is_new) left_.device -= layout.states[0].type.dims[0] * layout.row_bytes();
      continue;
    }
    try {
      if (is_new) {
        tables_.emplace(layout.name(), std::make_unique<Table>(group_.device(), layout, *options_,
                                                               left_, options.seed));
      } else {
        tables_.at(layout.name())->prepare(layout);
      }
    } catch (const RecurringError& error) {
      throw RecurringError("the table {} does not fit: {}. Use {}", quote(layout.name()),
                           error.what(), more_room_for(layout));
    }
  }
  list_tensors(false);
}

std::byte* Tables::address(const std::string& state) const {
  for (const auto& [name, table] : tables_) {
    if (std::byte* data = table->address(state)) return data;
  }
  throw_bug("a plan names a table that it has not declared");
}

HostGroup Tables::shards_of(const Table& table) const {
  return table.layout().shards() > 1 ? group_ : HostGroup(group_.device());
}

Tables::Care Tables::care_for(const Plan& plan, std::optional<int64_t> step) {
  Care care;
  for (const TableLayout& layout : plan.tables) {
    if (!layout.is_managed()) continue;
    Table& table = *tables_.at(layout.name());
    const int64_t wanted = group_.most(take_requests(table));
    if (layout.exchange_keys > 0 && wanted > layout.exchange_keys) {
      int64_t& room = options_->settled.at(layout.name()).exchange_keys;
      // A second record shows that the batches vary by more than chance.
      room = std::max(room, exchange_room(room == 0 ? wanted : wanted + wanted / 4));
      care.replans = true;
    }
    if (!layout.grows || layout.states[0].frozen || !step) continue;
    sweep(table, options_->keys, layout.waiting, *step, shards_of(table));
    try {
      table.reserve(layout.step_keys, layout.step_keys);
    } catch (const RecurringError& error) {
      care.failure = fmt::format(
          "the table {} is full on rank {}, at {} rows: {}. The job can go on from its checkpoint "
          "with {}",
          quote(layout.name()), layout.rank, table.counters().trained_rows, error.what(),
          more_room_for(layout));
    }
  }
  const auto failures = group_.gather(care.failure);
  const auto first = std::ranges::find_if(failures, [](const auto& text) { return !text.empty(); });
  if (first != failures.end()) care.failure = *first;
  return care;
}

void Tables::list_tensors(bool with_keys) {
  listed_.clear();
  listings_.clear();
  for (const auto& [name, table] : tables_) {
    const TableLayout& layout = table->layout();
    // Of replicas, only the first is read.
    if (layout.grows && (!with_keys || layout.rank >= layout.shards())) continue;
    const auto& listing =
        listings_.emplace_back(std::make_unique<KeyListing>(*table, shards_of(*table)));
    for (const TableTensor& tensor : listing->tensors()) {
      if (listed_.try_emplace(tensor.name, Listed{table.get(), listing.get(), tensor}).second)
        continue;
      throw InputError("two tables would both be saved as {}; rename one of their columns",
                       quote(tensor.name));
    }
  }
}

void Tables::open_listing() { list_tensors(true); }
void Tables::close_listing() { list_tensors(false); }

std::vector<TableTensor> Tables::tensors() const {
  std::vector<TableTensor> all;
  all.reserve(listed_.size());
  for (const auto& [name, listed] : listed_) all.push_back(listed.tensor);
  return all;
}

bool Tables::is_sharded(const std::string& tensor) const {
  return listed_.at(tensor).table->layout().shards() > 1;
}

bool Tables::any_sharded() const {
  return std::ranges::any_of(tables_,
                             [](const auto& entry) { return entry.second->layout().shards() > 1; });
}

void Tables::read(const std::string& tensor, int64_t offset, std::span<std::byte> to) {
  const Listed& listed = listed_.at(tensor);
  const int64_t row_bytes = listed.tensor.type.bytes() / listed.tensor.type.dims[0];
  const int64_t begin = offset / row_bytes;
  const int64_t end = ceil_div(offset + std::ssize(to), row_bytes);
  // Whole rows need no copy on their way.
  std::vector<std::byte> spare(
      (end - begin) * row_bytes == std::ssize(to) ? 0 : (end - begin) * row_bytes);
  const std::span<std::byte> rows = spare.empty() ? to : std::span(spare);
  listed.listing->read(listed.tensor, begin, end, rows);
  if (is_sharded(tensor)) {
    // Each word is zero on all ranks but one, so the sum is exact.
    group_.exchange(rows, [&](std::byte* words, Stream& stream) {
      group_.communicator()->reduce(words, words, std::ssize(rows) / 4, DType::kU32,
                                    Reduction::kSum, 0, stream);
    });
  }
  if (!spare.empty()) std::copy_n(spare.begin() + offset % row_bytes, to.size(), to.begin());
}

void Tables::write(const std::string& tensor, int64_t offset, std::span<const std::byte> from) {
  const Listed& listed = listed_.at(tensor);
  expect(!listed.table->layout().grows, "a table that grows is loaded by key");
  write_fixed(*listed.table, listed.tensor, offset, from);
}

std::vector<std::string> Tables::load(const KeySource& source, const std::function<void()>& tick) {
  std::vector<std::string> names;
  for (const auto& [name, table] : tables_) {
    const TableLayout& layout = table->layout();
    if (!layout.grows) continue;
    const TableBytes free = left_;
    try {
      std::ranges::move(load_keys(*table, source, tick), std::back_inserter(names));
    } catch (const RecurringError& error) {
      const int64_t keys = stored_keys(layout, source.file);
      const TableBytes needed = table_bytes(layout, keys, *options_);
      const bool on_host = needed.host > free.host;
      throw InputError(
          "{}: the {} rows of the table {} need about {} bytes of {} memory on each rank, and {} "
          "are free for it (loading stopped since {}). Use {}",
          source.file.path(), keys, quote(name), on_host ? needed.host : needed.device,
          on_host ? "host" : "device", on_host ? free.host : free.device, error.what(),
          more_room_for(layout));
    }
  }
  return names;
}

}  // namespace lockstep
