#include "serving/export/saved_model.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "store/stored_format.h"
#include "store/versions.h"

namespace lockstep {
namespace {

using Fill = decltype(TensorSource::fill);

Fill filled_with(float value) {
  return [value](int64_t, std::span<std::byte> chunk) {
    for (size_t at = 0; at < chunk.size(); at += sizeof value) {
      std::memcpy(&chunk[at], &value, sizeof value);
    }
  };
}

Fill bytes_of(const HostTensor& tensor) {
  return [&tensor](int64_t offset, std::span<std::byte> chunk) {
    std::memcpy(chunk.data(), &tensor.data[offset], chunk.size());
  };
}

// The tensor's bytes from `first` on, and then those before.
Fill bytes_of(const TensorFile& file, const StoredTensor& tensor, int64_t first = 0) {
  return [&file, &tensor, first](int64_t offset, std::span<std::byte> chunk) {
    const int64_t begin = (first + offset) % tensor.type.bytes();
    const size_t head = std::min<size_t>(chunk.size(), tensor.type.bytes() - begin);
    file.read(tensor, begin, chunk.first(head));
    if (head < chunk.size()) file.read(tensor, 0, chunk.subspan(head));
  };
}

template <typename Wide>
Fill narrowed(Fill wide) {
  return [wide = std::move(wide)](int64_t offset, std::span<std::byte> chunk) {
    std::vector<Wide> values(chunk.size() / sizeof(float));
    wide(offset * 2, std::as_writable_bytes(std::span(values)));
    for (size_t i = 0; i < values.size(); ++i) {
      const auto value = static_cast<float>(values[i]);
      std::memcpy(&chunk[i * sizeof value], &value, sizeof value);
    }
  };
}

// How many of the ascending keys are below 2^63.
int64_t count_low_keys(const TensorFile& file, const StoredTensor& keys) {
  int64_t low = 0;
  int64_t high = keys.type.elements();
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    int64_t key = 0;
    file.read(keys, middle * 8, std::as_writable_bytes(std::span(&key, 1)));
    if (key < 0) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace

SavedModel::SavedModel(const Program& program, std::string path) : path_(std::move(path)) {
  if (path_.empty()) {
    brought_ = program.saved_values();
  } else {
    file_ = open_newest_model(path_);
  }
}

TensorSource SavedModel::tensor(const StateSpec& spec) const {
  TensorSource source{spec.name, {DType::kF32, spec.type.dims}};
  TensorType saved = spec.type;
  if (spec.values) {
    source.fill = [values = spec.values](int64_t offset, std::span<std::byte> chunk) {
      bytes_of (*values)(offset, chunk);
    };
  } else if (file_ && spec.role == StateRole::kParameter) {
    saved = file_->at(spec.name).type;
    source.fill = bytes_of(*file_, file_->at(spec.name));
  } else if (const auto found = brought_.find(spec.name); found != brought_.end()) {
    saved = found->second.type;
    // Paddle's versions differ in whether a scalar has an axis.
    if (saved.elements() == spec.type.elements()) saved.dims = spec.type.dims;
    source.fill = bytes_of(found->second);
  } else if (spec.initializer.kind == Initializer::Kind::kConstant) {
    source.fill = filled_with(static_cast<float>(spec.initializer.a));
    return source;
  } else {
    throw InputError("{} has no saved value; export a run's output folder", quote(spec.name));
  }
  if (saved != spec.type) {
    throw InputError(
        "the saved {} is {}, but the job's model needs {}; use the job that trained it",
        quote(spec.name), to_string(saved), to_string(spec.type));
  }
  if (saved.dtype == DType::kF64) source.fill = narrowed<double>(source.fill);
  if (saved.dtype == DType::kI64) source.fill = narrowed<int64_t>(source.fill);
  return source;
}

SavedModel::GrownTable SavedModel::grown_table(const std::string& name, int64_t width) const {
  int64_t count = 0;
  GrownTable table{{name + "/keys"}, {name}};
  table.keys.fill = table.rows.fill = filled_with(0);
  if (file_) {
    const StoredTensor& keys = file_->at(table.keys.name);
    const StoredTensor& rows = file_->at(name);
    count = keys.type.elements();
    if (size_of(keys.type.dtype) != 8 || rows.type != TensorType{DType::kF32, {count, width}}) {
      throw InputError(
          "{}: {} is {} with keys {}, but needs rows of width {}; use the job that "
          "trained it",
          path_, quote(name), to_string(rows.type), to_string(keys.type), width);
    }
    if (count > 0) {
      const int64_t low = count_low_keys(*file_, keys);
      table.keys.fill = bytes_of(*file_, keys, low * 8);
      table.rows.fill = bytes_of(*file_, rows, low * width * 4);
    }
  }
  count = std::max<int64_t>(count, 1);
  table.keys.type = {DType::kI64, {count, 1}};
  table.rows.type = {DType::kF32, {count, width}};
  return table;
}

}  // namespace lockstep
