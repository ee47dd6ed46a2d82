#include "compiler/passes/table_costs.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/network.h"
#include "core/table_work.h"

namespace lockstep {
namespace {

using Kind = Collective::Kind;

// Of each slot of a table that grows.
constexpr double kAssumedKeys = 1e6;

// Microseconds.
struct DeviceCosts {
  double launch;
  double streamed_byte;
  double scattered_byte;
  // To sort it, or to find its repeats.
  double id;
};
constexpr DeviceCosts kGpu{3, 1 / 2.5e6, 1 / 1.5e6, 1 / 6e3};
constexpr DeviceCosts kCpu{1, 1 / 10e3, 1 / 3e3, 1 / 100.0};

// The expected number among `ids` draws, in which the k-th commonest of `values` has a share of
// 1/k.
double distinct_among(double ids, double values) {
  const double commonest = ids / std::log(values + 1);
  const double rarest = commonest / values;
  if (rarest > 20) return values;
  return std::min(ids, -values * std::expm1(-rarest) - commonest * std::expint(-rarest));
}

double elements_of(const Graph& graph, Extent extent, double rows) {
  if (extent.is_rows()) return rows;
  const ListSpec& list = graph.lists()[extent.list()];
  if (list.kind == ListSpec::Kind::kDrawn) return static_cast<double>(graph.list_sizes().drawn);
  return rows * static_cast<double>(list.max_length + 1) / 2;
}

}  // namespace

TableUse estimate_use(TableUse use, const Graph& graph, const std::vector<BagSource>& bags,
                      bool grows) {
  const auto rows = static_cast<double>(graph.row_capacity());
  // Slots that share their rows of the table also share their repeats.
  std::map<int64_t, double> ids_from_row;
  for (const BagSource& bag : bags) {
    const double elements = elements_of(graph, bag.extent, rows);
    const double ids = bag.ragged && bag.extent.is_rows() ? kAssumedIdsInBag * rows : elements;
    use.gradient_rows += elements;
    use.ids += ids;
    ids_from_row[bag.first_row] += ids;
  }
  int64_t end = use.rows;
  for (auto slot = ids_from_row.rbegin(); slot != ids_from_row.rend(); ++slot) {
    const auto values = static_cast<double>(std::exchange(end, slot->first) - slot->first);
    if (slot->second > 0)
      use.distinct_ids += distinct_among(slot->second, grows ? kAssumedKeys : values);
  }
  return use;
}

TableCosts costs_of(const TableUse& use, const CompileOptions& options) {
  const DeviceCosts& device = options.device == DeviceKind::kCuda ? kGpu : kCpu;
  const Network network{options.device, options.ranks};
  const auto time = [&](Kind kind, double bytes) {
    return network.microseconds({kind, DType::kU8, std::llround(bytes)});
  };
  const double ranks = options.ranks;
  const auto row_bytes = static_cast<double>(use.row_bytes);
  const auto values = static_cast<double>(use.width);
  const bool is_narrow =
      options.precision == Precision::kBf16 || options.precision == Precision::kFp16;
  const double wire_bytes = values * (is_narrow ? 2 : 4);
  // Every way sorts the rank's own ids, and reads their gradients.
  const double own = use.ids * (device.id + wire_bytes * device.scattered_byte);
  const double update = use.distinct_ids * 2 * row_bytes * device.scattered_byte;

  TableCosts costs;
  // The gradient joins a bucket, whose latency is paid anyway. It is cleared, packed and read.
  const auto rows = static_cast<double>(use.rows);
  const double whole = rows * (values + 1) * 4;
  const auto bucket = static_cast<double>(options.bucket_bytes);
  costs.summed = own + 2 * device.launch + time(Kind::kAllReduce, bucket + whole) -
                 time(Kind::kAllReduce, bucket) +
                 (4 * whole + 2 * rows * row_bytes) * device.streamed_byte;

  costs.gathered = ranks * own + time(Kind::kAllGather, use.ids * 8) +
                   time(Kind::kAllGather, use.gradient_rows * wire_bytes) +
                   std::min(ranks * update, 2 * rows * row_bytes * device.scattered_byte);

  // Rows are gathered, sent, and summed by key; their keys travel during the step before.
  const auto room = static_cast<double>(exchange_room(std::llround(use.distinct_ids / ranks)));
  costs.sharded = own + update + 4 * device.launch + (use.ids + use.distinct_ids) * device.id +
                  2 * time(Kind::kAllToAll, room * wire_bytes) +
                  use.distinct_ids * (values * 4 + 3 * wire_bytes) * device.scattered_byte;
  return costs;
}

}  // namespace lockstep
