#include "frontends/paddle/saved_values.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "frontends/paddle/tensor_file.h"

namespace lockstep {
namespace {

using Values = std::map<std::string, HostTensor>;

void keep(const PaddleModel& model, const std::string& path, const std::string& name,
          HostTensor tensor, Values& values) {
  const auto stored = model.stored.used.find(name);
  if (stored == model.stored.used.end() || stored->second.growth) return;
  const TensorType& wanted = stored->second.spec.type;
  // Paddle's versions differ on whether a single number has an axis.
  if (tensor.type.elements() == 1 && wanted.elements() == 1) tensor.type.dims = wanted.dims;
  // auc's counts are saved in another shape than they are declared in, some with a spare element.
  const int64_t spare = tensor.type.elements() - wanted.elements();
  if (stored->second.spec.role == StateRole::kMetric && (spare == 0 || spare == 1)) {
    tensor.type.dims = wanted.dims;
    tensor.data.resize(tensor.type.bytes());
  }
  if (tensor.type != wanted) {
    throw InputError("{}: holds {} for {}, which is {} in {}; save it from that program", path,
                     to_string(tensor.type), quote(name), to_string(wanted), model.main.file);
  }
  values[name] = std::move(tensor);
}

// A combined file has no names: its tensors are in the order of their sorted names.
void read_combined(const PaddleModel& model, const std::string& path, Values& values) {
  std::vector<std::string> persistable;
  std::vector<std::string> parameters;
  for (const auto& [name, variable] : model.main.variables) {
    if (!variable.persistable || !variable.is_tensor) continue;
    persistable.push_back(name);
    const auto stored = model.stored.used.find(name);
    if (variable.is_parameter ||
        (stored != model.stored.used.end() && stored->second.spec.role == StateRole::kParameter)) {
      parameters.push_back(name);
    }
  }
  std::vector<HostTensor> tensors = read_tensor_file(path);
  const auto& names = tensors.size() == parameters.size() ? parameters : persistable;
  if (tensors.size() != names.size()) {
    throw InputError(
        "{}: holds {} tensors, but {} has {} persistable variables, of which {} are parameters; "
        "save either set from that program",
        path, tensors.size(), model.main.file, persistable.size(), parameters.size());
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (model.stored.used.contains(names[i]))
      keep(model, path, names[i], std::move(tensors[i]), values);
  }
  for (const auto& [parameter, master] : model.masters) {
    const auto found = std::ranges::lower_bound(names, master);
    if (found == names.end() || *found != master) continue;
    keep(model, path, parameter, tensors[found - names.begin()], values);
  }
}

void read_folder(const PaddleModel& model, const std::string& folder, Values& values) {
  for (const auto& [name, stored] : model.stored.used) {
    if (stored.growth) continue;
    std::string path = tensor_path(folder, name);
    std::error_code ignored;
    if (const auto master = model.masters.find(name); master != model.masters.end()) {
      const std::string exact = tensor_path(folder, master->second);
      if (std::filesystem::exists(exact, ignored)) path = exact;
    }
    if (!std::filesystem::exists(path, ignored)) {
      if (stored.spec.role != StateRole::kParameter || model.main.find(name) == nullptr) continue;
      throw InputError("{}: has no file for the parameter {}; save every parameter there", folder,
                       quote(name));
    }
    std::vector<HostTensor> tensors = read_tensor_file(path);
    if (tensors.size() != 1) {
      throw InputError("{}: holds {} tensors, not one; save it again", path, tensors.size());
    }
    keep(model, path, name, std::move(tensors[0]), values);
  }
}

}  // namespace

Values read_saved_values(const PaddleModel& model, const std::string& params) {
  Values values = model.stored.listed;
  std::error_code ignored;
  if (std::filesystem::is_directory(params, ignored)) {
    read_folder(model, params, values);
  } else if (!params.empty()) {
    read_combined(model, params, values);
  }
  for (const std::string& name : model.stored.uninitialized) {
    if (values.contains(name)) continue;
    throw InputError(
        "{}: nothing gives {} its first value; set paddle.startup_program, or save it in "
        "paddle.params",
        model.main.file, quote(name));
  }
  return values;
}

}  // namespace lockstep
