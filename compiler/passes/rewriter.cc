#include "compiler/passes/rewriter.h"

namespace lockstep {

Rewriter::Rewriter(const Graph& from, const Rule& rule, const std::vector<StateSpec>& states)
    : from_(from), rule_(rule), to_(from.empty_like()), done_(from.size()), uses_(from.size()) {
  for (const StateSpec& spec : states) to_.declare(spec);
}

Graph Rewriter::run(const Graph& from, const Rule& rule, const std::vector<StateSpec>& states) {
  Rewriter rewriter(from, rule, states);
  const std::vector<bool> live = from.live_nodes();
  for (int id = 0; id < from.size(); ++id) {
    if (!live[id]) continue;
    for (int input : from[id].inputs) ++rewriter.uses_[input];
  }
  for (int id = 0; id < from.size(); ++id) {
    if (live[id]) rewriter(id);
  }
  return std::move(rewriter.to_);
}

Tensor Rewriter::operator()(int id) {
  if (done_[id]) return done_[id];
  const std::string outer_source = to_.source();
  to_.set_source(from_[id].source);
  const Tensor replacement = rule_(*this, id);
  done_[id] = replacement ? replacement : copy(id);
  to_.set_source(outer_source);
  return done_[id];
}

Tensors Rewriter::inputs(int id) {
  return map_each(from_[id].inputs, [&](int input) { return (*this)(input); });
}

Tensor Rewriter::copy(int id) { return emit(to_, from_[id].op, inputs(id), from_[id].type); }

}  // namespace lockstep
