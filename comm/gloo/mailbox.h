#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "core/file.h"

namespace lockstep {

// Shared memory between two ranks on one host, which spares their large messages the kernel's TCP
// stack. It has no name in any file system, so nothing is left of it when both have died.
//
// Ranks take turns in step: each writes, tells the other by some other means, hears the same, and
// reads. Turns alternate between two halves, so a rank never writes what the other may be reading.
class Mailbox {
 public:
  static constexpr size_t kTurnBytes = size_t{2} << 20;

  // How the other rank finds this one's half of the memory.
  struct Invitation {
    int32_t process = 0;
    int32_t descriptor = -1;
    uint64_t id = 0;
  };

  Mailbox();

  const Invitation& invitation() const { return invitation_; }
  // False if either rank could not make its memory, or the other is out of reach: on another host,
  // in another container, or another user's.
  bool accept(const Invitation& theirs);
  // Once the other rank has answered.
  void withdraw_invitation() { file_ = {}; }

  void write(std::span<const std::byte> bytes);
  // Ends the turn.
  void read(std::span<std::byte> bytes);

 private:
  struct Unmap {
    void operator()(std::byte* memory) const;
  };
  using Mapping = std::unique_ptr<std::byte, Unmap>;

  static Mapping map(const Descriptor& file, int protection);

  Descriptor file_;
  Invitation invitation_;
  Mapping outgoing_;
  Mapping incoming_;
  size_t half_ = 0;
};

}  // namespace lockstep
