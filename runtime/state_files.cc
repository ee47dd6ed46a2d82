#include "runtime/state_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "core/plan.h"
#include "job/rules.h"
#include "runtime/gathered_state.h"
#include "store/row_streams.h"
#include "store/stored_format.h"

namespace lockstep {
namespace {

class LiveModel final : public TensorFile {
 public:
  LiveModel(GatheredState& state, const std::map<std::string, std::string>& aliases, int rules,
            std::function<void()> tick)
      : TensorFile("the model"), state_(state), tick_(std::move(tick)) {
    std::map<std::string, StoredTensor> tensors;
    for (int64_t i = 0; i < std::ssize(state.views()); ++i) {
      const StateView& view = state.views()[i];
      if (view.role == StateRole::kParameter) tensors[view.name] = {view.type, i};
    }
    for (const auto& [alias, name] : aliases) {
      for (const char* suffix : {"", "/keys"}) {
        if (tensors.contains(name + suffix)) tensors[alias + suffix] = tensors.at(name + suffix);
      }
    }
    set_tensors(std::move(tensors));
    TensorMetadata metadata = model_metadata();
    if (rules != kFirstRules) metadata[kRulesKey] = std::to_string(rules);
    set_metadata(std::move(metadata));
  }

  void read(const StoredTensor& tensor, int64_t offset, std::span<std::byte> chunk) const override {
    const StateView& view = state_.views()[tensor.file_offset];
    state_.read(view, offset, chunk);
    if (view.type.dtype == DType::kF32) require_finite(view.name, chunk);
    if (tick_) tick_();
  }

 private:
  GatheredState& state_;
  std::function<void()> tick_;
};

void require_type(const TensorFile& file, const std::string& name, const TensorType& type) {
  if (file.at(name).type == type) return;
  throw InputError("{}: {} is {}, but the job's model needs {}; use the job that trained it",
                   file.path(), quote(name), to_string(file.at(name).type), to_string(type));
}

void require_parameter(const TensorFile& file, const StateSpec& spec, bool grows) {
  for (const StateSpec& member : spec.members) require_parameter(file, member, grows);
  if (spec.role != StateRole::kParameter || !spec.members.empty()) return;
  TensorType type = spec.shard ? spec.shard->whole : spec.type;
  const auto require_part = [&](const std::string& name) {
    if (grows) type.dims[0] = file.at(name + "/keys").type.elements();
    require_type(file, name, type);
  };
  if (spec.parts.empty()) require_part(spec.name);
  for (const StatePart& part : spec.parts) {
    type.dims[0] = part.rows;
    require_part(part.name);
  }
}

}  // namespace

void load_tensor(State& state, const StateView& view, const TensorFile& file,
                 const std::function<void()>& tick) {
  const StoredTensor& stored = file.at(view.name);
  require_type(file, view.name, view.type);
  std::vector<std::byte> chunk;
  const int64_t first = view.shard_bytes * state.group().rank();
  const int64_t end = view.shard_bytes > 0 ? std::min(first + view.shard_bytes, view.type.bytes())
                                           : view.type.bytes();
  for (int64_t offset = first; offset < end; offset += kTensorChunkBytes) {
    chunk.resize(std::min(kTensorChunkBytes, end - offset));
    file.read(stored, offset, chunk);
    state.write(view, offset, chunk);
    if (tick) tick();
  }
}

std::string stored_name(const State& state, const StateView& view, const TensorFile& file) {
  const std::string own = name_on_rank(view.name, state.group().rank());
  return state.ranks_differ() && file.tensors().contains(own) ? own : view.name;
}

void require_model_fits(const Plan& plan, const TensorFile& file) {
  for (const StateSpec& spec : plan.states) require_parameter(file, spec, false);
  for (const TableLayout& table : plan.tables) {
    if (table.is_managed()) require_parameter(file, table.states[0], table.grows);
  }
}

void read_model(State& state, int rules, const std::function<void()>& tick,
                const std::function<void(const TensorFile&)>& reader) {
  GatheredState::gather(
      state, [&](GatheredState& all) { reader(LiveModel(all, state.aliases(), rules, tick)); });
}

void save_model(State& state, const std::string& path, int rules,
                const std::function<void()>& tick) {
  read_model(state, rules, tick, [&](const TensorFile& model) { write_copy(model, path); });
}

void load_model(State& state, const TensorFile& file, bool expects_all) {
  std::map<std::string, StoredTensor> unused = file.tensors();
  for (const std::string& name : state.tables().load({file})) unused.erase(name);
  for (const StateView& view : state.views()) {
    if (view.role != StateRole::kParameter) continue;
    load_tensor(state, view, file, {});
    unused.erase(view.name);
  }
  if (expects_all && !unused.empty()) {
    log_warning(
        "{}: the job's model has no place for {} of its tensors, such as {}, so it is not the "
        "model that was saved",
        file.path(), unused.size(), quote(unused.begin()->first));
  }
}

void load_saved_values(State& state, const Program& program) {
  const std::map<std::string, HostTensor> saved = program.saved_values();
  for (const StateView& view : state.views()) {
    const auto found = saved.find(view.name);
    if (found == saved.end()) continue;
    const TensorType& type = found->second.type;
    if (type.dtype != view.type.dtype || type.elements() != view.type.elements()) {
      throw InputError("the saved {} is {}, but the program needs {}; save the parameters again",
                       quote(view.name), to_string(type), to_string(view.type));
    }
    state.write(view, 0, found->second.data);
  }
}

std::vector<StateView> saved_views(std::vector<StateView> views) {
  std::erase_if(views, [](const StateView& view) { return view.name == kLatchState; });
  return views;
}

std::string parameter_of(const std::string& name) {
  constexpr std::string_view kPrefix = "optimizer/";
  return name.starts_with(kPrefix) ? name.substr(name.find('/', kPrefix.size()) + 1) : name;
}

void require_finite(const std::string& parameter, std::span<const std::byte> values) {
  constexpr uint32_t kExponent = 0x7F80'0000;
  const auto* words = reinterpret_cast<const uint32_t*>(values.data());
  // Only an exponent of all ones carries into the sign. Fixed runs are vectorised.
  constexpr size_t kRun = 16;
  const auto carry = [&](size_t i) { return (words[i] & kExponent) + 0x0080'0000; };
  const size_t count = values.size() / sizeof(float);
  uint32_t signs = 0;
  size_t done = 0;
  for (; done + kRun <= count; done += kRun) {
    for (size_t i = 0; i < kRun; ++i) signs |= carry(done + i);
  }
  for (; done < count; ++done) signs |= carry(done);
  if (signs >> 31 == 0) return;
  throw RecurringError("{} is not finite: training diverged; lower the learning rate",
                       quote(parameter));
}

void load_tensors(State& state, const TensorFile& file, const std::function<void()>& tick) {
  state.tables().load({file, /*all_state=*/true}, tick);
  for (StateView& view : saved_views(state.views())) {
    view.name = stored_name(state, view, file);
    // Such as the loss scale, in a checkpoint of another precision.
    if (view.role == StateRole::kControl && !file.tensors().contains(view.name)) continue;
    load_tensor(state, view, file, tick);
  }
}

}  // namespace lockstep
