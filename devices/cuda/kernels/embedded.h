// The text of the .cuh files that generated kernels are made from; meson.build lists them.
#pragma once

namespace lockstep::cuda {

// What every source needs before it.
extern const char* const kPrelude;
extern const char* const kUpdateRowsText;
extern const char* const kIndexText;
extern const char* const kRankText;
extern const char* const kSweepText;
extern const char* const kSweepByWarpsText;
extern const char* const kSweepByGroupsText;
extern const char* const kAttentionText;
extern const char* const kCandidatesText;
extern const char* const kProductText;
extern const char* const kCopiedProductText;
extern const char* const kTransposedProductText;

}  // namespace lockstep::cuda
