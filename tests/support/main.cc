#define CATCH_CONFIG_RUNNER
#include <csignal>

#include "tests/support/test.h"

#if LOCKSTEP_CATCH_VERSION == 3
#include <catch2/catch_session.hpp>
#endif

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);  // as the program does
  return Catch::Session().run(argc, argv);
}
