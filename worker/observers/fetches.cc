#include <fcntl.h>

#include <array>
#include <ctime>

#include "core/file.h"
#include "core/log.h"
#include "proto/paddle_trainer.pb.h"
#include "worker/observers/observer.h"
#include "worker/observers/output_text.h"

namespace lockstep {
namespace {

std::string local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T", &parts)};
}

class FetchObserver final : public Observer {
 public:
  FetchObserver(paddle::framework::FetchConfig config, const ObserverPlace& place)
      : config_(std::move(config)),
        schema_(place.schema),
        path_(place.folder + "/fetches.txt"),
        file_(open_for_writing(path_, O_CREAT | (place.resumes ? O_APPEND : O_TRUNC))) {}

  void observe(const CommittedStep& step, int64_t index) override {
    if ((index + 1) % config_.print_period() != 0) return;
    std::string line = fmt::format("batch: [{}]", index + 1);
    for (int i = 0; i < config_.fetch_var_names_size(); ++i) {
      const std::string& name = config_.fetch_var_names(i);
      const std::optional<OutputText> output = OutputText::of(step, schema_, name);
      if (!output) continue;
      const bool has_label = i < config_.fetch_var_str_format_size();
      line += fmt::format(", {}[{}]:[", has_label ? config_.fetch_var_str_format(i) : name,
                          output->elements());
      output->append_all(line, {.separator = ' ', .signed_ids = true});
      line += ']';
    }
    log_info("{}", line);
    write_all(file_, fmt::format("time: [{}], {}\n", local_time(), line), path_);
  }

 private:
  paddle::framework::FetchConfig config_;
  BatchSchema schema_;
  std::string path_;
  Descriptor file_;
};

}  // namespace

std::unique_ptr<Observer> fetch_observer(const paddle::framework::TrainerDesc& desc,
                                         const ObserverPlace& place) {
  return std::make_unique<FetchObserver>(desc.fetch_config(), place);
}

}  // namespace lockstep
