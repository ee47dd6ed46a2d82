#include "worker/checksum.h"

#include <xxhash.h>

#include <fstream>
#include <memory>
#include <vector>

#include "core/error.h"
#include "core/file.h"

namespace lockstep {

uint64_t file_checksum(const std::string& path, const std::function<void()>& tick) {
  std::ifstream file(path, std::ios::binary);
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(),
                                                                      XXH3_freeState);
  XXH3_64bits_reset(hash.get());
  std::vector<char> block(1 << 20);
  while (file) {
    file.read(block.data(), std::ssize(block));
    XXH3_64bits_update(hash.get(), block.data(), file.gcount());
    if (tick) tick();
  }
  if (!file.eof()) throw RunError("cannot read {}: {}", path, last_system_error());
  return XXH3_64bits_digest(hash.get());
}

}  // namespace lockstep
