#include "runtime/job_setup.h"

#include "base/error.h"
#include "base/log.h"
#include "base/storage.h"
#include "comm/cores.h"
#include "core/network.h"
#include "data/catalogue.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

constexpr int kSideStreams = 6;
constexpr int kMaxHogwildThreads = 256;

struct BatchShape {
  int lanes;
  int64_t rows;
};

BatchShape batch_shape(const Job& job, const Program& program, Mode mode, int ranks) {
  const int lanes = mode == Mode::kTrain && job.data().has_lanes() ? job.data().lanes() : ranks;
  const bool from_program = program.lane_batch_size() > 0 && !job.data().has_batch_size();
  const int64_t rows = from_program ? program.lane_batch_size() * lanes : job.data().batch_size();
  return {lanes, mode == Mode::kTrain ? rows : std::max<int64_t>(rows, lanes)};
}

Precision precision_of(const Strategy& strategy, DeviceKind device) {
  if (strategy.precision() == Strategy::BF16) return Precision::kBf16;
  if (strategy.precision() == Strategy::FP16) return Precision::kFp16;
  const bool tf32 = !strategy.has_precision() || strategy.precision() == Strategy::TF32;
  return tf32 && device == DeviceKind::kCuda ? Precision::kTf32 : Precision::kFp32;
}

// Between hosts, a collective's latency is as long as it takes to send several MiB.
int64_t bucket_bytes_of(const Strategy& strategy, int ranks) {
  const bool is_given = strategy.has_bucket_bytes() || ranks <= kUsualRanksPerHost;
  return is_given ? strategy.bucket_bytes() : 8 * strategy.bucket_bytes();
}

// These decide where states live, and so hold in every mode.
void set_state_homes(const Strategy& strategy, StepLoopOptions& options) {
  CompileOptions& compile = options.compile;
  if (strategy.sharding() == Strategy::OPTIMIZER) compile.sharding = Sharding::kOptimizer;
  if (strategy.sharding() == Strategy::PARAMETERS) compile.sharding = Sharding::kParameters;
  compile.fuse_broadcasts = strategy.fuse_broadcasts();
  const Strategy::Offload& offload = strategy.offload();
  compile.offload = {offload.optimizer(), offload.parameters(), offload.gather_bytes()};
  options.executor.split_copy_bytes = offload.split_bytes();
  options.executor.copy_streams = offload.streams();
  const bool saves = (strategy.sharding() != Strategy::NONE && compile.ranks > 1) ||
                     offload.optimizer() || offload.parameters() || strategy.micro_batches() > 1;
  compile.save_memory =
      strategy.order() == Strategy::AUTOMATIC ? saves : strategy.order() == Strategy::MEMORY;
}

void set_gradient_flow(const Strategy& strategy, StepLoopOptions& options) {
  CompileOptions& compile = options.compile;
  compile.loss_scaling = {strategy.loss_scaling().initial(),
                          strategy.loss_scaling().growth_steps()};
  compile.rings = strategy.rings();
  compile.micro_batches = strategy.micro_batches();
  if (!strategy.hierarchical_allreduce()) return;
  options.finds_hosts = !strategy.has_ranks_per_host();
  for (int rank = 0; rank < compile.ranks; ++rank) {
    compile.hosts.push_back(options.finds_hosts ? 0 : rank / strategy.ranks_per_host());
  }
}

TableOptions table_options(const Job& job, int64_t batch_rows) {
  const Strategy& strategy = job.strategy();
  TableOptions options{.keys = key_policy(job),
                       .batch_rows = batch_rows,
                       .expected_rows = strategy.expected_rows(),
                       .cache_fraction = strategy.table_cache_fraction()};
  if (strategy.tables() == Strategy::REPLICATED) options.placement = TablePlacement::kReplicated;
  if (strategy.tables() == Strategy::SHARDED) options.placement = TablePlacement::kSharded;
  if (strategy.tables() == Strategy::HOST) options.placement = TablePlacement::kHost;
  if (strategy.table_device_bytes() > 0)
    options.device_bytes = options.allowed_device_bytes = strategy.table_device_bytes();
  if (strategy.table_host_bytes() > 0) options.host_bytes = strategy.table_host_bytes();
  return options;
}

}  // namespace

