// What an imported program may hold. docs/formats.md lists these.
#pragma once

#include <cstdint>

namespace lockstep::ops {

// Of a file, over all its blocks.
inline constexpr int64_t kMaxBlocks = 1000;
inline constexpr int kMaxLoopDepth = 8;
inline constexpr int64_t kMaxOps = 200'000;
inline constexpr int64_t kMaxVariables = 500'000;
inline constexpr int64_t kMaxNameBytes = 1024;
// The variables that one op reads and writes, and the ids that one lookup takes from a row.
inline constexpr int64_t kMaxArguments = 100'000;
// The slots that fill variables, and their values in one row.
inline constexpr int64_t kMaxInputs = 16'384;
inline constexpr int64_t kMaxRowValues = 1 << 22;

// Of a tensor. The first is Paddle's own limit.
inline constexpr int kMaxRank = 9;
inline constexpr int64_t kMaxElements = int64_t{1} << 40;

// A few ops can ask for much, so lowering is bounded too: in the primitives that it makes, and in
// the ids, integers and mask elements that it handles one by one.
inline constexpr int64_t kMaxPrimitives = 1'000'000;
inline constexpr int64_t kMaxSymbolicElements = int64_t{1} << 24;

inline constexpr int64_t kMaxRings = 1024;

}  // namespace lockstep::ops
