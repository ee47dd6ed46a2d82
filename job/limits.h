// The most that a job and its files may hold. docs/formats.md lists these for users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep {

// In data.train, and in data.eval.
inline constexpr size_t kMaxFiles = 100'000;
// Without its line feed.
inline constexpr size_t kMaxRowBytes = size_t{16} << 20;
// Columns or slots of a file, whether the job reads them or not.
inline constexpr size_t kMaxColumns = 65'536;
// Names under dense, sparse, bucket, time and cross.
inline constexpr size_t kMaxInputs = 16'384;
// Of all the dense inputs of a row.
inline constexpr size_t kMaxDenseValues = 65'536;
// Of all the multi-valued inputs of a row.
inline constexpr size_t kMaxIdsInRow = size_t{1} << 20;
// Of one cross, in one row.
inline constexpr size_t kMaxCombinations = 65'536;
// Parsed rows may take this many times the memory of their text.
inline constexpr size_t kMaxSwelling = 1024;
// Of one parsed chunk or row group, so that a row's first word fits its start.
inline constexpr size_t kMaxChunkWords = size_t{1} << 30;
// 128 MiB, which `zstd -d` accepts too.
inline constexpr int kMaxZstdWindowLog = 27;
// To decompress one xz file. `xz -9` needs 65 MiB.
inline constexpr uint64_t kMaxXzBytes = uint64_t{256} << 20;
// Of objects within a line of JSON.
inline constexpr int kMaxJsonRowDepth = 16;

// Of a Paddle job with one program a rank.
inline constexpr int64_t kMaxProgramRanks = 4096;
// Older entries leave the ledger of partitions, and stay only in its totals.
inline constexpr int kLedgerEntries = 2000;

inline constexpr int64_t kMaxEmbeddingDim = 4096;

}  // namespace lockstep
