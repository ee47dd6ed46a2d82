#include "job/moved_paths.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "base/fingerprint.h"
#include "job/paths.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Of a file, or of the files directly in a folder.
FileList contents_of(const fs::path& path) {
  std::vector<std::string> files;
  if (status_of(path).kind == PathStatus::kFile) files.push_back(path);
  for (const FolderEntry& entry : list_folder(path)) {
    if (entry.kind == PathStatus::kFile) files.push_back(entry.path);
  }
  std::ranges::sort(files);
  return fingerprints_of(files);
}

struct Move {
  fs::path from;
  fs::path to;
};

bool is_gone(const fs::path& path) {
  std::error_code ignored;
  return path.is_absolute() && !fs::exists(path, ignored);
}

// Looks for the longest end of `gone` in the folders around `model`.
std::optional<Move> find_move(const fs::path& gone, const fs::path& model) {
  if (!is_gone(gone)) return std::nullopt;
  fs::path from;
  for (const fs::path& part : gone.parent_path()) {
    from /= part;
    for (fs::path to = model; to.has_relative_path(); to = to.parent_path()) {
      if (!is_gone(to / gone.lexically_relative(from))) return Move{from, to};
    }
  }
  return std::nullopt;
}

}  // namespace

bool moved_with(const std::string& companion, const std::string& before, const std::string& now) {
  const fs::path place = fs::path(now).lexically_normal();
  const fs::path beside = fs::path(companion).lexically_normal();
  std::string within;
  for (auto part = std::ranges::mismatch(place, beside).in1; part != place.end(); ++part) {
    within += "/" + part->string();
  }
  const std::string earlier = fs::path(before).lexically_normal();
  return earlier == place || (within != place && earlier.ends_with(within));
}

void follow_moved_paths(Job& saved, const Job& job, const std::string& output) {
  const auto moved = [&](const std::string& before, const std::string& now) {
    if (before.empty() || now.empty() || before == now) return false;
    return moved_with(output, before, now) ||
           (!job.data().train().empty() && moved_with(job.data().train(0), before, now));
  };
  const auto same = [&](const std::string& before, const std::string& now) {
    if (before == now || !is_present(before)) return moved(before, now);
    return contents_of(before) == contents_of(now);
  };
  if (same(saved.warm_start(), job.warm_start())) saved.set_warm_start(job.warm_start());
  for (int i = 0; i < std::min(saved.pretrained_size(), job.pretrained_size()); ++i) {
    const std::string& file = job.pretrained(i).file();
    if (same(saved.pretrained(i).file(), file)) saved.mutable_pretrained(i)->set_file(file);
  }
  Data& data = *saved.mutable_data();
  if (data.has_items() && same(data.items(), job.data().items()))
    data.set_items(job.data().items());
  if (data.has_validation() && same(data.validation(), job.data().validation()))
    data.set_validation(job.data().validation());
  if (moved(saved.data().pipe_folder(), job.data().pipe_folder())) {
    saved.mutable_data()->set_pipe_folder(job.data().pipe_folder());
  }
  if (moved(saved.partitions().folder(), job.partitions().folder())) {
    saved.mutable_partitions()->set_folder(job.partitions().folder());
  }
  const auto* reflection = Paddle::GetReflection();
  for (const char* name : kPaddlePathFields) {
    const auto* field = Paddle::descriptor()->FindFieldByName(name);
    const std::string now = reflection->GetString(job.paddle(), field);
    if (same(reflection->GetString(saved.paddle(), field), now)) {
      reflection->SetString(saved.mutable_paddle(), field, now);
    }
  }
}

void follow_moved_project(Job& job, const std::string& model) {
  const fs::path place = fs::path(absolute_path(model, ".")).lexically_normal();
  std::optional<Move> move = find_move(job.paddle().main_program(), place);
  if (!move && !job.data().train().empty()) move = find_move(job.data().train(0), place);
  if (!move) move = find_move(job.partitions().folder(), place);
  if (!move) return;
  const auto followed = [&](const std::string& path) -> std::string {
    const fs::path moved = move->to / fs::path(path).lexically_relative(move->from);
    return is_gone(path) && !is_gone(moved) ? moved.string() : path;
  };
  if (job.data().has_pipe_folder()) {
    job.mutable_data()->set_pipe_folder(followed(job.data().pipe_folder()));
  }
  const auto* reflection = Paddle::GetReflection();
  for (const char* name : kPaddlePathFields) {
    const auto* field = Paddle::descriptor()->FindFieldByName(name);
    if (!reflection->HasField(job.paddle(), field)) continue;
    reflection->SetString(job.mutable_paddle(), field,
                          followed(reflection->GetString(job.paddle(), field)));
  }
}

}  // namespace lockstep
