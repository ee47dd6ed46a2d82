#include <filesystem>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/model_arguments.h"
#include "job/paths.h"
#include "worker/results/named_file.h"
#include "worker/results/run_page.h"

namespace lockstep {
namespace {

struct ReportArguments {
  ModelArguments model = {.command = "report", .has_default_files = true};
  std::string path;
  std::string column;
  int64_t rows = kUsualSampleRows;
};

void write_page(Scorer& scorer, const ReportArguments& options) {
  const Job& job = scorer.job();
  const OutputFolder folder(absolute_path(options.model.model, "."));
  const std::string path = options.path.empty() ? folder.page() : options.path;
  options.model.require_apart(path, job);
  std::optional<ScoredResults> results;
  if (!job.data().eval().empty()) {
    results = {evaluate_by(scorer, options.column)};
    scorer.sample(options.rows);
    results->calibration = measure_calibration(scorer);
    results->importances = measure_importances(scorer);
  }
  if (!scorer.group().leads()) return;
  const std::string title =
      job.name().empty() ? std::filesystem::path(folder.path()).filename().string() : job.name();
  const std::string page = run_page(folder, title, results);
  const auto write = [&](const Descriptor& file) { write_all(file, page, path); };
  options.path.empty() ? replace_file(path, write) : write_named_file(path, write);
  if (path != "/dev/stdout") fmt::print("{}\n", printable(path));
}

}  // namespace

Command report_command() {
  auto options = std::make_shared<ReportArguments>();
  return {
      "report", "Write an HTML page for a run, with its curves, calibration and importances",
      options->model.with(
          {{"--to", &options->path, "The page. Default: report.html in the run's folder", "FILE"},
           {"--by", &options->column, "Adds the metrics for each value of this column", "COLUMN"},
           sample_rows_option(options->rows)}),
      [options] {
        if (std::error_code absent; !std::filesystem::is_directory(options->model.model, absent)) {
          throw InputError("{} is not a run's output folder", options->model.model);
        }
        options->model.score([&](Scorer& scorer) { write_page(scorer, *options); });
        return ExitStatus::kDone;
      }};
}

}  // namespace lockstep
