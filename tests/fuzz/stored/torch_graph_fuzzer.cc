// The graph file of a module from PyTorch, from its text to a plan and an export.
#include <google/protobuf/util/json_util.h>

#include "base/error.h"
#include "frontends/import.h"
#include "proto/job.pb.h"
#include "proto/torch_graph.pb.h"
#include "serving/export/description.h"
#include "serving/export/translate.h"
#include "tests/fuzz/stored/message_mutator.h"
#include "tests/fuzz/stored/program_case.h"

namespace lockstep::fuzz {
namespace {

void run(std::string_view text) try {
  Job job;
  job.mutable_data()->mutable_csv();
  job.mutable_optimizer()->mutable_adagrad();
  job.mutable_torch()->set_graph(std::string(text));
  // The length chooses the settings, so that every change tries others.
  if (text.size() % 3 == 0) job.mutable_data()->add_label()->set_name("click");
  const bool for_cuda = text.size() % 2 == 0;
  const CompileOptions options{.device = for_cuda ? DeviceKind::kCuda : DeviceKind::kCpu,
                               .row_capacity = 8,
                               .ragged_id_capacity = 64};
  const std::unique_ptr<Program> program = import_program(job);
  compile_if_small(*program, Mode::kTrain, options);
  if (!compile_if_small(*program, Mode::kPredict, options)) return;
  const SavedModel saved(*program, "");
  describe_inputs(job, *program, translate(*program, saved, true), "onnx");
} catch (const InputError&) {
  return;
}

}  // namespace

std::string mutated(std::string_view text, size_t limit, MessageMutator& mutator) {
  namespace json = google::protobuf::util;
  TorchGraph graph;
  if (mutator.below(20) == 0 || !json::JsonStringToMessage(std::string(text), &graph).ok())
    return mutate_bytes(std::string(text), limit);
  for (int changes = 1 + mutator.below(2); changes > 0; --changes) mutator.mutate(graph);
  std::string changed;
  return json::MessageToJsonString(graph, &changed).ok() ? changed : std::string(text);
}

}  // namespace lockstep::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lockstep::fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
