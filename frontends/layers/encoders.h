// The layers of sequences. Each takes a matrix of tokens.
#pragma once

#include <string>
#include <vector>

#include "frontends/layers/layers.h"

namespace lockstep {

// The embeddings of parallel sequences, side by side.
Tensor sequence_embeddings(Layers& layers, const std::vector<int>& fields, int64_t width,
                           const Initializer& initializer);

Tensor with_positions(Layers& layers, const std::string& name, Tensor tokens);

// These two give tokens.
Tensor self_attention_blocks(Layers& layers, const std::string& name, Tensor tokens,
                             const Layer::SelfAttention& blocks);
Tensor hstu_blocks(Layers& layers, const std::string& name, Tensor tokens,
                   const Layer::Hstu& blocks);

// These two give rows.
Tensor target_attention(Layers& layers, const std::string& name, Tensor tokens, Tensor candidate,
                        const Layer::TargetAttention& attention);
Tensor pooled(Layer::SequencePool::Pooling pooling, Tensor tokens);

// The inputs of a preset, or of one of its towers.
class Embedded {
 public:
  // The slots' tables are saved under `name`.
  Embedded(Layers& layers, const std::string& name, std::vector<int> slots, int64_t width,
           const Initializer& initializer);

  // A matrix: the embeddings of the slots of these names.
  Tensor of_slots(const Names& names) const;
  // A matrix of tokens. The sequences then count as read.
  Tensor of_sequences(const Names& names);

  // Vectors: one for each slot, and one for each of `sequences` that has not been read, by the
  // model's encoder for it or else as its mean. A null tensor if there are none.
  Tensor vectors(const std::vector<int>& sequences);

 private:
  Tensor encoded(const std::string& name, const Model::Encoder& encoder);

  Layers& layers_;
  std::vector<int> slots_;
  int64_t width_;
  Initializer initializer_;
  Tensor of_slots_;
  std::vector<int> read_;
};

}  // namespace lockstep
