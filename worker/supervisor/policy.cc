#include "worker/supervisor/policy.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/objects.h"
#include "job/job_file.h"
#include "job/trainer_settings.h"
#include "proto/control.pb.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// The path, and every link below it.
void check_tree(const control::Policy& policy, const std::string& path, int depth = 0) {
  constexpr int kDeepestLinks = 8;
  if (path.empty()) return;
  check_path(policy, path);
  if (depth > kDeepestLinks) throw InputError("the links around {} go in a circle", path);
  std::error_code error;
  for (fs::recursive_directory_iterator entry(path, error), end; entry != end;
       entry.increment(error)) {
    if (entry->is_symlink(error)) check_tree(policy, entry->path(), depth + 1);
  }
}

void check_files(const control::Policy& policy, const Job& job) {
  if (policy.root().empty()) return;
  for (const std::string& path : job.data().train()) check_tree(policy, path);
  for (const std::string& path : job.data().eval()) check_tree(policy, path);
  for (const Pretrained& vectors : job.pretrained()) check_tree(policy, vectors.file());
  const Paddle& paddle = job.paddle();
  for (const std::string& path :
       {paddle.main_program(), paddle.startup_program(), paddle.trainer_desc(),
        paddle.data_feed_desc(), paddle.params(), job.warm_start(), job.partitions().folder(),
        job.torch().program(), job.torch().params(), job.store(), job.data().items(),
        job.data().validation()}) {
    check_tree(policy, path);
  }
}

void check_shell(const control::Policy& policy, const std::string& command) {
  // Paddle writes "cat" where there is no filter.
  if (policy.allow_shell() || command.empty() || command == "cat") return;
  throw InputError(
      "the job runs the shell filter {}, but the daemon was started without --allow-shell",
      quote(command));
}

void check_dumps(const control::Policy& policy, const Job& job, const fs::path& output) {
  if (policy.allow_shell() && policy.root().empty()) return;
  const DumpSettings dump = read_trainer_settings(job).dump;
  if (dump.folder.empty()) return;
  check_shell(policy, dump.converter);
  if (!policy.root().empty()) check_tree(policy, output / dump.folder);
}

}  // namespace

void check_path(const control::Policy& policy, const std::string& path) {
  if (policy.root().empty()) return;
  if (is_object_path(path)) {
    throw InputError("{} is in an object store, but the daemon was started with --root",
                     checked_object_path(path));
  }
  std::error_code error;
  const fs::path root = policy.root();
  const fs::path real = fs::weakly_canonical(fs::path("/") / path, error);
  // Past a missing name, links go unresolved; a dangling one could be made to lead anywhere.
  fs::path walked;
  std::error_code missing;
  const bool unresolved = std::ranges::any_of(
      real, [&](const fs::path& name) { return fs::is_symlink(walked /= name, missing); });
  // Making the missing folders of "outside/new/../../root" would write outside.
  const fs::path given = path;
  const bool climbs = !fs::exists(given, missing) && std::ranges::count(given, "..") > 0;
  if (error || unresolved || climbs || std::ranges::mismatch(root, real).in1 != root.end()) {
    throw InputError("{} leads outside {}, the daemon's --root", path, policy.root());
  }
}

Job permitted_job(const control::Policy& policy, const Job& job, const std::string& output) {
  if (!policy.root().empty()) check_tree(policy, output);
  // Before resolving, which opens some of the files; and after, for what globs and folders held.
  check_files(policy, job);
  Job resolved = resolve_job(job, "/");
  check_files(policy, resolved);
  check_shell(policy, resolved.data().pipe_command());
  check_dumps(policy, resolved, output);
  return resolved;
}

}  // namespace lockstep
