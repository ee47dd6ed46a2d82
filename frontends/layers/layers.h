// The pieces that presets and lists of layers are made of.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "compiler/builder.h"
#include "compiler/nn/functions.h"
#include "proto/model.pb.h"

namespace lockstep {

class Job;

using Names = google::protobuf::RepeatedPtrField<std::string>;

// A matrix is [rows, n], and vectors are [rows, count, width].
class Layers {
 public:
  // `job` says how towers and embeddings are regularised, and what is frozen. It must outlive this.
  Layers(Graph& graph, bool training, const Job& job)
      : graph_(graph), training_(training), job_(job) {}

  // Turns to a member of the job's ensemble. Each has its own columns of every table, and from the
  // second on, its other tensors' names open with memberN/.
  void begin_member(int member);

  Graph& graph() const { return graph_; }
  const Model& model() const;
  // Every parameter made so far that is not frozen.
  const Tensors& parameters() const { return parameters_; }
  Tensor parameter(const std::string& name, const Dims& dims, const Initializer& initializer);
  // What a job's `trainer` block may ask for. In an ensemble, layers are the first member's.
  std::map<std::string, Tensor>& named_values() { return named_values_; }

  // The schema's dense and sparse fields that a model may read.
  std::vector<int> dense_fields() const;
  std::vector<int> slots() const;
  std::vector<int> sequences() const;
  // The fields of these names, among the `usable` ones of data.KIND; all of those for no names.
  std::vector<int> sparse_named(const Names& names, const std::vector<int>& usable,
                                const char* kind) const;
  std::vector<int> dense_named(const Names& names) const;

  // A matrix. A null tensor if there is no field.
  Tensor dense_values(const std::vector<int>& fields);
  // Vectors: each slot's summed rows, of a table that is saved as NAME/SLOT, or as embedding/TABLE
  // if the slot names one. A null tensor if there is no slot.
  Tensor embeddings(const std::string& name, const std::vector<int>& slots, int64_t width,
                    const Initializer& initializer);
  // A matrix of tokens or drawn ids, from the table that the field names.
  Tensor each_embedding(int field, Extent list, int64_t width, const Initializer& initializer,
                        int shift = 0);

  // A matrix that starts as a linear layer's does.
  Tensor weights(const std::string& name, int64_t inputs, int64_t width);
  // x W + b, starting uniform within 1 / sqrt(inputs).
  Tensor linear(const std::string& name, Tensor x, int64_t width);
  // Linear layers, each followed by any batch norm, a ReLU and any dropout.
  Tensor tower(const std::string& name, Tensor x, const std::vector<int64_t>& widths,
               Layer::Activation activation = Layer::RELU);
  // `name` is for the activations that have parameters.
  Tensor activated(const std::string& name, Layer::Activation activation, Tensor x);
  // `count` times y = x * (y W + b) + y, from y = x. With a `rank`, W is a product of two.
  Tensor cross(const std::string& name, Tensor x, int count, int64_t rank);
  // Over the last axis.
  Tensor layer_norm(const std::string& name, Tensor x, double epsilon);
  // Over the rows of all ranks in training, and otherwise by the running statistics.
  Tensor batch_norm(const std::string& name, Tensor x, double epsilon, double momentum,
                    Tensor least_momentum = {});
  Tensor dropout(Tensor x, double rate);

 private:
  Tensor scale_and_shift(const std::string& name, Tensor x);
  Tensor standardized(const std::string& name, Tensor x, double epsilon, double momentum,
                      Tensor least_momentum);
  // For batch norms that the job does not describe. The first batches count equally, so the first
  // values leave no trace in a short run.
  Tensor first_steps_momentum() const;
  Tensor trained_table(const StateSpec& spec, bool frozen);
  Tensor named_table(const SparseField& field, int64_t width, const Initializer& initializer);
  // This member's columns of the last axis, with any embedding dropout.
  Tensor own_part(Tensor all);
  // Vectors, with the columns of all members.
  Tensor look_up(const std::string& name, const std::vector<int>& slots, int64_t width,
                 const Initializer& initializer);
  // With one draw for each element of `draws`, which broadcasts to `x`.
  Tensor dropped(Tensor x, const TensorType& draws, double rate);

  Graph& graph_;
  bool training_;
  const Job& job_;
  int member_ = 0;
  std::string prefix_;
  std::map<std::string, Tensor> lookups_;
  uint64_t dropouts_ = 0;
  size_t parameters_made_ = 0;
  Tensors parameters_;
  std::map<std::string, Tensor> named_values_;
};

// A matrix's rows are one vector each.
Tensor as_vectors(Tensor x);
// Along axis 1, leaving null tensors out.
Tensor join(Tensors pieces);
// [rows, 1]
Tensor row_sum(Tensor x);
// [rows, 1]: the sum of the dot products of all pairs of vectors.
Tensor factorization_machine(Tensor vectors);
// Each vector's dot products with those before it, as matrices to join.
Tensors pairwise_dots(Tensor vectors);
// A matrix: the sum of the vectors, each times its column of `shares`.
Tensor mixture(Tensor shares, Tensor vectors);

// Whole models. Each gives logits, [rows, targets].

Tensor logits_of_preset(const Model& model, Layers& layers, int64_t targets);
// Throws InputError, naming the layer, if one does not fit its inputs.
// `is_binary` has an element for each target. For a binary one, a last layer that gives a
// probability stands for that probability's logit.
Tensor logits_of_layer_list(const Model& model, Layers& layers, const std::vector<bool>& is_binary);

}  // namespace lockstep
