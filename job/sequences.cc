#include "job/sequences.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "job/limits.h"
#include "job/problems.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

template <typename Names>
std::vector<std::string> with_times(const Names& names, const std::string& times = "") {
  std::vector<std::string> all(names.begin(), names.end());
  if (!times.empty()) all.push_back(times);
  return all;
}

// Times that an `hstu` layer names go with the sequences that reach it.
void add_layer_sequences(const Model& model, std::vector<std::vector<std::string>>& sets) {
  std::map<std::string, std::vector<std::string>> by_layer;
  std::vector<std::string> previous;
  for (int place = 0; place < model.layer_size(); ++place) {
    const Layer& layer = model.layer(place);
    std::vector<std::string> own = with_times(layer.sequence().slot(), layer.hstu().times());
    const auto add = [&](const std::vector<std::string>& more) {
      if (!more.empty()) own.push_back(more.front());
    };
    if (layer.input().empty() && !layer.has_sequence() && !layer.has_embedding() &&
        !layer.has_dense())
      add(previous);
    for (const std::string& input : layer.input()) add(by_layer[input]);
    sets.push_back(own);
    if (layer.has_sequence_pool() || layer.has_target_attention()) own.clear();
    previous = by_layer[layer_name(layer, place)] = own;
  }
}

bool has_any(const Data::Sequence& sequence, const std::vector<std::string>& names) {
  return std::ranges::find_first_of(sequence.name(), names) != sequence.name().end();
}

void check_tables(const Data& data, JobProblems& problems) {
  std::map<std::string, int64_t> rows_of_table;
  const auto check = [&](const std::string& entry, const auto& input) {
    if (input.has_table() && input.table().empty()) {
      problems.add(entry + ".table", "is empty. Name the table, or leave it out.");
    }
    if (!input.has_rows()) return;
    for (const std::string& name : input.name()) {
      const std::string& table = input.has_table() ? input.table() : name;
      const int64_t known = rows_of_table.try_emplace(table, input.rows()).first->second;
      if (known == input.rows()) continue;
      problems.add(
          entry + ".rows",
          fmt::format("is {}, but another input gives the table {} {} rows. Make them equal.",
                      input.rows(), quote(table), known));
    }
  };
  for (int i = 0; i < data.sparse_size(); ++i)
    check(fmt::format("data.sparse[{}]", i), data.sparse(i));
  for (int i = 0; i < data.sequence_size(); ++i)
    check(fmt::format("data.sequence[{}]", i), data.sequence(i));
}

void check_lengths(const Job& job, JobProblems& problems) {
  const auto& all = job.data().sequence();
  for (const std::vector<std::string>& set : parallel_sequences(job.model())) {
    const Data::Sequence* first = nullptr;
    for (int i = 0; i < all.size(); ++i) {
      if (!has_any(all[i], set)) continue;
      if (first == nullptr) first = &all[i];
      if (all[i].max_length() == first->max_length()) continue;
      problems.add(fmt::format("data.sequence[{}].max_length", i),
                   fmt::format("is {}, but a parallel sequence has {}. Make them equal.",
                               all[i].max_length(), first->max_length()));
    }
  }
}

void check_ranking(const Job& job, JobProblems& problems) {
  const Model& model = job.model();
  const Data& data = job.data();
  const auto refuse = [&](bool given, const char* field, const char* reason) {
    if (given) problems.add(field, reason);
  };
  const EarlyStopping::Metric metric = job.early_stopping().metric();
  const bool stops_by_rank = metric >= EarlyStopping::HR;
  refuse(stops_by_rank && !data.has_items(), "early_stopping.metric",
         "ranks a catalogue, but there is no data.items.");
  if (!ranks_items(model)) {
    constexpr const char* kReason = "is for sasrec, hstu and two_tower. Remove it.";
    refuse(model.has_softmax(), "model.softmax", kReason);
    refuse(data.has_items(), "data.items", kReason);
    return;
  }
  const Model::Softmax& softmax = model.softmax();
  refuse(!(softmax.temperature() >= 1e-4 && softmax.temperature() <= 1e4),
         "model.softmax.temperature", "must be from 0.0001 to 10000.");
  problems.check_range("model.softmax.negatives", softmax.negatives(), 0, 1 << 24);
  refuse(model.ensemble() > 1, "model.ensemble",
         "is not for a model that ranks a catalogue. Remove it.");
  refuse(data.label().empty() && !stops_by_rank && metric != EarlyStopping::LOSS,
         "early_stopping.metric", "needs a label. Use NDCG, HR or MRR.");
  refuse(data.label().empty() && data.negative_sample_rate() < 1, "data.negative_sample_rate",
         "needs a label. Remove it.");
  if (model.has_two_tower()) {
    const Model::TwoTower& towers = model.two_tower();
    refuse(!towers.item().empty() && std::ranges::count(towers.user(), towers.item(0)) > 0,
           "model.two_tower.user", "has the item's id, which it is to predict. Remove that.");
    refuse(softmax.has_negatives(), "model.softmax.negatives",
           "is for sasrec and hstu. The negatives of two_tower are the batch's other items.");
    refuse(data.label_size() > 1 || std::ranges::any_of(data.label(), &Data::Label::numeric),
           "data.label", "must be one binary label for two_tower, or none.");
  } else {
    refuse(!data.label().empty(), "data.label",
           "is of no use to a model that predicts the next item. Remove it.");
    refuse(!model.encoder().empty(), "model.encoder",
           "is of no use to a model that predicts the next item. Remove it.");
  }
}

