#include "tests/runtime/graph_runner.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/executor.h"
#include "runtime/gathered_state.h"

namespace lockstep::test {
namespace {

Array decode(const TensorType& type, const std::byte* bytes) {
  Array array{type.dims, std::vector<double>(type.elements())};
  const auto copy = [&](const auto* values) {
    std::copy_n(values, type.elements(), array.values.begin());
  };
  if (type.dtype == DType::kF32) copy(reinterpret_cast<const float*>(bytes));
  if (type.dtype == DType::kF64) copy(reinterpret_cast<const double*>(bytes));
  if (type.dtype == DType::kI64) copy(reinterpret_cast<const int64_t*>(bytes));
  return array;
}

}  // namespace

Array Array::of(const Dims& dims, const std::function<double(const Index&)>& element) {
  Array array{dims, std::vector<double>(element_count(dims))};
  Index index(dims.size());
  for (double& value : array.values) {
    value = element(index);
    for (size_t axis = dims.size(); axis-- > 0 && ++index[axis] == dims[axis];) index[axis] = 0;
  }
  return array;
}

Array Array::random(const Dims& dims, std::mt19937& generator, double low, double high) {
  return of(dims, [&](const Index&) {
    return static_cast<float>(low + (high - low) * static_cast<double>(generator()) / 0x1p32);
  });
}

double Array::at(const Index& index) const {
  int64_t flat = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) flat = flat * dims[axis] + index.at(axis);
  return values.at(flat);
}

double total(int64_t count, const std::function<double(int64_t)>& term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

double relative_error(const Array& actual, const Array& expected) {
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < expected.values.size(); ++i) {
    difference += std::pow(actual.values.at(i) - expected.values[i], 2);
    size += std::pow(expected.values[i], 2);
  }
  return std::sqrt(difference / std::max(size, 1e-30));
}

int64_t pack(const Rows& rows, const BatchSchema& schema, const BatchLayout& layout,
             std::byte* batch) {
  auto* dense = reinterpret_cast<float*>(batch + layout.dense);
  auto* ids = reinterpret_cast<uint32_t*>(batch + layout.ids);
  auto* offsets = reinterpret_cast<uint32_t*>(batch + layout.offsets);
  auto* ragged = reinterpret_cast<uint32_t*>(batch + layout.ragged_ids);
  *offsets = 0;
  for (int64_t row = 0; row < rows.count; ++row) {
    for (size_t field = 0; field < schema.dense.size(); ++field) {
      const int width = schema.dense[field].width;
      dense = std::copy_n(rows.dense[field].values.begin() + row * width, width, dense);
    }
    for (size_t field = 0; field < schema.sparse.size(); ++field) {
      const std::vector<uint32_t>& bag = rows.ids[field][row];
      if (schema.sparse[field].ragged) {
        std::copy(bag.begin(), bag.end(), ragged + *offsets);
        offsets[1] = offsets[0] + bag.size();
        ++offsets;
      } else {
        ids = std::copy(bag.begin(), bag.end(), ids);
      }
    }
  }
  return *offsets;
}

void write_states(State& state, const std::map<std::string, Array>& states) {
  for (const StateView& view : state.views()) {
    if (!states.contains(view.name)) continue;
    const std::vector<double>& values = states.at(view.name).values;
    const std::vector<float> floats(values.begin(), values.end());
    state.write(view, 0, std::as_bytes(std::span(floats)));
  }
}

std::map<std::string, Array> read_states(State& state) {
  std::map<std::string, Array> states;
  GatheredState::gather(state, [&](GatheredState& all) {
    for (const StateView& view : all.views()) {
      std::vector<std::byte> values(view.type.bytes());
      all.read(view, 0, values);
      states[view.name] = decode(view.type, values.data());
    }
  });
  return states;
}

std::map<std::string, Array> read_outputs(const Plan& plan, const std::byte* bytes) {
  std::map<std::string, Array> outputs;
  for (const PlanOutput& output : plan.outputs) {
    outputs[output.name] = decode(output.type, bytes + output.offset);
  }
  return outputs;
}

std::map<std::string, Array> run_plan(Device& device, Communicator* communicator, const Plan& plan,
                                      uint64_t seed, const BatchSchema& schema, const Rows& rows,
                                      const std::map<std::string, Array>& states) {
  State state{HostGroup(device, communicator)};
  state.declare(plan.states, {.device = device.kind(), .seed = seed});
  write_states(state, states);

  const int64_t bytes = plan.batch_bytes() - plan.batch_offset;
  const Buffer batch = device.allocate_pinned(bytes);
  std::memset(batch.get(), 0xFF, bytes);
  const Votes votes{.rows = rows.count};
  std::memcpy(batch.get(), &votes, sizeof votes);
  pack(rows, schema, plan.batch_layout, batch.get());
  Executor executor(plan, device, communicator, state.memory(),
                    {.poison = true, .step_timeout = std::chrono::minutes(1)});
  executor.upload({batch.get(), batch.get() + bytes}, {rows.drawn});
  executor.launch();
  std::map<std::string, Array> results = read_outputs(plan, executor.collect().outputs);
  results.merge(read_states(state));
  return results;
}

std::map<std::string, Array> run_graph(Device& device, const Graph& graph, const Rows& rows,
                                       const std::map<std::string, Array>& states,
                                       CompileOptions options) {
  options.device = device.kind();
  options.side_streams = 3;
  return run_plan(device, nullptr, compile_graph(graph, options), options.seed, graph.schema(),
                  rows, states);
}

}  // namespace lockstep::test
