#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "base/file.h"

namespace lockstep {

// A file that vanishes when it is closed. Empty, with errno set, if it cannot be made.
inline Descriptor unnamed_file_in(const std::string& folder) {
  std::string path = folder + "/.lockstep-XXXXXX";
  Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (file) unlink(path.c_str());
  return file;
}

}  // namespace lockstep
