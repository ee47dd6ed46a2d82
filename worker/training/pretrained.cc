#include "worker/training/pretrained.h"

#include <cstring>

#include "base/error.h"
#include "base/suggest.h"
#include "core/graph.h"
#include "frontends/layers/presets.h"
#include "proto/job.pb.h"
#include "worker/training/vector_file.h"

namespace lockstep {

PretrainedTable::PretrainedTable(const Job& job, const Program& program, const Pretrained& entry,
                                 const std::function<void()>& tick) try
    : name_(entry.table()) {
  find_table(job, program);
  read_vectors({.path = entry.file(),
                .id_column = entry.has_id_column() ? entry.id_column() : field_.name,
                .width = vector_width_,
                .data = job.data()},
               [&](uint64_t key, const float* vector) {
                 add(key, vector);
                 if (tick) tick();
               });
} catch (const InputError& error) {
  throw InputError("pretrained: {}", Lines(error.what()));
}

void PretrainedTable::find_table(const Job& job, const Program& program) {
  Graph graph(program.schema(), 2);
  program.build(graph, Mode::kPredict);
  std::vector<std::string> tables;
  for (const StateSpec& spec : graph.states()) {
    for (const StatePart& part : spec.parts) {
      tables.push_back(part.name);
      if (part.name == name_) width_ = spec.type.dims[1];
    }
  }
  if (width_ == 0) {
    throw InputError("the model has no table {}. {}", quote(name_), suggest(name_, tables));
  }
  const std::vector<SparseField>& fields = program.schema().sparse;
  const auto found = std::ranges::find_if(
      fields, [&](const SparseField& field) { return is_table_of(name_, field); });
  if (found != fields.end()) field_ = *found;
  const auto lists_it = [&](const Data::Sparse& sparse) {
    return std::ranges::count(sparse.name(), field_.name) > 0;
  };
  if (field_.table.empty() && std::ranges::none_of(job.data().sparse(), lists_it)) {
    throw InputError("{} has no raw ids. Choose the table of a data.sparse input.", quote(name_));
  }
  const Model& model = job.model();
  member_width_ = width_ / model.ensemble();
  // These presets open a row with a first-order weight for each label.
  const bool is_wide = model.has_deepfm() || model.has_wide_deep();
  vector_width_ = member_width_ - (is_wide ? job.data().label_size() : 0);
}

void PretrainedTable::add(uint64_t key, const float* vector) {
  ++ids_;
  const auto [place, is_new] =
      places_.try_emplace(field_.keyed ? key : key % field_.rows, sums_.size());
  if (is_new) sums_.resize(sums_.size() + vector_width_ + 1);
  float* sum = &sums_[place->second];
  for (int64_t i = 0; i < vector_width_; ++i) sum[i] += vector[i];
  sum[vector_width_] += 1;
}

void PretrainedTable::fill_row(int64_t index, float* row) const {
  const float* sum = &sums_[index];
  for (int64_t end = member_width_; end <= width_; end += member_width_) {
    for (int64_t i = 0; i < vector_width_; ++i)
      row[end - vector_width_ + i] = sum[i] / sum[vector_width_];
  }
}

std::vector<TensorSource> PretrainedTable::tensors() const {
  // The rows that have vectors, each with its place in the sums.
  auto rows = std::make_shared<std::vector<std::pair<int64_t, int64_t>>>();
  auto keys = std::make_shared<std::vector<uint64_t>>();
  for (const auto& [key, place] : places_) {
    rows->emplace_back(field_.keyed ? rows->size() : key, place);
    if (field_.keyed) keys->push_back(key);
  }
  const auto fill = [this, rows](int64_t offset, std::span<std::byte> chunk) {
    const int64_t row_bytes = width_ * int64_t{sizeof(float)};
    const int64_t first = offset / row_bytes;
    const int64_t end = ceil_div(offset + std::ssize(chunk), row_bytes);
    std::vector<float> values((end - first) * width_);
    for (auto row = std::ranges::lower_bound(*rows, std::pair(first, int64_t{0}));
         row != rows->end() && row->first < end; ++row) {
      fill_row(row->second, &values[(row->first - first) * width_]);
    }
    std::memcpy(chunk.data(), std::as_bytes(std::span(values)).data() + offset % row_bytes,
                chunk.size());
  };
  if (!field_.keyed) return {{name_, {DType::kF32, {field_.rows, width_}}, fill}};
  const auto fill_keys = [keys](int64_t offset, std::span<std::byte> chunk) {
    std::memcpy(chunk.data(), std::as_bytes(std::span(*keys)).data() + offset, chunk.size());
  };
  return {{name_, {DType::kF32, {std::ssize(*keys), width_}}, fill},
          {name_ + "/keys", {DType::kI64, {std::ssize(*keys)}}, fill_keys}};
}

std::string PretrainedTable::summary() const {
  const std::string text = fmt::format("{} starts from {} pretrained vectors", quote(name_), ids_);
  const int64_t shared = ids_ - std::ssize(places_);
  if (shared == 0) return text;
  return fmt::format(
      "{}. {} of them share a row with another, and such a row gets their mean; without `rows`, "
      "each id would have its own",
      text, shared);
}

}  // namespace lockstep
