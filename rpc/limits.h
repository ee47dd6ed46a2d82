// What a coordinator accepts from its clients and workers. Senders keep within these limits, so
// that they can name the cure; the coordinator checks them again, since any gRPC client may call.
#pragma once

#include <cstddef>
#include <string>

#include "base/utf8.h"

namespace lockstep {

// Of the calls and of coordinator.json. It rises only for a change that an older release would
// misread, and a coordinator serves all earlier ones.
inline constexpr int kControlProtocol = 1;
inline constexpr const char* kProtocolHeader = "lockstep-protocol";
inline constexpr const char* kReleaseHeader = "lockstep-release";

inline constexpr size_t kMaxRequestBytes = size_t{16} << 20;
inline constexpr int kMaxRanks = 4096;
inline constexpr size_t kMaxWorkers = 8192;
// Of a worker's host.
inline constexpr int kMaxLinks = 64;
inline constexpr size_t kMaxQueuedJobs = 1000;
inline constexpr size_t kFinishedJobsKept = 10'000;

// Of a job, host, device, version, address, phase or id key.
inline constexpr size_t kMaxNameBytes = 256;
// Of a state or output folder. SQLite opens no path over 504 bytes, and a run's database is in OUT.
inline constexpr size_t kMaxFolderBytes = 480;
// Of the file that a rank is reading, and of a message in the list of jobs.
inline constexpr size_t kMaxLineBytes = 1024;
inline constexpr size_t kMaxMessageBytes = size_t{16} << 10;
inline constexpr size_t kMaxReportBytes = size_t{1} << 20;

inline constexpr size_t kMaxIdBytes = size_t{8} << 20;
// Of one generation. Gloo's ids take up to 136 bytes for each pair of ranks.
inline constexpr size_t kMaxRelayedBytes = size_t{4} << 30;

}  // namespace lockstep
