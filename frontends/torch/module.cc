#include "frontends/torch/module.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/suggest.h"
#include "core/graph.h"
#include "job/frozen.h"
#include "job/schema.h"
#include "job/torch_graph.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

constexpr int kMaxTensors = 20'000;
constexpr int kMaxColumnLength = 65'536;

TensorType type_of(const google::protobuf::RepeatedField<int64_t>& dims, DType dtype) {
  const TensorType type{dtype, {dims.begin(), dims.end()}};
  if (dims.size() > kMaxAxes || std::ranges::any_of(dims, [](int64_t dim) { return dim < 0; }))
    throw InputError("the graph is damaged: it has a tensor of an impossible shape");
  check_size(type);
  return type;
}

template <typename Element>
std::vector<std::byte> bytes_as(const google::protobuf::RepeatedField<double>& values) {
  const std::vector<Element> elements(values.begin(), values.end());
  const auto bytes = std::as_bytes(std::span(elements));
  return {bytes.begin(), bytes.end()};
}

bool has_name(const TorchGraph::Tensor& tensor, const std::string& name) {
  return tensor.name() == name || std::ranges::count(tensor.other_name(), name) > 0;
}

NumberColumn source_of(const TorchGraph::Column& column, const Torch& torch) {
  if (column.length() < 1 || column.length() > (column.is_list() ? kMaxColumnLength : 1)) {
    throw InputError("the column {} has {} values, and the limit is {}", quote(column.name()),
                     column.length(), kMaxColumnLength);
  }
  NumberColumn source{column.length(), column.is_list(), column.integers(), column.padding()};
  for (const Torch::List& list : torch.list()) {
    if (std::ranges::count(list.name(), column.name()) == 0) continue;
    if (list.has_padding()) source.padding = list.padding();
    source.pads_start = list.pad_start();
    source.keeps_last = list.keep_last();
  }
  return source;
}

void require_known(const char* field, const google::protobuf::RepeatedPtrField<std::string>& names,
                   const std::vector<std::string>& known, const char* kind) {
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) > 0) continue;
    throw InputError("{}: the module has no {} {}. {}", field, kind, quote(name),
                     suggest(name, known));
  }
}

[[noreturn]] void refuse_growth(const std::string& name, bool is_used_whole) {
  throw InputError("torch.growing_table: {} cannot grow, since {}. Remove it from that list",
                   quote(name),
                   is_used_whole ? "the module uses it whole, as tied logits or a penalty do, or "
                                   "looks it up by ids that do not come from columns"
                                 : "the loss does not look it up as a float32 embedding");
}

}  // namespace

TorchModule::TorchModule(const Job& job)
    : graph_(parse_torch_graph(job.torch())), schema_(schema_from_job(job)) {
  if (std::max({graph_.tensor_size(), graph_.constant_size(), graph_.column_size(),
                graph_.lookup_size()}) > kMaxTensors) {
    throw InputError(
        "the module has over {} tensors, constants, columns or lookups, which is the limit",
        kMaxTensors);
  }
  const Uses training = uses_of(graph_.training());
  const Uses scoring = uses_of(graph_.scoring());
  add_states(job, training, scoring);
  add_constants();
  add_fields(job, training, scoring);
}

TorchModule::Uses TorchModule::uses_of(const TorchGraph::Step& step) const {
  Uses uses;
  for (const TorchGraph::Node& node : step.node()) {
    if (node.op() == "column") uses.columns.insert(entry_of(node.integer(), 0));
    if (node.op() == "tensor") uses.tensors.insert(entry_of(node.integer(), 0));
    if (node.op() == "lookup" || node.op() == "count")
      uses.lookups.insert(entry_of(node.integer(), 0));
  }
  for (const TorchGraph::Step::Write& write : step.write()) uses.tensors.insert(write.tensor());
  return uses;
}

