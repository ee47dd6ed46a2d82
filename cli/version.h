#pragma once

#include <string>

namespace lockstep {

// What --version prints: the version, each back end or why it is unavailable, and the libraries.
std::string version_report();

}  // namespace lockstep
