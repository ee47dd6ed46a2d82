#include "job/live_changes.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>

#include "base/scan.h"
#include "base/utf8.h"
#include "job/moved_paths.h"

namespace lockstep {
namespace {

namespace pb = google::protobuf;
using Differencer = pb::util::MessageDifferencer;

constexpr size_t kMostLines = 50;
constexpr size_t kMostBytesInLine = 300;

void swap_fields(pb::Message& a, pb::Message& b, std::initializer_list<const char*> names) {
  std::vector<const pb::FieldDescriptor*> fields;
  for (const char* name : names) fields.push_back(a.GetDescriptor()->FindFieldByName(name));
  a.GetReflection()->SwapFields(&a, &b, fields);
}

void swap_inputs(Data& a, Data& b) {
  swap_fields(a, b, {"dense", "sparse", "sequence", "bucket", "time", "cross", "nan_is_missing"});
  if (a.csv().columns().empty() && b.csv().columns().empty()) return;
  a.mutable_csv()->mutable_columns()->Swap(b.mutable_csv()->mutable_columns());
}

void keep_only_kind(Optimizer& optimizer) {
  const pb::FieldDescriptor* kind =
      Optimizer::descriptor()->FindFieldByNumber(optimizer.kind_case());
  optimizer.Clear();
  if (kind != nullptr) Optimizer::GetReflection()->MutableMessage(&optimizer, kind);
}

std::vector<std::string> differences(const Job& before, const Job& now) {
  std::string text;
  // It writes as it ends.
  {
    Differencer differencer;
    differencer.set_repeated_field_comparison(Differencer::AS_SMART_LIST);
    differencer.ReportDifferencesToString(&text);
    differencer.Compare(before, now);
  }
  std::vector<std::string> lines;
  for (std::string_view rest = text; !rest.empty() && lines.size() < kMostLines;) {
    const std::string_view line = take_line(rest);
    if (!line.starts_with("moved:")) lines.push_back(shortened(line, kMostBytesInLine));
  }
  return lines;
}

}  // namespace

Job without_tuning(Job job) {
  if (job.has_optimizer() && !job.has_table_optimizer()) {
    *job.mutable_table_optimizer() = job.optimizer();
  }
  if (job.has_optimizer()) keep_only_kind(*job.mutable_optimizer());
  if (job.has_table_optimizer()) keep_only_kind(*job.mutable_table_optimizer());
  if (job.has_model()) {
    Model& model = *job.mutable_model();
    model.clear_dropout();
    model.clear_embedding_dropout();
    model.clear_loss_weight();
    for (Layer& layer : *model.mutable_layer()) layer.clear_dropout();
  }
  job.clear_growth();
  job.clear_frozen();
  job.clear_pretrained();
  job.clear_warm_start_partial();
  job.mutable_data()->clear_batch_size();
  job.mutable_data()->clear_negative_sample_rate();
  return job;
}

Job without_structure(Job job) {
  if (job.has_model()) {
    job.clear_model();
    job.clear_optimizer();
    job.clear_table_optimizer();
    Data discarded;
    swap_inputs(*job.mutable_data(), discarded);
  }
  job.clear_warm_start();
  return job;
}

Job live_settings(const Job& job) {
  Job rest = job;
  Job settings;
  swap_fields(rest, settings,
              {"model", "optimizer", "table_optimizer", "growth", "frozen", "pretrained"});
  swap_inputs(*rest.mutable_data(), *settings.mutable_data());
  swap_fields(*rest.mutable_data(), *settings.mutable_data(),
              {"batch_size", "negative_sample_rate"});
  return settings;
}

bool has_same_structure(const Job& a, const Job& b) {
  const Job first = without_tuning(live_settings(a));
  const Job second = without_tuning(live_settings(b));
  return Differencer::Equals(first.model(), second.model()) &&
         Differencer::Equals(first.data(), second.data());
}

JobChanges changes_since(const Job& before, const Job& job, const std::string& output) {
  Job then = live_settings(before);
  const Job now = live_settings(job);
  JobChanges changes;
  for (const Pretrained& vectors : now.pretrained()) {
    const auto loaded =
        std::ranges::find(*then.mutable_pretrained(), vectors.table(), &Pretrained::table);
    const bool is_known = loaded != then.mutable_pretrained()->end();
    if (is_known && moved_with(output, loaded->file(), vectors.file()))
      loaded->set_file(vectors.file());
    if (!is_known || !Differencer::Equals(*loaded, vectors)) changes.new_vectors.push_back(vectors);
  }
  changes.lines = differences(then, now);
  changes.rebuilds = !changes.new_vectors.empty() || !has_same_structure(then, now);
  changes.changes_rows =
      then.data().negative_sample_rate() != now.data().negative_sample_rate() ||
      !Differencer::Equals(without_tuning(then).data(), without_tuning(now).data());
  return changes;
}

}  // namespace lockstep
