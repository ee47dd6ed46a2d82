#include "runtime/tensor_matching.h"

#include <algorithm>
#include <map>

#include "runtime/state_files.h"

namespace lockstep {
namespace {

class TensorMatcher {
 public:
  TensorMatcher(State& state, std::vector<const TensorFile*> files, bool checkpoint)
      : state_(state), checkpoint_(checkpoint), files_(std::move(files)) {}

  MatchedTensors load(const std::function<void()>& tick) && {
    const auto file_of = [&](const std::string& part, int64_t width) {
      return choose(part, [&](const TensorFile& file) {
        const auto keys = file.tensors().find(part + "/keys");
        return keys != file.tensors().end() &&
               has(file, part, {DType::kF32, {keys->second.type.elements(), width}});
      });
    };
    state_.tables().load({*files_.back(), checkpoint_, file_of}, tick);
    const std::vector<StateView> views = saved_views(state_.views());
    for (const StateView& view : views) {
      if (view.role != StateRole::kParameter) continue;
      load_from(choose(view.name,
                       [&](const TensorFile& file) {
                         return has(file, stored_name(state_, view, file), view.type) &&
                                !file.tensors().contains(view.name + "/keys");
                       }),
                view, tick);
    }
    for (const StateView& view : views) {
      if (view.role == StateRole::kParameter || !checkpoint_) continue;
      const auto owner = chosen_.find(parameter_of(view.name));
      load_from(owner == chosen_.end() ? files_.back() : owner->second, view, tick);
    }
    return names();
  }

 private:
  static bool has(const TensorFile& file, const std::string& name, const TensorType& type) {
    return file.tensors().contains(name) && file.at(name).type == type;
  }

  const TensorFile* choose(const std::string& name,
                           const std::function<bool(const TensorFile&)>& fits) {
    const auto file = std::ranges::find_if(files_, [&](const TensorFile* it) { return fits(*it); });
    return chosen_[name] = file == files_.end() ? nullptr : *file;
  }

  void load_from(const TensorFile* file, StateView view, const std::function<void()>& tick) {
    if (file == nullptr) return;
    view.name = stored_name(state_, view, *file);
    if (has(*file, view.name, view.type)) load_tensor(state_, view, *file, tick);
  }

  MatchedTensors names() const {
    MatchedTensors names;
    for (const auto& [name, file] : chosen_)
      (file != nullptr ? names.loaded : names.fresh).push_back(name);
    const auto& stored = files_.back()->tensors();
    for (const auto& [name, tensor] : stored) {
      const bool is_beside =
          name.starts_with("optimizer/") || name.starts_with("lockstep/") ||
          (name.ends_with("/keys") && stored.contains(name.substr(0, name.rfind('/'))));
      if (!is_beside && !chosen_.contains(name)) names.unused.push_back(name);
    }
    return names;
  }

  State& state_;
  bool checkpoint_;
  std::vector<const TensorFile*> files_;
  // For each parameter.
  std::map<std::string, const TensorFile*> chosen_;
};

}  // namespace

MatchedTensors load_matching(State& state, const std::vector<const TensorFile*>& files,
                             bool checkpoint, const std::function<void()>& tick) {
  return TensorMatcher(state, files, checkpoint).load(tick);
}

}  // namespace lockstep