JobSetup::JobSetup(const Job& job, const RankInfo& rank, int program_ranks)
    : job_(job),
      rank_(rank),
      settings_(read_trainer_settings(job)),
      program_(import_program(job, settings_, rank.rank, program_ranks)) {}

JobSetup JobSetup::up_to_layer(const std::string& name) const {
  JobSetup part = *this;
  part.program_ = program_->up_to_layer(name);
  return part;
}

JobSetup JobSetup::for_users() const {
  if (!program_->retrieval())
    throw InputError("this model cannot rank a catalogue; sasrec, hstu and two_tower can");
  return up_to_layer(Retrieval::kUserLayer);
}

KeyPolicy key_policy(const Job& job) {
  const Growth& growth = job.growth();
  const bool sweeps =
      growth.max_idle_steps() > 0 || growth.count_decay() < 1 || growth.min_shows() > 0;
  return {.admit_after = growth.admit_after(),
          .max_idle_steps = growth.max_idle_steps(),
          .max_rows = growth.max_rows(),
          .count_decay = growth.count_decay(),
          .min_shows = growth.min_shows(),
          .sweep_steps = sweeps ? growth.sweep_steps() : 0,
          .max_waiting_keys = growth.max_waiting_keys()};
}

std::optional<Draws> JobSetup::draws() const {
  const std::optional<int64_t> wanted = program_->retrieval().value_or(Retrieval()).negatives;
  if (!wanted) return std::nullopt;
  const int64_t items = catalogue()->items->size();
  return Draws{*wanted == 0 ? items : std::min(*wanted, items), items};
}

const std::shared_ptr<CurrentCatalogue>& JobSetup::catalogue() const {
  if (catalogue_) return catalogue_;
  const Data& data = job_.data();
  const SparseField& item = program_->schema().sparse[program_->retrieval().value().item];
  CurrentCatalogue first{.version = status_of(data.items()).version};
  first.items = data.has_items() ? std::make_shared<Catalogue>(data.items(), data, item)
                                 : std::make_shared<Catalogue>(item);
  return catalogue_ = std::make_shared<CurrentCatalogue>(std::move(first));
}

int JobSetup::hogwild_threads() const {
  if (rank_.device != DeviceKind::kCpu || rank_.ranks > 1) return 1;
  const int threads = settings_.threads;
  if (threads > kMaxHogwildThreads) {
    throw InputError("trainer.thread_num is {}, and at most {} are allowed; use one for each core",
                     threads, kMaxHogwildThreads);
  }
  return std::max(threads, 1);
}

HogwildOptions JobSetup::hogwild_options() const {
  HogwildOptions options{.threads = hogwild_threads()};
  if (options.threads < settings_.threads && rank_.rank == 0) {
    log_warning(
        "thread_num is {}, but each rank trains one batch at a time: Hogwild needs --device cpu "
        "and one rank",
        settings_.threads);
  }
  if (options.threads == 1) return options;
  if (const auto& offload = job_.strategy().offload();
      offload.optimizer() || offload.parameters()) {
    throw InputError(
        "trainer.thread_num and strategy.offload cannot be combined, since each thread's copies "
        "would overwrite the others' updates; drop one");
  }
  options.totals = settings_.totals;
  return options;
}

int JobSetup::share_cores(const HostGroup& group) {
  const bool one_each = !job_.strategy().has_cpu_threads() && hogwild_threads() > 1;
  const Threads threads =
      lockstep::share_cores(group, one_each ? 1 : job_.strategy().cpu_threads());
  parsing_threads_ = threads.parsing;
  return threads.computing;
}

