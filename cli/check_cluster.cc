#include <filesystem>
#include <map>
#include <thread>

#include "base/address.h"
#include "base/file.h"
#include "base/host_limits.h"
#include "base/launch.h"
#include "base/log.h"
#include "base/token.h"
#include "cli/commands.h"
#include "comm/backends/backend.h"
#include "comm/folder_exchange.h"
#include "comm/gpu_peers.h"
#include "comm/network_check.h"
#include "core/plan_printer.h"
#include "proto/host.pb.h"
#include "server/peer_addresses.h"

namespace lockstep {
namespace {

constexpr auto kMeetingLimit = std::chrono::seconds(60);

struct ClusterArguments {
  std::string folder;
  std::string device = "auto";
};

// A new folder for this launch's ranks. An earlier launch may have left its files, so each rank
// asks with a random word, and heeds only an answer that repeats it.
std::string agree_on_folder(const std::string& shared, const LaunchedRank& launch) {
  const std::string own = fmt::format("{:016x}", random_id());
  FolderExchange board(shared + "/.lockstep-check");
  const Deadline deadline = after(kMeetingLimit);
  const auto folder_of = [&](const std::string& word) {
    return shared + "/.lockstep-check/" + word;
  };
  int awaited = 0;
  try {
    if (launch.rank > 0) {
      board.publish(fmt::format("asks-{}", launch.rank), own, deadline);
      const std::string folder = folder_of(board.fetch("answer-" + own, deadline));
      FolderExchange(folder).publish(fmt::format("came-{}", launch.rank), "", deadline);
      return folder;
    }
    FolderExchange meeting(folder_of(own));
    for (awaited = 1; awaited < launch.size;) {
      board.publish("answer-" + board.fetch(fmt::format("asks-{}", awaited), deadline), own,
                    deadline);
      try {
        meeting.fetch(fmt::format("came-{}", awaited), after(std::chrono::milliseconds(200)));
        ++awaited;
      } catch (const RunError&) {
        if (Clock::now() > deadline) throw;
      }
    }
    return folder_of(own);
  } catch (const RunError&) {
    throw RunError(
        "rank {} on {} did not hear from rank {} in {} s; all ranks need {} on a shared file "
        "system",
        launch.rank, host_name(), awaited, kMeetingLimit.count(), shared);
  }
}

// As a coordinator on rank 0's host would choose.
std::string own_address(const std::string& folder, const LaunchedRank& launch) {
  control::WorkerReport own;
  own.set_host(host_name());
  for (const std::string& link : link_addresses()) own.add_links(link);
  FolderExchange exchange(folder);
  const Deadline deadline = after(kMeetingLimit);
  exchange.publish(fmt::format("links-{}", launch.rank), own.SerializeAsString(), deadline);
  std::vector<control::WorkerReport> reports(launch.size);
  Workers workers;
  for (const std::string& bytes : exchange.fetch_all("links-", launch.size, deadline)) {
    expect(reports[workers.size()].ParseFromString(bytes), "a rank's links parse");
    workers.push_back(&reports[workers.size()]);
  }
  return peer_addresses(workers)[launch.rank];
}

// Each warning once, with the first host that has it.
std::vector<std::string> all_warnings(const HostGroup& group, std::vector<std::string> own,
                                      const std::vector<std::string>& host_names) {
  host::Texts texts;
  for (std::string& warning : own) texts.add_texts(std::move(warning));
  std::map<std::string, std::string> first_host;
  const std::vector<host::Texts> all = group.gather(texts);
  for (size_t rank = 0; rank < all.size(); ++rank) {
    for (const std::string& warning : all[rank].texts())
      first_host.try_emplace(warning, host_names[rank]);
  }
  std::vector<std::string> warnings;
  warnings.reserve(first_host.size());
  for (const auto& [warning, name] : first_host)
    warnings.push_back(format_message("on {}, {}", name, warning));
  return warnings;
}

void print_timings(std::span<const CollectiveTiming> collectives, std::span<const LinkTiming> links,
                   const std::vector<std::string>& host_names) {
  fmt::print("{:<44}{:>14}{:>14}\n", "Collective", "Measured us", "Modelled us");
  for (const CollectiveTiming& timing : collectives) {
    fmt::print("{:<44}{:>14.0f}{:>14.0f}\n", describe(timing.collective), timing.microseconds,
               timing.modelled);
  }
  fmt::print("\n{:<44}{:>14}{:>14}\n", "Link", "Measured GB/s", "Modelled GB/s");
  for (const LinkTiming& link : links) {
    const double speed = link.gigabytes_per_second();
    fmt::print("{:<44}{:>14.3g}{:>14.3g}\n",
               format_message("{} ({}) and {} ({})", link.first, host_names[link.first],
                              link.second, host_names[link.second]),
               speed, speed * link.microseconds / link.modelled);
  }
  fmt::print("\nEvery collective gave the right values.\n");
  (void)std::fflush(stdout);
}

ExitStatus check_cluster(const ClusterArguments& options) {
  const std::optional<LaunchedRank> launch =
      find_launch([](const char* name) { return getenv(name); });
  if (!launch || launch->size < 2) {
    throw InputError(
        "check-cluster tests the network between ranks; start two or more with mpirun or srun");
  }
  if (!std::filesystem::is_directory(options.folder))
    throw InputError("{} is not a folder on {}; name one that all hosts share", options.folder,
                     host_name());
  std::vector<std::string> warnings = limit_warnings(raise_host_limits());
  const std::unique_ptr<Device> device =
      open_device(choose_device(parse_device_request(options.device), launch->local_rank));
  if (device->kind() == DeviceKind::kCuda)
    std::ranges::move(setting_warnings(given_nccl_settings()), std::back_inserter(warnings));

  const std::string folder = agree_on_folder(options.folder, *launch);
  const auto communicator =
      connect_with_rings(*device, {launch->rank, launch->size, own_address(folder, *launch)},
                         folder_exchanges(folder));
  const HostGroup group(*device, communicator.get(), std::chrono::minutes(5));
  const std::vector<std::string> host_names = group.gather(host_name());
  warnings = all_warnings(group, std::move(warnings), host_names);
  const std::vector<CollectiveTiming> collectives = time_collectives(group);
  const std::vector<LinkTiming> links = time_links(group);
  if (group.leads()) {
    std::error_code ignored;
    std::filesystem::remove_all(std::filesystem::path(folder).parent_path(), ignored);
    print_timings(collectives, links, host_names);
    std::ranges::move(slow_links(links, host_names, device->kind()), std::back_inserter(warnings));
    for (const std::string& warning : warnings) log_warning("{}", warning);
  }
  group.barrier();
  return ExitStatus::kDone;
}

}  // namespace

Command check_cluster_command() {
  auto options = std::make_shared<ClusterArguments>();
  return {
      "check-cluster",
      "Under mpirun or srun, test and time the network between the ranks",
      {{"DIR", &options->folder, "A folder that all hosts share, where the ranks meet", "", true},
       {"--device", &options->device,
        "What to test; auto takes GPUs if there are any, or else the CPU", "auto|cpu|cuda"}},
      [options] { return check_cluster(*options); }};
}

}  // namespace lockstep
