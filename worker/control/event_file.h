#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/file.h"

namespace lockstep {

using Scalars = std::vector<std::pair<std::string, double>>;

uint32_t crc32c(std::string_view bytes);

// A new TensorBoard event file.
class EventFile {
 public:
  // Its points replace those that the folder's older files have after `resumed_step`, and their
  // writers can add no more. It is made in `staging`, which only a live generation has.
  EventFile(const std::string& folder, const std::string& staging, int64_t resumed_step);

  void add(int64_t step, const Scalars& scalars);

 private:
  std::string path_;
  Descriptor file_;
};

}  // namespace lockstep
