// What a module from PyTorch reads: its columns, its stored tensors and its tables.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "compiler/nn/row_array.h"
#include "proto/torch_graph.pb.h"

namespace lockstep {

class Job;

constexpr int kMaxAxes = 16;

// The file is not trusted, so each number that names something is checked.
template <typename List>
const auto& entry_of(const List& list, int64_t number) {
  if (number < 0 || number >= list.size())
    throw InputError("the graph is damaged: it names entry {} of {}", number, list.size());
  return list[static_cast<int>(number)];
}

class TorchModule {
 public:
  explicit TorchModule(const Job& job);

  const TorchGraph& graph() const { return graph_; }
  // The labels come first among its dense fields.
  const BatchSchema& schema() const { return schema_; }
  std::map<std::string, std::string> aliases() const;

  // Declares all of them, so that a saved model is whole. Returns those that train.
  Tensors declare_states(Graph& graph) const;

  // [length]. Exact integers are f64.
  RowArray column(Graph& graph, int64_t number) const;
  Tensor tensor(Graph& graph, int64_t number) const;
  Tensor constant(Graph& graph, int64_t number) const;
  // [ids, width], or [1, width] if they are pooled.
  RowArray rows(Graph& graph, int64_t lookup) const;
  // [1]: how many ids a pooled lookup has, without its padding.
  RowArray count(Graph& graph, int64_t lookup) const;

 private:
  // Where a tensor is among the states.
  struct Place {
    size_t state = 0;
    int64_t first_row = 0;
    bool grows = false;
  };
  // What a step's nodes name.
  struct Uses {
    std::set<int64_t> columns;
    std::set<int64_t> lookups;
    std::set<int64_t> tensors;
  };

  Uses uses_of(const TorchGraph::Step& step) const;
  void add_states(const Job& job, const Uses& training, const Uses& scoring);
  void add_constants();
  void add_fields(const Job& job, const Uses& training, const Uses& scoring);
  SparseField field_of(const TorchGraph::Lookup& lookup, const NumberColumn& source) const;

  TorchGraph graph_;
  BatchSchema schema_;
  std::vector<StateSpec> states_;
  std::set<size_t> trained_;
  std::vector<Place> places_;
  size_t first_constant_ = 0;
  // By the numbers of the columns, and of the lookups.
  std::map<int64_t, int> dense_fields_;
  std::map<int64_t, int> sparse_fields_;
};

}  // namespace lockstep
