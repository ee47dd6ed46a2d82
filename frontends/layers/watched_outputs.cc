#include "frontends/layers/watched_outputs.h"

#include <utility>

#include "compiler/autodiff.h"
#include "compiler/emit.h"
#include "compiler/nn/functions.h"
#include "frontends/paddle/dataflow.h"
#include "job/watched.h"

namespace lockstep {
namespace {

// The values of a model that is no Paddle program, by name.
class NamedValues {
 public:
  NamedValues(Graph& graph, std::map<std::string, Tensor> values, const Gradients* gradients)
      : graph_(graph), gradients_(gradients) {
    for (const auto& [name, value] : values) {
      if (value && !value.type().extent.is_list()) entries_[name] = {value};
    }
    const std::vector<DenseField>& dense = graph.schema().dense;
    for (int field = 0; field < std::ssize(dense); ++field) {
      entries_.try_emplace(dense[field].name, Entry{dense_input(graph, field)});
    }
    for (const StateSpec& spec : std::vector(graph.states())) {
      if (spec.role == StateRole::kParameter) add_parameter(spec);
    }
  }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (const auto& [name, entry] : entries_) {
      all.push_back(name);
      if (gradients_ != nullptr) all.push_back(gradient_name(name));
    }
    return all;
  }

  Tensor read(const std::string& name) const {
    const bool is_gradient = !entries_.contains(name);
    const Entry& entry = entries_.at(is_gradient ? differentiated_variable(name) : name);
    const Tensor whole = is_gradient ? gradients_->whole(entry.whole) : after_step(entry.whole);
    return entry.rows == 0 ? whole : slice(whole, 0, entry.first_row, entry.first_row + entry.rows);
  }

 private:
  struct Entry {
    Tensor whole;
    // Of a part of a stacked table; otherwise 0.
    int64_t first_row = 0;
    int64_t rows = 0;
  };

  void add_parameter(const StateSpec& spec) {
    const Tensor whole = state(graph_, spec);
    if (spec.parts.empty()) entries_[spec.name] = {whole};
    int64_t first_row = 0;
    for (const StatePart& part : spec.parts) {
      entries_[part.name] = {whole, first_row, part.rows};
      first_row += part.rows;
    }
  }

  Tensor after_step(Tensor x) const {
    for (int id = x.id; id < graph_.size(); ++id) {
      if (graph_[id].as<primitive::Assign>() && graph_[id].inputs[0] == x.id) {
        return input_of({&graph_, id}, 1);
      }
    }
    return x;
  }

  Graph& graph_;
  const Gradients* gradients_;
  std::map<std::string, Entry> entries_;
};

}  // namespace

void output_watched(const Watched& watched, Graph& graph, Mode mode,
                    std::map<std::string, Tensor> values, const Gradients* gradients) {
  if (watched.printed.empty() && watched.checked.empty()) return;
  graph.set_source("fetches and dumps");
  const NamedValues named(graph, std::move(values), gradients);
  const auto& printed = mode == Mode::kTrain ? watched.printed : watched.printed_in_prediction;
  require_variables(printed, named.names(), "the model");
  for (const std::string& name : printed) output(variable_output(name), named.read(name));
  if (mode != Mode::kTrain) return;
  require_variables(watched.checked, named.names(), "the model");
  graph.set_source("check_nan_var_names");
  for (const std::string& name : watched.checked) {
    output(non_finite_output(name), count_non_finite(named.read(name)));
  }
}

}  // namespace lockstep
