// Every test includes this in place of Catch2, whose versions 2 and 3 it makes look alike.
#pragma once

#include <string>

#if __has_include(<catch2/catch_test_macros.hpp>)
#define LOCKSTEP_CATCH_VERSION 3
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_all.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
using Catch::Approx;                       // NOLINT(google-global-names-in-headers)
using Catch::Matchers::ContainsSubstring;  // NOLINT(google-global-names-in-headers)
#else
#define LOCKSTEP_CATCH_VERSION 2
#define CATCH_CONFIG_FAST_COMPILE
#include <catch2/catch.hpp>
// NOLINTNEXTLINE(readability-identifier-naming): version 3's name
inline auto ContainsSubstring(const std::string& text) { return Catch::Matchers::Contains(text); }
#endif

using Catch::Matchers::WithinAbs;  // NOLINT(google-global-names-in-headers)
using Catch::Matchers::WithinRel;  // NOLINT(google-global-names-in-headers)

namespace lockstep::test {

// Ends the current test case, which is then counted as skipped, with the reason.
[[noreturn]] void skip(const std::string& reason);

}  // namespace lockstep::test
