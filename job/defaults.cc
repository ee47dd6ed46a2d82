#include "job/defaults.h"

#include <algorithm>

#include "job/schema.h"
#include "job/sequences.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

constexpr int64_t kDefaultCriteoTableRows = 100'000;
constexpr int64_t kDefaultLibSvmTableRows = 1'000'000;

void fill_label_name(Data& data) {
  if (data.label().empty()) data.add_label();
  if (!data.label(0).has_name()) data.mutable_label(0)->set_name("label");
}

void fill_libsvm_slots(Data& data) {
  fill_label_name(data);
  if (data.sparse().empty()) data.add_sparse()->set_rows(kDefaultLibSvmTableRows);
  if (data.sparse(0).name().empty()) data.mutable_sparse(0)->add_name("features");
}

// The first entry that names no column stands for all the columns of its kind.
void fill_criteo_columns(Data& data) {
  const auto has_names = [](const auto& entry) { return !entry.name().empty(); };
  if (std::ranges::none_of(data.dense(), has_names) &&
      std::ranges::none_of(data.sparse(), has_names)) {
    if (data.dense().empty()) data.add_dense()->set_transform(Data::Dense::LOG1P);
    if (data.sparse().empty()) data.add_sparse()->set_rows(kDefaultCriteoTableRows);
  }
  const std::vector<std::string> columns = criteo_columns();
  const auto first_sparse = columns.begin() + 1 + kCriteoDenseColumns;
  const auto fill_first = [&](auto& entries, auto begin, auto end) {
    const auto entry = std::find_if_not(entries.begin(), entries.end(), has_names);
    if (entry != entries.end()) entry->mutable_name()->Add(begin, end);
  };
  fill_first(*data.mutable_dense(), columns.begin() + 1, first_sparse);
  fill_first(*data.mutable_sparse(), first_sparse, columns.end());
}

void fill_widths(google::protobuf::RepeatedField<int32_t>* widths,
                 std::initializer_list<int32_t> usual = {64, 32}) {
  if (widths->empty()) widths->Add(usual.begin(), usual.end());
}

}  // namespace

void fill_model_defaults(Model& model) {
  if (model.has_dnn()) fill_widths(model.mutable_dnn()->mutable_hidden());
  if (model.has_wide_deep()) fill_widths(model.mutable_wide_deep()->mutable_hidden());
  if (model.has_deepfm()) fill_widths(model.mutable_deepfm()->mutable_hidden());
  if (model.has_dcn_v2()) fill_widths(model.mutable_dcn_v2()->mutable_hidden());
  if (model.has_dlrm()) fill_widths(model.mutable_dlrm()->mutable_top());
  if (model.has_mmoe()) {
    fill_widths(model.mutable_mmoe()->mutable_expert(), {64});
    fill_widths(model.mutable_mmoe()->mutable_tower(), {32});
  }
  if (model.has_din()) {
    fill_widths(model.mutable_din()->mutable_attention(), {80, 40});
    fill_widths(model.mutable_din()->mutable_hidden(), {200, 80});
  }
  if (model.has_two_tower()) fill_widths(model.mutable_two_tower()->mutable_hidden(), {128});
  const auto fill_attention = [](auto& parts) {
    for (auto& part : parts) {
      if (part.has_target_attention())
        fill_widths(part.mutable_target_attention()->mutable_hidden(), {80, 40});
    }
  };
  fill_attention(*model.mutable_encoder());
  fill_attention(*model.mutable_layer());
  if (model.has_esmm()) fill_widths(model.mutable_esmm()->mutable_hidden());
  if (model.has_ple()) {
    fill_widths(model.mutable_ple()->mutable_expert(), {64});
    fill_widths(model.mutable_ple()->mutable_tower(), {32});
  }
}

void fill_defaults(Job& job) {
  Data& data = *job.mutable_data();
  if (data.format_case() == Data::FORMAT_NOT_SET) {
    if (job.has_paddle()) {
      data.mutable_multislot();
    } else {
      data.mutable_csv();
    }
  }
  if (!job.has_paddle() && !job.has_optimizer()) job.mutable_optimizer()->mutable_adam();
  if (!job.has_model()) return;
  if (data.has_criteo()) fill_criteo_columns(data);
  if (data.has_libsvm() || data.has_libfm()) fill_libsvm_slots(data);
  if ((data.has_criteo() || data.has_libffm()) && !ranks_items(job.model())) fill_label_name(data);
  fill_model_defaults(*job.mutable_model());
  share_lengths(job);
}

}  // namespace lockstep
