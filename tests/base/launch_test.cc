#include "base/launch.h"

#include <map>

#include "base/error.h"
#include "base/host_limits.h"
#include "base/utf8.h"
#include "tests/support/test.h"

namespace lockstep {
namespace {

using Variables = std::map<std::string, std::string>;

std::optional<LaunchedRank> launch_of(const Variables& variables) {
  return find_launch([&](const char* name) {
    return variables.contains(name) ? variables.at(name).c_str() : nullptr;
  });
}

std::string place(const Variables& variables) {
  const std::optional<LaunchedRank> launch = launch_of(variables);
  return launch ? fmt::format("{} {}/{} local {}{}", launch->launcher, launch->rank, launch->size,
                              launch->local_rank, launch->on_one_host ? " on one host" : "")
                : "none";
}

Variables srun() {
  return {{"SLURM_JOB_ID", "9"}, {"SLURM_STEP_ID", "0"}, {"SLURM_PROCID", "7"},
          {"SLURM_NTASKS", "8"}, {"SLURM_LOCALID", "3"}, {"SLURM_STEP_NUM_NODES", "2"}};
}

TEST_CASE("Each launcher's variables are read") {
  CHECK(place({}) == "none");
  CHECK(place(srun()) == "srun 7/8 local 3");
  CHECK(place({{"PMI_RANK", "1"},
               {"PMI_SIZE", "2"},
               {"MPI_LOCALRANKID", "1"},
               {"MPI_LOCALNRANKS", "2"}}) == "PMI 1/2 local 1 on one host");
  Variables with_pmi = srun();
  with_pmi.insert({{"PMI_RANK", "7"}, {"PMI_SIZE", "8"}});
  CHECK(place(with_pmi) == "srun 7/8 local 3");
}

TEST_CASE("An allocation's shell and a batch script are not ranks") {
  CHECK(place({{"SLURM_JOB_ID", "9"}, {"SLURM_NTASKS", "8"}}) == "none");
  CHECK(place({{"SLURM_JOB_ID", "9"}, {"SLURM_NTASKS", "8"}, {"SLURM_PROCID", "0"}}) == "none");
}

TEST_CASE("R9: partial or conflicting variables are errors, and mpirun wins over Slurm") {
  CHECK_THROWS_WITH(place({{"OMPI_COMM_WORLD_RANK", "0"}}),
                    ContainsSubstring("OMPI_COMM_WORLD_SIZE is not"));
  CHECK_THROWS_WITH(place({{"SLURM_PROCID", "1"}}), ContainsSubstring("SLURM_NTASKS is not"));
  CHECK_THROWS_AS(place({{"PMI_RANK", "2"}, {"PMI_SIZE", "2"}}), InputError);
  CHECK_THROWS_AS(place({{"PMI_RANK", "x"}, {"PMI_SIZE", "2"}}), InputError);
  Variables both = srun();
  both.insert({{"OMPI_COMM_WORLD_RANK", "1"},
               {"OMPI_COMM_WORLD_SIZE", "3"},
               {"OMPI_COMM_WORLD_LOCAL_RANK", "0"}});
  CHECK(place(both) == "mpirun 1/3 local 0");
  both.insert({{"PMI_RANK", "0"}, {"PMI_SIZE", "3"}});
  CHECK_THROWS_AS(place(both), InputError);
}

TEST_CASE("R11: each low limit gets a warning with its cure") {
  CHECK(limit_warnings({8 << 20, 1 << 30, 4, 4}).empty());
  CHECK(limit_warnings({UINT64_MAX, 1 << 30, 1, 1, true}).empty());
  const std::vector<std::string> warnings = limit_warnings({8 << 20, 1 << 20, 1, 4, true});
  REQUIRE(warnings.size() == 3);
  CHECK_THAT(warnings[0], ContainsSubstring("8192 KiB") && ContainsSubstring("ulimit -l"));
  CHECK_THAT(warnings[1], ContainsSubstring("/dev/shm") && ContainsSubstring("--shm-size"));
  CHECK_THAT(warnings[2], ContainsSubstring("--bind-to none"));
}

TEST_CASE("Messages are made valid UTF-8") {
  CHECK(valid_utf8("caf\xc3\xa9 \xf0\x9f\x99\x82") == "caf\xc3\xa9 \xf0\x9f\x99\x82");
  CHECK(valid_utf8("caf\xe9.csv") == "caf\\xe9.csv");
  CHECK(valid_utf8("\xc0\xaf\xed\xa0\x80\xe2\x82") == "\\xc0\\xaf\\xed\\xa0\\x80\\xe2\\x82");
}

}  // namespace
}  // namespace lockstep