StepLoopOptions JobSetup::step_loop_options(Mode mode) const {
  const auto [lanes, rows] = batch_shape(job_, *program_, mode, rank_.ranks);
  const Strategy& strategy = job_.strategy();
  const Debug& debug = job_.debug();
  // A CPU rank's kernels share its cores already, so side streams serve only to test the waits.
  const bool overlaps = rank_.device == DeviceKind::kCuda || debug.has_stream_delay_seed();
  StepLoopOptions options{.mode = mode};
  options.compile = {.device = rank_.device,
                     .rank = rank_.rank,
                     .ranks = rank_.ranks,
                     .row_capacity = row_capacity(rows, lanes, rank_.ranks),
                     .seed = job_.seed(),
                     .bucket_bytes = bucket_bytes_of(strategy, rank_.ranks),
                     .side_streams = overlaps ? kSideStreams : 0,
                     .fuse = debug.fuse() && !debug.op_by_op()};
  for (int lane = 0; lane < lanes_of_rank(lanes, rank_.rank, rank_.ranks).first; ++lane) {
    options.compile.first_row += lane_share(rows, lanes, lane);
  }
  options.compile.tables = table_options(job_, rows);
  set_state_homes(strategy, options);
  if (mode == Mode::kTrain) {
    set_gradient_flow(strategy, options);
    const LaneRange own = lanes_of_rank(lanes, rank_.rank, rank_.ranks);
    options.compile.lists.lanes = own.end - own.first;
    if (const std::optional<Draws> sizes = draws()) {
      options.compile.lists.drawn = sizes->count;
      options.compile.lists.catalogue = sizes->items;
      options.draw = [from = catalogue_, seed = job_.seed()](int64_t step, int64_t count,
                                                             std::vector<uint32_t>& words) {
        from->items->draw(seed, step, count, words);
      };
    }
    options.hogwild = hogwild_options();
    options.executor.profile = debug.profile() || settings_.profiles;
    options.compile.precision = precision_of(strategy, rank_.device);
    if (strategy.end_of_data() == Strategy::FIRST_DONE) {
      options.compile.end_of_data = EndOfData::kFirstDone;
    }
  }
  options.executor.host_waits = strategy.sync() == Strategy::STREAM_WAIT;
  options.executor.op_by_op = debug.op_by_op();
  options.executor.poison = debug.poison();
  if (debug.has_stream_delay_seed()) options.executor.delay_seed = debug.stream_delay_seed();
  return options;
}

FeedOptions JobSetup::feed_options(Mode mode, Device& device) const {
  const auto [lanes, rows] =
      batch_shape(job_, *program_, mode, mode == Mode::kPredict ? 1 : rank_.ranks);
  const bool trains = mode == Mode::kTrain;
  const auto& files = trains ? job_.data().train() : job_.data().eval();
  FeedOptions options;
  options.files = {files.begin(), files.end()};
  options.schema = program_->schema();
  if (!trains) options.schema.prepare_for_scoring();
  // Ranking leaves out a row's whole history, however long.
  for (SparseField& field : options.schema.sparse)
    field.is_cut = field.max_length > 0 && (trains || !program_->retrieval());
  if (trains) options.negative_sample_rate = job_.data().negative_sample_rate();
  options.batch_size = rows;
  options.lanes = lanes;
  options.rank = rank_.rank;
  options.ranks = rank_.ranks;
  if (mode != Mode::kPredict) options.threads = parsing_threads_;
  options.seed = job_.seed();
  options.shuffle = trains && job_.data().shuffle();
  options.epochs = trains ? job_.epochs() : 1;
  if (trains) {
    const HogwildOptions hogwild{.threads = hogwild_threads()};
    options.held_batches = std::max(kMaxHeldBatches, hogwild.steps_in_flight());
  }
  options.held_out = mode == Mode::kEvaluate;
  options.labels_optional = mode == Mode::kPredict && !program_->dumps_labels();
  options.allocate = [&device](int64_t bytes) { return device.allocate_pinned(bytes); };
  return options;
}

}  // namespace lockstep
