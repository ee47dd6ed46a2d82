// Recurrent layers, unrolled. The inputs of all time steps share one matmul.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "compiler/emit.h"
#include "compiler/nn/row_layers.h"
#include "frontends/paddle/ops/layout.h"

namespace lockstep::ops {
namespace {

// The hidden state, and for an LSTM its cell. Each is [rows, hidden_size].
using Memory = Tensors;

struct Cell {
  std::string_view mode;
  size_t states;
  // Takes the projections of the input and of the hidden state.
  Memory (*step)(Tensor x, Tensor h, const Memory& old);
};

Tensor sigmoid(Tensor x) { return map(ScalarOp::kSigmoid, {x}); }
Tensor hyperbolic_tangent(Tensor x) { return map(ScalarOp::kTanh, {x}); }

Tensor gate(Tensor all, int place, const Memory& state) {
  const int64_t width = state[0].dim(1);
  return slice(all, 1, place * width, (place + 1) * width);
}

Memory lstm_step(Tensor x, Tensor h, const Memory& old) {
  const auto part = [&, all = x + h](int place) { return gate(all, place, old); };
  const Tensor cell = sigmoid(part(1)) * old[1] + sigmoid(part(0)) * hyperbolic_tangent(part(2));
  return {sigmoid(part(3)) * hyperbolic_tangent(cell), cell};
}

Memory gru_step(Tensor x, Tensor h, const Memory& old) {
  const Tensor reset = sigmoid(gate(x, 0, old) + gate(h, 0, old));
  const Tensor kept = sigmoid(gate(x, 1, old) + gate(h, 1, old));
  const Tensor candidate = hyperbolic_tangent(gate(x, 2, old) + reset * gate(h, 2, old));
  return {(old[0] - candidate) * kept + candidate};
}

template <ScalarOp Activation>
Memory plain_step(Tensor x, Tensor h, const Memory&) {
  return {map(Activation, {x + h})};
}

const Cell& cell_of(const Op& op) {
  static const std::vector<Cell> cells{{"LSTM", 2, lstm_step},
                                       {"GRU", 1, gru_step},
                                       {"RNN_TANH", 1, plain_step<ScalarOp::kTanh>},
                                       {"RNN_RELU", 1, plain_step<ScalarOp::kRelu>}};
  const auto found = std::ranges::find(cells, op.text("mode"), &Cell::mode);
  if (found == cells.end()) throw InputError("mode {} is unknown", quote(op.text("mode")));
  return *found;
}

// [rows, count, width] to [rows, width], and back.
Tensor at(Tensor x, int64_t place) { return flatten(slice(x, 1, place, place + 1)); }

Tensor stacked(const Tensors& all) {
  return reshape(concat(all, 1), {all[0].dim(0), std::ssize(all), -1});
}

Tensor time_major(const Op& op, const Value& x) {
  if (x.type.rank() != 3 || x.rows_axis != 1)
    throw InputError("its input and states must have 3 axes, with the batch's rows on axis 1");
  return op.moved(rows_first(x));
}

Tensor first_states(const Op& op, const Value& given, Tensor x) {
  if (given.type.batched() || given.type.rank() != 3) return time_major(op, given);
  const int64_t rows = op.scope().environment().lane_rows * repeats_of(op.graph(), x.type());
  // The same for every row, if the program wrote it for a full batch.
  Tensor row = op.moved(given);
  if (node_of(row).is<primitive::Constant>() && row.dim(1) == rows) row = slice(row, 1, 0, 1);
  row = transpose(row, {1, 0, 2});
  return broadcast(row, {DType::kF32, {x.dim(0), row.dim(1), row.dim(2)}, x.type().extent});
}

struct Weights {
  Tensor input;
  Tensor hidden;
  Tensor input_bias;
  Tensor hidden_bias;
};

// One layer in one direction. Past a row's length, its state stays and its output is 0.
Tensor sweep(const Op& op, Tensor x, const Weights& weights, bool backwards, Memory& state) {
  const Cell& cell = cell_of(op);
  const RowArray product = matmul(array_of(x), swapped(RowArray(weights.input), 0, 1));
  const Tensor inputs = product.folded(1) + weights.input_bias;
  const Tensor lengths =
      op.has("SequenceLength") ? cast(flatten(op.in("SequenceLength")), DType::kF32) : Tensor{};
  op.scope().spend(x.dim(1));
  Tensors outputs(x.dim(1));
  for (int64_t turn = 0; turn < x.dim(1); ++turn) {
    op.scope().spend(1);
    const int64_t time = backwards ? x.dim(1) - 1 - turn : turn;
    const Tensor hidden = matmul(state[0], weights.hidden, false, true) + weights.hidden_bias;
    Memory next = cell.step(at(inputs, time), hidden, state);
    outputs[time] = next[0];
    if (lengths) {
      const Tensor is_live = lengths > static_cast<double>(time);
      outputs[time] = or_zero(is_live, next[0]);
      for (size_t i = 0; i < next.size(); ++i) next[i] = select(is_live, next[i], state[i]);
    }
    state = next;
  }
  return stacked(outputs);
}

void lower_rnn(Op& op) {
  const int64_t directions = op.flag("is_bidirec") ? 2 : 1;
  const int64_t sweeps = op.integer("num_layers", 1) * directions;
  Tensor x = time_major(op, op.value("Input"));
  // The two matrices of each sweep come first, and then the two biases of each.
  const Tensors all = op.all_in("WeightList");
  const auto first = map_each(op.values("PreState"),
                              [&](const Value& given) { return first_states(op, given, x); });
  if (std::ssize(all) != 4 * sweeps || first.size() != cell_of(op).states ||
      std::ranges::any_of(all, [](Tensor weight) { return weight.type().batched(); })) {
    throw InputError("WeightList and PreState do not fit its mode and num_layers");
  }
  const double rate = op.training() ? op.number("dropout_prob", 0) : 0;
  std::vector<Tensors> last(first.size());
  Tensors outputs;
  for (int64_t i = 0; i < sweeps; ++i) {
    Memory state = map_each(first, [&](Tensor states) { return at(states, i); });
    const Weights weights{all[2 * i], all[2 * i + 1], all[2 * (sweeps + i)],
                          all[2 * (sweeps + i) + 1]};
    outputs.push_back(sweep(op, x, weights, i % directions == 1, state));
    for (size_t kind = 0; kind < last.size(); ++kind) last[kind].push_back(state[kind]);
    if (std::ssize(outputs) < directions) continue;
    x = concat(std::exchange(outputs, {}), 2);
    if (rate <= 0 || i + 1 == sweeps) continue;
    x = dropout_of(x, rate, /*upscales=*/true, op.salt(i)).result;
  }
  op.set("Out", with_rows_on(value_of(x), 1));
  for (size_t kind = 0; kind < last.size(); ++kind)
    op.set("State", with_rows_on(value_of(stacked(last[kind])), 1), kind);
}

}  // namespace

OpFamily recurrent_ops() {
  return {"Recurrent layers", {{"rnn", lower_rnn, "LSTM, GRU and SimpleRNN, unrolled"}}};
}

}  // namespace lockstep::ops
