#include "tests/fuzz/stored/program_case.h"

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/utf8.h"
#include "compiler/pipeline/compile.h"
#include "frontends/import.h"
#include "proto/job.pb.h"
#include "proto/paddle_data_feed.pb.h"
#include "serving/export/description.h"
#include "serving/export/translate.h"

namespace lockstep::fuzz {
namespace {

namespace fs = std::filesystem;
using paddle::framework::proto::ProgramDesc;
using paddle::framework::proto::VarType;

enum Setting : uint16_t {
  kTrains = 1 << 0,
  kPredicts = 1 << 1,
  kExports = 1 << 2,
  kTwoRanks = 1 << 3,
  kForCuda = 1 << 4,
  kGrows = 1 << 5,
  kHashes = 1 << 6,
  kWatches = 1 << 7,
  kAsWritten = 1 << 8,
  kHalfPrecision = 1 << 9,
  kOneRow = 1 << 10,
  kCountsShows = 1 << 11,
  kNamesLoss = 1 << 12,
  kDescribesFeed = 1 << 13,
};

constexpr int kMaxCompiledNodes = 1500;
constexpr int64_t kMaxExportedElements = 1 << 16;

// The program at `first` and, if there is one, rank 1's.
std::string write_programs(const ProgramDesc& desc, int first, const fs::path& folder) {
  fs::create_directory(folder);
  const int ranks = desc.blocks_size() >= 4 ? 2 : 1;
  for (int rank = 0; rank < ranks; ++rank) {
    ProgramDesc one;
    *one.add_blocks() = desc.blocks(first + 2 * rank);
    std::ofstream(folder / fmt::format("{}.pb", rank), std::ios::binary)
        << one.SerializePartialAsString();
  }
  return ranks == 1 ? folder / "0.pb" : folder;
}

// Each variable that has the batch's rows is a slot.
std::string write_feed(const ProgramDesc& desc, const fs::path& path) {
  paddle::framework::DataFeedDesc feed;
  feed.set_batch_size(8);
  for (const auto& variable : desc.blocks(0).vars()) {
    const auto& type = variable.type().lod_tensor();
    if (type.tensor().dims().empty() || type.tensor().dims(0) != -1) continue;
    paddle::framework::Slot& slot = *feed.mutable_multi_slot_desc()->add_slots();
    slot.set_name(valid_utf8(variable.name()));
    slot.set_type(type.tensor().data_type() == VarType::INT64 ? "uint64" : "float");
    slot.set_is_dense(type.lod_level() == 0);
    slot.set_is_used(!variable.stop_gradient());
  }
  std::ofstream(path) << feed.DebugString();
  return path;
}

Job job_of(const ProgramDesc& desc, int settings, const fs::path& folder) {
  Job job;
  job.mutable_data()->mutable_multislot();
  job.mutable_optimizer()->mutable_adagrad();
  Paddle& paddle = *job.mutable_paddle();
  paddle.set_main_program(write_programs(desc, 0, folder / "main"));
  if (desc.blocks_size() > 1)
    paddle.set_startup_program(write_programs(desc, 1, folder / "startup"));
  if ((settings & kDescribesFeed) != 0)
    paddle.set_data_feed_desc(write_feed(desc, folder / "feed"));
  if ((settings & kNamesLoss) != 0) paddle.set_loss("loss");
  if ((settings & kGrows) != 0) paddle.add_growing_table("table");
  if ((settings & kAsWritten) != 0) paddle.set_collectives(Paddle::AS_WRITTEN);
  if ((settings & kCountsShows) != 0) job.mutable_growth()->set_min_shows(1);
  if ((settings & kHashes) != 0) {
    paddle.add_hashed_table()->set_name("table");
    paddle.mutable_hashed_table(0)->set_rows(7);
  }
  if (const auto& variables = desc.blocks(0).vars();
      (settings & kWatches) != 0 && !variables.empty()) {
    job.mutable_trainer()->mutable_fetch_config()->add_fetch_var_names(variables.begin()->name());
    job.mutable_trainer()->mutable_fetch_config()->set_print_period(1);
    job.mutable_trainer()->add_check_nan_var_names(variables.rbegin()->name());
  }
  return job;
}

}  // namespace

bool compile_if_small(const Program& program, Mode mode, const CompileOptions& options) {
  Graph graph(program.schema(), options.row_capacity);
  program.build(graph, mode);
  verify(graph);
  if (graph.size() > kMaxCompiledNodes) return false;
  compile_step(program, mode, options);
  for (int id = 0; id < graph.size(); ++id) {
    if (graph[id].type.elements() > kMaxExportedElements) return false;
  }
  return true;
}

void run_program_case(const ProgramDesc& desc, const fs::path& folder) {
  if (desc.blocks().empty()) return;
  const int settings = desc.blocks(0).idx();
  const auto has = [&](Setting setting) { return (settings & setting) != 0; };
  const Job job = job_of(desc, settings, folder);
  CompileOptions options{.device = has(kForCuda) ? DeviceKind::kCuda : DeviceKind::kCpu,
                         .rank = has(kTwoRanks) ? 1 : 0,
                         .ranks = has(kTwoRanks) ? 2 : 1,
                         .row_capacity = has(kOneRow) ? 1 : 8,
                         .ragged_id_capacity = 64,
                         .side_streams = has(kForCuda) ? 2 : 0};
  const std::unique_ptr<Program> program =
      has(kTwoRanks) ? import_program(job, read_trainer_settings(job), options.rank, options.ranks)
                     : import_program(job);
  if (has(kPredicts) || has(kExports)) {
    if (compile_if_small(*program, Mode::kPredict, options) && has(kExports)) {
      const SavedModel saved(*program, "");
      describe_inputs(job, *program, translate(*program, saved, has(kForCuda)), "onnx");
    }
  }
  if (has(kTrains)) {
    // As in a run, which never imports the whole model.
    const auto trained =
        has(kTwoRanks) ? nullptr : import_program(job, read_trainer_settings(job), 0, 1);
    if (has(kHalfPrecision)) options.precision = Precision::kFp16;
    compile_if_small(trained ? *trained : *program, Mode::kTrain, options);
  }
  if (has(kDescribesFeed)) import_warnings(job, read_trainer_settings(job));
  program->saved_values();
}

}  // namespace lockstep::fuzz
