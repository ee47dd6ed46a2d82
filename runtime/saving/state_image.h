// A rank's state as the plain arrays that hold it: where training keeps them, or in a snapshot.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/state.h"

namespace lockstep {

struct StateImage {
  struct Array {
    std::span<std::byte> bytes;
    // Otherwise only `copy` reaches it.
    bool on_host = true;
  };

  // Part of an array. It is valid until `spare` changes.
  std::span<const std::byte> read(const std::string& array, int64_t offset, int64_t bytes,
                                  std::vector<std::byte>& spare) const;

  std::map<std::string, Array> arrays;
  // To or from the device. It blocks, and no step may be in flight. Any thread may call it.
  std::function<void(void* to, const void* from, int64_t bytes)> copy;
};

// Valid until the next step.
StateImage image_of(State& state);
// An upper bound on its arrays' size, each rounded up to `alignment`. A step may be in flight.
int64_t image_capacity(State& state, int64_t alignment);
// Fills a new state from the image of one like it. False if they differ, as in a table's placement;
// the state must then be given up.
bool restore_image(State& state, const StateImage& image, const std::function<void()>& tick);

// The names of arrays. One that is not a managed table's has its tensor's name.
std::string counters_array(const TableLayout& table);
std::string entries_array(const TableLayout& table);
std::string rows_array(const TableLayout& table, int state);

}  // namespace lockstep
