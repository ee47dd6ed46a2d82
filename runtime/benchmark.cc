#include "runtime/benchmark.h"

#include <algorithm>
#include <functional>
#include <unordered_set>
#include <utility>

#include "base/cores.h"
#include "base/error.h"
#include "base/parallel.h"
#include "comm/stand_in.h"
#include "data/synthetic/synthetic_rows.h"
#include "data/synthetic/workloads.h"
#include "proto/job.pb.h"
#include "runtime/job_setup.h"

namespace lockstep {
namespace {

// The same batches, round after round.
class Rounds final : public BatchSource {
 public:
  Rounds(const std::function<SyntheticRows(uint64_t seed)>& rows_of, const BatchLayout& layout,
         Device& device, int ranks, int rounds)
      : batches_(std::max(device.kind() == DeviceKind::kCuda ? 256 : 32, ranks)),
        steps_(rounds * size()) {
    const int64_t bytes = layout.bytes(rows_of(0).max_ragged_ids(layout.row_capacity));
    for (int64_t i = 0; i < size(); ++i) memory_.push_back(device.allocate_pinned(bytes));
    parallel_for(size(), core_count(), [&](int64_t seed) {
      batches_[seed] = rows_of(seed).fill(layout, memory_[seed].get());
    });
    empty_ = {.data = memory_.emplace_back(device.allocate_pinned(bytes)).get(), .dry_lanes = 1};
    std::fill_n(empty_.data, bytes, std::byte{0});
  }

  int64_t size() const { return std::ssize(batches_); }
  const Batch& front() const { return batches_.front(); }

  Batch next() override { return given_ < steps_ ? batches_[given_++ % size()] : empty_; }
  void commit() override {}
  void finish_epoch() override {}
  RowCounts counts() const override { return {}; }

 private:
  std::vector<Buffer> memory_;
  std::vector<Batch> batches_;
  Batch empty_;
  int64_t steps_;
  int64_t given_ = 0;
};

void count_ids(const Batch& batch, const BatchSchema& schema, const BatchLayout& layout,
               BenchmarkResult& result) {
  const auto section = [&](int64_t offset) {
    return reinterpret_cast<const uint32_t*>(batch.data + offset);
  };
  std::unordered_set<int64_t> distinct;
  // A workload's fields are alike, and a key's low half tells it from the others.
  const int64_t words = schema.sparse.empty() ? 1 : schema.sparse[0].words();
  const int64_t columns = schema.id_columns();
  for (int64_t i = 0; i < batch.rows * columns; i += words) {
    distinct.insert((i % columns) << 32 | section(layout.ids)[i]);
  }
  const uint32_t* offsets = section(layout.offsets);
  for (int64_t bag = 0; bag < batch.rows * schema.ragged_slots(); ++bag) {
    for (int64_t i = offsets[bag]; i < offsets[bag + 1]; i += words) {
      distinct.insert((columns + bag % schema.ragged_slots()) << 32 |
                      section(layout.ragged_ids)[i]);
    }
  }
  result.ids = (batch.rows * columns + batch.ragged_ids) / words;
  result.distinct_ids = std::ssize(distinct);
}

void take_slot_sizes(BatchSchema& schema, const std::string& workload) {
  const std::vector<SparseField> model = import_program(workload_job(workload, 1))->schema().sparse;
  if (model.size() != schema.sparse.size()) {
    throw InputError("the job has {} slots of ids, and {} has {}; drop --ids-of",
                     schema.sparse.size(), workload, model.size());
  }
  int64_t end = 0;
  for (size_t i = 0; i < model.size(); ++i) {
    SparseField& field = schema.sparse[i];
    end += model[i].rows;
    if (!field.keyed && field.rows < end) {
      throw InputError("the table of {} has {} rows, and the ids of {} need {}; drop --ids-of",
                       field.name, field.rows, workload, end);
    }
    field.rows = model[i].rows;
  }
}

int64_t sent_bytes(const Plan& plan, const Network& network) {
  int64_t bytes = 0;
  for (const Instruction& instruction : plan.instructions) {
    if (const auto* collective = std::get_if<Collective>(&instruction.work))
      bytes += network.sent_bytes(*collective);
  }
  return bytes;
}

}  // namespace

BenchmarkResult run_benchmark(Job job, Device& device, const BenchmarkOptions& settings) {
  // Growing tables get as many keys as the fixed ones have rows.
  BatchSchema drawn = import_program(job)->schema();
  const bool stacked = !settings.ids_of.empty() && job.has_paddle();
  if (stacked) take_slot_sizes(drawn, settings.ids_of);
  if (settings.growing) {
    if (!job.has_model()) {
      throw InputError("--growing is for presets; name an imported model's in its growing_table");
    }
    for (SparseField& field : drawn.sparse) field.keyed = !field.holds_times;
    for (Data::Sparse& sparse : *job.mutable_data()->mutable_sparse()) sparse.clear_rows();
    for (Data::Sequence& sequence : *job.mutable_data()->mutable_sequence()) sequence.clear_rows();
  }
  std::vector<int> bag_sizes(settings.bag_sizes.begin(), settings.bag_sizes.end());
  for (const SparseField& field : drawn.sparse) {
    if (job.has_torch()) bag_sizes.push_back(static_cast<int>(field.terms.size()));
  }
  const Network& network = settings.network;
  JobSetup setup = network.ranks == 1 ? JobSetup(job, device.kind())
                                      : JobSetup(job, {device.kind(), 0, network.ranks});
  const std::unique_ptr<Communicator> peers =
      network.ranks == 1 ? nullptr : stand_in_for(network, device, settings.is_network_free);
  const Program& program = setup.program();
  const HostGroup alone(device);
  StepLoopOptions options = setup.step_loop_options(Mode::kTrain);
  options.profile_folder = settings.profile_folder;
  if (options.hogwild.threads > 1) {
    throw InputError("bench times one batch at a time; add --set trainer.thread_num=1");
  }
  const BatchLayout layout(program.schema(), options.compile.row_capacity);
  Rounds source([&](uint64_t seed) { return SyntheticRows(drawn, seed, stacked, bag_sizes); },
                layout, device, network.ranks, settings.rounds + 1);
  BenchmarkResult result{.threads = setup.share_cores(alone)};
  count_ids(source.front(), program.schema(), layout, result);

  Clock::time_point mark = Clock::now();
  State state(HostGroup(device, peers.get()));
  StepLoop loop(program, options, state);
  const auto round_steps = static_cast<double>(source.size());
  std::vector<double> times;
  int64_t steps = 0;
  double loss = 0;
  const auto observe = [&](const CommittedStep& step) {
    if (steps == 0) result.first_step_s = seconds_since(mark);
    loss += step.loss / round_steps;
    if (++steps % source.size() != 0) return;
    if (steps == source.size()) {
      result.first_loss = loss;
      result.first_round_us = (seconds_since(mark) - result.first_step_s) * 1e6 / (round_steps - 1);
    } else {
      times.push_back(seconds_since(mark) * 1e6 / round_steps);
    }
    result.sent_bytes = sent_bytes(step.plan, network);
    mark = Clock::now();
    result.loss = std::exchange(loss, 0);
  };
  loop.run(source, {.observe = observe});
  if (loop.profile()) result.profile = loop.profile()->table();
  if (times.empty()) throw InputError("the job stopped before a round was timed");
  std::sort(times.begin(), times.end());
  result.step_us = times[times.size() / 2];
  result.fastest_us = times.front();
  result.slowest_us = times.back();
  return result;
}

}  // namespace lockstep