void check_sizes(const Model& model, JobProblems& problems) {
  constexpr int64_t kMaxBlocks = 64;
  const auto check_blocks = [&](const std::string& field, const auto& part) {
    problems.check_range(field + ".blocks", part.blocks(), 1, kMaxBlocks);
    problems.check_range(field + ".heads", part.heads(), 1, kMaxWidth);
  };
  const auto check_widths = [&](const std::string& field, const auto& widths) {
    problems.check_range(field + "'s length", widths.size(), 0, kMaxBlocks);
    for (const int32_t width : widths) problems.check_range(field, width, 1, kMaxWidth);
  };
  const auto check_encoders = [&](const std::string& field, const auto& part) {
    check_blocks(field + ".self_attention", part.self_attention());
    problems.check_range(field + ".self_attention.hidden", part.self_attention().hidden(), 0,
                         kMaxWidth);
    check_blocks(field + ".hstu", part.hstu());
    check_widths(field + ".target_attention.hidden", part.target_attention().hidden());
  };
  check_blocks("model.sasrec", model.sasrec());
  check_blocks("model.hstu", model.hstu());
  problems.check_range("model.sasrec.hidden", model.sasrec().hidden(), 0, kMaxWidth);
  check_widths("model.din.attention", model.din().attention());
  check_widths("model.din.hidden", model.din().hidden());
  check_widths("model.two_tower.hidden", model.two_tower().hidden());
  problems.check_range("model.two_tower.width", model.two_tower().width(), 1, kMaxWidth);
  problems.check_range("model.din.embedding_dim", model.din().embedding_dim(), 1, kMaxEmbeddingDim);
  problems.check_range("model.sasrec.embedding_dim", model.sasrec().embedding_dim(), 1,
                       kMaxEmbeddingDim);
  problems.check_range("model.hstu.embedding_dim", model.hstu().embedding_dim(), 1,
                       kMaxEmbeddingDim);
  problems.check_range("model.two_tower.embedding_dim", model.two_tower().embedding_dim(), 1,
                       kMaxEmbeddingDim);
  for (int i = 0; i < model.layer_size() && !problems.full(); ++i) {
    const std::string field = fmt::format("model.layer[{}]", i);
    check_encoders(field, model.layer(i));
    problems.check_range(field + ".sequence.dim", model.layer(i).sequence().dim(), 1,
                         kMaxEmbeddingDim);
    problems.check_not_negative(field + ".sequence.deviation",
                                model.layer(i).sequence().deviation());
  }
  for (int i = 0; i < model.encoder_size() && !problems.full(); ++i) {
    const std::string field = fmt::format("model.encoder[{}]", i);
    check_encoders(field, model.encoder(i));
    if (model.encoder(i).kind_case() == Model::Encoder::KIND_NOT_SET) {
      problems.add(field, "has no kind. Give it one, such as self_attention {}.");
    }
  }
  if (!model.encoder().empty() && !model.layer().empty()) {
    problems.add("model.encoder", "is for presets. A list of layers has layers of the same names.");
  }
}

}  // namespace

std::string layer_name(const Layer& layer, int place) {
  if (layer.has_name() || layer.kind_case() == Layer::KIND_NOT_SET) return layer.name();
  return Layer::descriptor()->FindFieldByNumber(layer.kind_case())->name() + std::to_string(place);
}

std::vector<std::string> next_item_sequences(const Model& model) {
  return model.has_hstu() ? with_times(model.hstu().sequence(), model.hstu().times())
                          : with_times(model.sasrec().sequence());
}

bool ranks_items(const Model& model) {
  return model.has_sasrec() || model.has_hstu() || model.has_two_tower();
}

std::vector<std::vector<std::string>> parallel_sequences(const Model& model) {
  std::vector sets{next_item_sequences(model), with_times(model.din().history())};
  for (const Model::Encoder& encoder : model.encoder()) {
    sets.push_back(with_times(encoder.sequence(), encoder.hstu().times()));
  }
  add_layer_sequences(model, sets);
  std::erase_if(sets, [](const auto& set) { return set.size() < 2; });
  return sets;
}

void share_lengths(Job& job) {
  auto& all = *job.mutable_data()->mutable_sequence();
  for (const std::vector<std::string>& set : parallel_sequences(job.model())) {
    const auto stated = std::ranges::find_if(
        all, [&](const Data::Sequence& it) { return it.has_max_length() && has_any(it, set); });
    for (Data::Sequence& it : all) {
      if (stated != all.end() && !it.has_max_length() && has_any(it, set))
        it.set_max_length(stated->max_length());
    }
  }
}

void validate_sequences(const Job& job, JobProblems& problems) {
  check_tables(job.data(), problems);
  check_lengths(job, problems);
  check_ranking(job, problems);
  check_sizes(job.model(), problems);
}

}  // namespace lockstep
