#pragma once

#include <functional>
#include <string>

#include "base/file.h"

namespace lockstep {

// Writes a file that the user has named, following links. A regular file is replaced once it is
// whole. A pipe, a device or an open descriptor such as /dev/stdout is written directly.
void write_named_file(const std::string& path, const std::function<void(const Descriptor&)>& write);

}  // namespace lockstep
