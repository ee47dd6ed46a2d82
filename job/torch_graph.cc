#include "job/torch_graph.h"

#include <fmt/format.h>
#include <google/protobuf/util/json_util.h>

#include "base/checksum.h"
#include "base/error.h"
#include "base/file.h"
#include "job/paths.h"
#include "proto/job.pb.h"
#include "proto/torch_graph.pb.h"

namespace lockstep {
namespace {

constexpr int kTorchGraphFormat = 1;
// The job holds the graph, and has a limit of its own.
constexpr size_t kMaxGraphBytes = size_t{8} << 20;

void require_short(const std::string& path, const std::string& text) {
  if (text.size() <= kMaxGraphBytes) return;
  throw InputError(
      "{}: is over the limit of {} MiB. Register large constants as buffers, and shorten "
      "loops that are unrolled",
      path, kMaxGraphBytes >> 20);
}

}  // namespace

TorchGraph parse_torch_graph(const Torch& torch) {
  namespace json = google::protobuf::util;
  require_short(torch.program(), torch.graph());
  TorchGraph graph;
  json::JsonParseOptions options;
  // A newer format is named as such, whatever else it holds.
  options.ignore_unknown_fields = true;
  const bool parses = json::JsonStringToMessage(torch.graph(), &graph, options).ok();
  if (!parses || !graph.has_format())
    throw InputError("{}: is not a graph that lockstep.from_torch wrote; export it again",
                     torch.program());
  if (graph.format() != kTorchGraphFormat) {
    throw InputError("{}: has the format {}, and this Lockstep reads {}; upgrade Lockstep",
                     torch.program(), graph.format(), kTorchGraphFormat);
  }
  return graph;
}

void resolve_torch(Torch& torch, const std::string& folder, std::vector<JobProblem>& problems) try {
  if (!torch.has_program() || !torch.has_params())
    throw InputError("needs the `program` and the `params` that lockstep.from_torch wrote.");
  torch.set_params(absolute_path(torch.params(), folder));
  torch.set_program(torch.has_graph() ? absolute_path(torch.program(), folder)
                                      : existing_path(torch.program(), folder));
  if (!torch.has_graph()) torch.set_graph(read_small_file(torch.program()).value_or(""));
  parse_torch_graph(torch);
} catch (const InputError& error) {
  torch.clear_graph();
  problems.push_back({"torch", error.what()});
}

Torch torch_identity(Torch torch) {
  TorchGraph graph = parse_torch_graph(torch);
  graph.clear_source();
  for (TorchGraph::Step* step : {graph.mutable_training(), graph.mutable_scoring()}) {
    for (TorchGraph::Node& node : *step->mutable_node()) node.clear_source();
  }
  torch.set_graph(fmt::format("a module, with first weights, of checksum {:016x}",
                              hash_of(graph.SerializeAsString())));
  torch.clear_program();
  torch.clear_params();
  return torch;
}

}  // namespace lockstep
