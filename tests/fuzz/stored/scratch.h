// Files for the code under test, in memory where the host allows.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace lockstep::fuzz {

// This process's own. It is removed at exit.
const std::filesystem::path& scratch_folder();
// Makes any missing folders, and returns the file's path.
std::string write_scratch(std::string_view name, std::string_view contents);

}  // namespace lockstep::fuzz