// Tables of one width are stacked, so that they share a lookup, a sort and an update.
void TorchModule::add_states(const Job& job, const Uses& training, const Uses& scoring) {
  std::set<int64_t> tables;
  for (const int64_t lookup : training.lookups)
    tables.insert(entry_of(graph_.lookup(), lookup).table());
  std::vector<std::string> names;
  std::vector<std::string> table_names;
  std::set<std::string> seen;
  std::map<std::pair<int64_t, bool>, size_t> stacks;
  for (int number = 0; number < graph_.tensor_size(); ++number) {
    const TorchGraph::Tensor& tensor = graph_.tensor(number);
    const std::string& name = names.emplace_back(tensor.name());
    if (!seen.insert(name).second || name.empty() || name.find('/') != std::string::npos)
      throw InputError("a tensor cannot have the name {}; rename it in the module", quote(name));
    const bool is_f32 = !tensor.integers() && !tensor.fixed();
    const DType other = tensor.integers() ? DType::kI64 : DType::kF64;
    StateSpec spec{name, type_of(tensor.dims(), is_f32 ? DType::kF32 : other)};
    if (is_f32) spec.initializer = {Initializer::Kind::kNormal, tensor.mean(), tensor.deviation()};
    const bool trains = tensor.trains() && is_f32 && !is_frozen(job, name);
    const bool is_table = tables.contains(number) && spec.type.rank() == 2 && is_f32 &&
                          !training.tensors.contains(number) && !scoring.tensors.contains(number);
    Place& place = places_.emplace_back(Place{states_.size()});
    const auto& growing = job.torch().growing_table();
    place.grows =
        std::ranges::any_of(growing, [&](const auto& it) { return has_name(tensor, it); });
    if (place.grows && !is_table)
      refuse_growth(name, training.tensors.contains(number) || scoring.tensors.contains(number));
    if (is_table) {
      table_names.push_back(name);
      table_names.insert(table_names.end(), tensor.other_name().begin(), tensor.other_name().end());
      spec.parts = {{name, place.grows ? spec.type.dims[0] = 1 : spec.type.dims[0]}};
      spec.frozen = place.grows && !trains;
    }
    // Each table that grows has first values of its own.
    if (is_table && !place.grows)
      place.state = stacks.try_emplace({spec.type.dims[1], trains}, place.state).first->second;
    if (trains) trained_.insert(place.state);
    if (place.state == states_.size()) {
      states_.push_back(std::move(spec));
      continue;
    }
    StateSpec& stack = states_[place.state];
    stack.name = stack.parts[0].name + " and others";
    stack.parts.push_back(spec.parts[0]);
    place.first_row = std::exchange(stack.type.dims[0], stack.type.dims[0] + spec.type.dims[0]);
  }
  require_known("torch.growing_table", job.torch().growing_table(), table_names,
                "table that it only looks up by its columns, named");
  require_frozen_tensors(job, names);
}

void TorchModule::add_constants() {
  first_constant_ = states_.size();
  for (const TorchGraph::Constant& constant : graph_.constant()) {
    const TensorType type =
        type_of(constant.dims(), constant.integers() ? DType::kF64 : DType::kF32);
    if (type.elements() != constant.value_size())
      throw InputError("the graph is damaged: a constant does not fit its shape");
    const auto bytes = constant.integers() ? bytes_as<double> : bytes_as<float>;
    states_.push_back(
        {.name = fmt::format("lockstep/constant/{}", states_.size() - first_constant_),
         .type = type,
         .role = StateRole::kControl,
         .values = std::make_shared<HostTensor>(HostTensor{type, bytes(constant.value())})});
  }
}

SparseField TorchModule::field_of(const TorchGraph::Lookup& lookup,
                                  const NumberColumn& source) const {
  const TorchGraph::Tensor& table = entry_of(graph_.tensor(), lookup.table());
  const bool grows = places_[lookup.table()].grows;
  const int count = lookup.position_size();
  if (table.dims_size() != 2 || count < 1 || count > kMaxColumnLength)
    throw InputError("the graph is damaged: a lookup in {} does not fit it", quote(table.name()));
  SparseField field{.name = entry_of(graph_.column(), lookup.column()).name(),
                    .rows = grows ? 0 : table.dims(0),
                    .width = lookup.pooled() ? 1 : count,
                    .ragged = lookup.pooled(),
                    .keyed = grows,
                    .table = table.name(),
                    .source = source,
                    .skipped_id = lookup.padding()};
  for (int i = 0; i < count; ++i) {
    if (lookup.position(i) < 0 || lookup.position(i) >= source.length)
      throw InputError("the graph is damaged: {} has no value {}", quote(field.name),
                       lookup.position(i));
    field.terms.push_back({lookup.position(i), entry_of(lookup.multiplier(), i),
                           entry_of(lookup.offset(), i), entry_of(lookup.modulus(), i)});
  }
  return field;
}

