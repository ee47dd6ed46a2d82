// Stands in for libFuzzer's main: gives a target each file of a folder once, as a test.
#include <fmt/core.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>
#include <vector>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

// NOLINTNEXTLINE(bugprone-exception-escape): an exception fails the test
int main(int argc, char** argv) {
  std::set<std::filesystem::path> inputs;
  for (int i = 1; i < argc; ++i) {
    if (!std::filesystem::is_directory(argv[i])) {
      inputs.insert(argv[i]);
      continue;
    }
    for (const auto& entry : std::filesystem::directory_iterator(argv[i])) inputs.insert(entry);
  }
  for (const std::filesystem::path& input : inputs) {
    std::ifstream file(input, std::ios::binary);
    if (!file) {
      fmt::print(stderr, "cannot read {}\n", input.string());
      return 2;
    }
    const std::vector<uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
    try {
      LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
    } catch (...) {
      fmt::print(stderr, "{} fails\n", input.string());
      throw;
    }
  }
  const int failed = inputs.empty() ? 1 : 0;
  fmt::print("{} passed, {} failed, 0 skipped\n", 1 - failed, failed);
  return failed;
}
