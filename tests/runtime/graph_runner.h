// Runs small graphs on a device, and gives tests plain arrays to work out the right answer with.
#pragma once

#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "compiler/builder.h"
#include "compiler/pipeline/compile.h"
#include "devices/device.h"
#include "runtime/state.h"

namespace lockstep::test {

using Index = std::vector<int64_t>;

struct Array {
  Dims dims;
  std::vector<double> values;

  static Array of(const Dims& dims, const std::function<double(const Index&)>& element);
  // Values that floats hold exactly, between `low` and `high`.
  static Array random(const Dims& dims, std::mt19937& generator, double low = -1, double high = 1);

  template <typename... Coordinates>
  double operator()(Coordinates... coordinates) const {
    return at({static_cast<int64_t>(coordinates)...});
  }
  double at(const Index& index) const;
};

// term(0) + ... + term(count - 1)
double total(int64_t count, const std::function<double(int64_t)>& term);
// norm(actual - expected) / norm(expected), over the elements that `expected` has.
double relative_error(const Array& actual, const Array& expected);

struct Rows {
  int64_t count = 0;
  // One for each dense field of the schema, [count, ...].
  std::vector<Array> dense;
  // ids[field][row]
  std::vector<std::vector<std::vector<uint32_t>>> ids;
  std::vector<uint32_t> drawn;
};

// Packs the rows at `batch`, whose other bytes are left as they are. Returns the ragged ids.
int64_t pack(const Rows& rows, const BatchSchema& schema, const BatchLayout& layout,
             std::byte* batch);

void write_states(State& state, const std::map<std::string, Array>& states);
// All ranks call it, and rank 0 gets them.
std::map<std::string, Array> read_states(State& state);
std::map<std::string, Array> read_outputs(const Plan& plan, const std::byte* bytes);

// Runs the plan once, with NaN in every byte that it should not read. Returns its outputs, with all
// the rows of their capacity, and on rank 0 its states' new values.
std::map<std::string, Array> run_plan(Device& device, Communicator* communicator, const Plan& plan,
                                      uint64_t seed, const BatchSchema& schema, const Rows& rows,
                                      const std::map<std::string, Array>& states);
// The same for a graph, on one rank.
std::map<std::string, Array> run_graph(Device& device, const Graph& graph, const Rows& rows,
                                       const std::map<std::string, Array>& states,
                                       CompileOptions options = {});

}  // namespace lockstep::test