void TorchModule::add_fields(const Job& job, const Uses& training, const Uses& scoring) {
  std::vector<std::string> lists;
  for (const TorchGraph::Column& column : graph_.column()) {
    if (column.is_list()) lists.push_back(column.name());
  }
  for (const Torch::List& list : job.torch().list())
    require_known("torch.list", list.name(), lists, "list column");
  const auto source = [&](int64_t column, bool scores) {
    NumberColumn own = source_of(entry_of(graph_.column(), column), job.torch());
    own.only_trains = !scores;
    return own;
  };
  const auto labels = static_cast<int>(schema_.dense.size());
  for (DenseField& label : schema_.dense) label.may_be_absent = false;
  Uses all = training;
  all.columns.insert(scoring.columns.begin(), scoring.columns.end());
  all.lookups.insert(scoring.lookups.begin(), scoring.lookups.end());
  for (const int64_t number : all.columns) {
    const NumberColumn own = source(number, scoring.columns.contains(number));
    const TorchGraph::Column& column = entry_of(graph_.column(), number);
    const auto label =
        std::find_if(schema_.dense.begin(), schema_.dense.begin() + labels,
                     [&](const DenseField& it) { return it.name == column.name(); }) -
        schema_.dense.begin();
    if (label < labels && (own.is_list || !own.only_trains))
      throw InputError("data.label: {} must hold one value, which the scores do not depend on",
                       quote(column.name()));
    // A binary label's field has 0 or 1, which the module gets only if the job says what is
    // positive.
    const bool is_mapped = std::ranges::any_of(job.data().label(), [&](const Data::Label& it) {
      return it.name() == column.name() && (it.positive_size() > 0 || it.has_positive_above());
    });
    dense_fields_[number] =
        label < labels && is_mapped
            ? static_cast<int>(label)
            : append(schema_.dense, {.name = column.name(),
                                     .width = own.length * (column.exact() && own.integers ? 2 : 1),
                                     .source = own});
  }
  for (const int64_t number : all.lookups) {
    const TorchGraph::Lookup& lookup = entry_of(graph_.lookup(), number);
    sparse_fields_[number] =
        append(schema_.sparse,
               field_of(lookup, source(lookup.column(), scoring.lookups.contains(number))));
  }
}

std::map<std::string, std::string> TorchModule::aliases() const {
  std::map<std::string, std::string> aliases;
  for (const TorchGraph::Tensor& tensor : graph_.tensor()) {
    for (const std::string& name : tensor.other_name()) aliases[name] = tensor.name();
  }
  return aliases;
}

Tensors TorchModule::declare_states(Graph& graph) const {
  Tensors parameters;
  for (size_t i = 0; i < states_.size(); ++i) {
    const Tensor own = state(graph, states_[i]);
    if (trained_.contains(i)) parameters.push_back(own);
  }
  return parameters;
}

RowArray TorchModule::column(Graph& graph, int64_t number) const {
  const int field = dense_fields_.at(number);
  const Tensor values = dense_input(graph, field);
  const int64_t length = entry_of(graph_.column(), number).length();
  if (values.dim(1) == length) return RowArray(values);
  return RowArray(cast(slice(values, 1, 0, length), DType::kF64) +
                  slice(values, 1, length, 2 * length));
}

Tensor TorchModule::tensor(Graph& graph, int64_t number) const {
  entry_of(graph_.tensor(), number);
  return state(graph, states_[places_[number].state]);
}

Tensor TorchModule::constant(Graph& graph, int64_t number) const {
  entry_of(graph_.constant(), number);
  return state(graph, states_[first_constant_ + number]);
}

RowArray TorchModule::rows(Graph& graph, int64_t number) const {
  const TorchGraph::Lookup& own = entry_of(graph_.lookup(), number);
  const int field = sparse_fields_.at(number);
  const Tensor table = tensor(graph, own.table());
  std::vector<Bag> bags(schema_.sparse[field].width);
  for (int i = 0; i < std::ssize(bags); ++i) bags[i] = {field, i, places_[own.table()].first_row};
  return {lookup(table, bags, {.padding_id = own.pooled() ? -1 : own.padding()}),
          {std::ssize(bags), table.dim(1)}};
}

RowArray TorchModule::count(Graph& graph, int64_t lookup) const {
  return RowArray(bag_size(graph, {sparse_fields_.at(lookup)}));
}

}  // namespace lockstep
