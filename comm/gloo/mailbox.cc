#include "comm/gloo/mailbox.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <string>

#include "core/token.h"

namespace lockstep {
namespace {

constexpr size_t kMappedBytes = 2 * Mailbox::kTurnBytes;

std::string file_name(uint64_t id) { return "lockstep-" + std::to_string(id); }

}  // namespace

void Mailbox::Unmap::operator()(std::byte* memory) const { munmap(memory, kMappedBytes); }

Mailbox::Mapping Mailbox::map(const Descriptor& file, int protection) {
  void* memory = mmap(nullptr, kMappedBytes, protection, MAP_SHARED, file.get(), 0);
  return Mapping(memory == MAP_FAILED ? nullptr : static_cast<std::byte*>(memory));
}

Mailbox::Mailbox() {
  // The limit on files' sizes holds for this one too, and a signal enforces it.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < kMappedBytes) return;
  const uint64_t id = random_id();
  file_ = Descriptor(memfd_create(file_name(id).c_str(), MFD_CLOEXEC));
  if (!file_ || ftruncate(file_.get(), kMappedBytes) != 0) return;
  outgoing_ = map(file_, PROT_READ | PROT_WRITE);
  if (outgoing_) invitation_ = {getpid(), file_.get(), id};
}

bool Mailbox::accept(const Invitation& theirs) {
  const std::string path =
      "/proc/" + std::to_string(theirs.process) + "/fd/" + std::to_string(theirs.descriptor);
  // From another host, those numbers may well name some other file, which must not be opened.
  std::error_code error;
  const std::string target = std::filesystem::read_symlink(path, error);
  if (!outgoing_ || target != "/memfd:" + file_name(theirs.id) + " (deleted)") return false;
  incoming_ = map(Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)), PROT_READ);
  return incoming_ != nullptr;
}

void Mailbox::write(std::span<const std::byte> bytes) {
  std::copy_n(bytes.data(), bytes.size(), outgoing_.get() + half_ * kTurnBytes);
}

void Mailbox::read(std::span<std::byte> bytes) {
  std::copy_n(incoming_.get() + half_ * kTurnBytes, bytes.size(), bytes.data());
  half_ = 1 - half_;
}

}  // namespace lockstep
