#include "data/synthetic/synth_files.h"

#include <fcntl.h>
#include <fmt/compile.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/checksum.h"
#include "base/error.h"
#include "base/file.h"
#include "data/synthetic/synthetic_rows.h"
#include "data/synthetic/workloads.h"
#include "job/job_file.h"
#include "job/schema.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBatchSize = 512;
constexpr int64_t kMaxEvalRows = 100'000;
constexpr size_t kWriteBytes = size_t{1} << 20;
// Dense values become counts whose LOG1P runs from 0 to this.
constexpr double kLogOfLargestCount = 3;

void append_criteo(const SyntheticRow& row, fmt::memory_buffer& text) {
  text.push_back(row.label ? '1' : '0');
  for (const float value : row.dense) {
    const auto count = static_cast<int>(std::expm1(kLogOfLargestCount * value));
    fmt::format_to(fmt::appender(text), FMT_COMPILE("\t{}"), count);
  }
  for (const uint32_t id : row.ids)
    fmt::format_to(fmt::appender(text), FMT_COMPILE("\t{:08x}"), id);
}

void append_multislot(const SyntheticRow& row, fmt::memory_buffer& text) {
  fmt::format_to(fmt::appender(text), FMT_COMPILE("1 {:d}"), row.label);
  uint32_t at = 0;
  for (const uint32_t end : row.ends) {
    fmt::format_to(fmt::appender(text), FMT_COMPILE(" {}"), end - at);
    for (; at < end; ++at) fmt::format_to(fmt::appender(text), FMT_COMPILE(" {}"), row.ids[at]);
  }
}

void write_rows(const Data& data, SyntheticRows& source, int64_t rows, const std::string& path) {
  const Descriptor file = open_for_writing(path, O_TRUNC);
  fmt::memory_buffer text;
  for (int64_t left = rows; left > 0; --left) {
    (data.has_criteo() ? append_criteo : append_multislot)(source.next(), text);
    text.push_back('\n');
    if (text.size() < kWriteBytes && left > 1) continue;
    write_all(file, {text.data(), text.size()}, path);
    text.clear();
  }
}

// The checksum tells a job that may be replaced from one that holds somebody's edits.
std::string with_heading(std::string_view job) {
  return fmt::format("# Written by lockstep synth, with checksum {:016x}.\n{}", hash_of(job), job);
}

void claim_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError("cannot make the folder {}: {}", folder.string(), error.message());
  const std::string job = read_small_file(folder / "job.pbtxt").value_or("");
  if (job == with_heading(job.substr(job.find('\n') + 1))) return;
  for (const char* name : {"job.pbtxt", "train.txt", "eval.txt"}) {
    if (!fs::exists(folder / name, error)) continue;
    throw InputError("{} exists, and is not as synth wrote it. Choose another folder with --to.",
                     (folder / name).string());
  }
}

}  // namespace

std::string write_synthetic_job(const std::string& workload, int64_t rows, uint64_t seed,
                                const std::string& folder) {
  Job job = workload_job(workload, kBatchSize);
  if (job.data().has_csv() || job.data().label().empty()) {
    throw InputError("{} is a workload of `bench` alone. Choose deepfm, dlrm or slotdnn",
                     quote(workload));
  }
  const fs::path root = folder;
  claim_folder(root);
  // Until the rows are whole, the folder is marked as ours but holds no job that could run.
  std::string job_path = root / "job.pbtxt";
  replace_file(job_path, with_heading(""), false);
  SyntheticRows source(schema_from_job(job), seed);
  write_rows(job.data(), source, rows, root / "train.txt");
  write_rows(job.data(), source, std::clamp<int64_t>(rows / 10, 1, kMaxEvalRows),
             root / "eval.txt");
  job.mutable_data()->add_train("train.txt");
  job.mutable_data()->add_eval("eval.txt");
  replace_file(job_path, with_heading(job_to_text(job)), false);
  return job_path;
}

}  // namespace lockstep
