#include "frontends/paddle/ops/op_def.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "frontends/paddle/ops/limits.h"

namespace lockstep::ops {
namespace {

std::string_view result_parameter(const SourceOp& op) {
  for (const std::string_view parameter : {"Out", "Result"}) {
    if (op.outputs.contains(parameter)) return parameter;
  }
  return "Y";
}

}  // namespace

Op::Op(const SourceOp& source, const SourceProgram& program, Scope& scope, double row_sum_scale,
       uint64_t turn)
    : SourceOp(source),
      source_(source),
      program_(program),
      scope_(scope),
      row_sum_scale_(row_sum_scale),
      turn_(turn),
      result_type_(output_type(result_parameter(source))) {}

void Op::lower() {
  const OpDef* def = find_op(type);
  if (def == nullptr) throw InputError("a loop cannot hold a {} op", type);
  if (def->is_elementwise) line_up_operands();
  def->lower(*this);
}

void Op::lower_body() {
  const uint64_t turn = scope_.next_turn();
  for (const SourceOp& inner : source_.body) {
    try {
      Op(inner, program_, scope_, row_sum_scale_, turn).lower();
    } catch (const InputError& error) {
      throw InputError("its {} op: {}", inner.type, error.what());
    }
    for (const std::string& name : inner.all_outputs()) {
      const Variable* declared = program_.find(name);
      if (declared != nullptr && declared->stop_gradient && declared->is_tensor &&
          declared->type == ElementType::kFloat32 && scope_.written(name) &&
          !scope_.unreadable(name)) {
        scope_.replace(name, without_gradient(scope_.read(name)));
      }
    }
  }
}

bool Op::is_wide() const {
  return is_integer(result_type_) || result_type_ == ElementType::kFloat64;
}

Tensor Op::moved(const Value& value) const {
  return is_wide() ? scope_.exact(value) : scope_.tensor(value);
}

Tensor Op::operand(const Value& value) const {
  if (result_type_ == ElementType::kOther) {
    throw InputError("its dtype is not supported; use int32, int64 or a float");
  }
  return partial(moved(value));
}

Tensor Op::partial(Tensor x) const {
  if (is_integer(result_type_)) operands_.push_back(x);
  return x;
}

Tensor Op::number_for_result(double value) const {
  return constant(graph(), in_result_type(value), {is_wide() ? DType::kF64 : DType::kF32});
}

const std::vector<std::string>& Op::names(std::string_view parameter) const {
  const auto found = inputs.find(parameter);
  if (found == inputs.end()) throw InputError("the input {} is missing", parameter);
  return found->second;
}

const Value& Op::read(const std::string& name) const {
  const auto own = lined_up_.find(name);
  const Value& value = own == lined_up_.end() ? scope_.read(name) : own->second;
  scope_.spend(value.symbolic_elements());
  return value;
}

Value Op::value(std::string_view parameter) const { return read(names(parameter).front()); }

std::vector<Value> Op::values(std::string_view parameter) const {
  return map_each(names(parameter), [&](const std::string& name) { return read(name); });
}

Tensors Op::all_in(std::string_view parameter) const {
  return map_each(values(parameter), [&](const Value& each) { return operand(each); });
}

double Op::in_result_type(double constant) const {
  return is_integer(result_type_) ? std::trunc(constant) : constant;
}

Tensor Op::scalar(std::string_view parameter, std::string_view attribute, double fallback) const {
  if (has(parameter)) return reshape(in(parameter), {});
  return number_for_result(number(attribute, fallback));
}

std::optional<Dims> Op::known(const Value& value) const {
  if (value.type.batched()) return std::nullopt;
  const std::vector<double>* numbers = scope_.known_values().of(scope_.tensor(value));
  const auto is_whole = [](double x) { return x == std::trunc(x) && std::abs(x) < 0x1p53; };
  if (numbers == nullptr || !std::ranges::all_of(*numbers, is_whole)) return std::nullopt;
  scope_.spend(std::ssize(*numbers));
  return Dims(numbers->begin(), numbers->end());
}

Dims Op::list(std::string_view whole, std::string_view pieces, std::string_view attribute) const {
  const std::string_view parameter = has(whole) ? whole : pieces;
  Dims all = has(parameter) ? Dims() : integers(attribute);
  for (const std::string& name : inputs_under(parameter)) {
    const Value& value = read(name);
    const auto* shape = value.as<Integers>();
    const std::optional<Dims> numbers = shape != nullptr ? shape->values : known(value);
    if (!numbers) {
      throw InputError("{} must come from constants and shapes, with no arithmetic on the rows",
                       parameter);
    }
    all.insert(all.end(), numbers->begin(), numbers->end());
  }
  if (all.size() > kMaxRank) {
    throw InputError("{} has {} numbers, but a tensor has up to {} axes", attribute, all.size(),
                     kMaxRank);
  }
  return all;
}

void Op::refuse_inputs(const std::vector<std::string_view>& parameters) const {
  for (const std::string_view parameter : parameters) {
    if (has(parameter)) throw InputError("the input {} is not supported", parameter);
  }
}

Tensor Op::checked_integers(Tensor result) const {
  ExactIntegers& integers = scope_.integers();
  const Tensor whole = integers.in_64_bits(result);
  if (whole) {
    result = cast(whole, DType::kF64);
    // Later integer ops read `whole`, and never its cast.
    if (result_type_ == ElementType::kInt32) integers.require_below(result, kInt32Bits, whole);
    return result;
  }
  for (const Tensor x : operands_) integers.require_below(x, kDoubleBits, result);
  integers.require_below(result, result_type_ == ElementType::kInt32 ? kInt32Bits : kDoubleBits,
                         result);
  // It is exact now, so later ops may go on in i64.
  return integers.bits() < kDoubleBits ? result : cast(cast(result, DType::kI64), DType::kF64);
}

void Op::set(std::string_view parameter, Value value, size_t place) {
  const auto found = outputs.find(parameter);
  if (found == outputs.end() || place >= found->second.size()) return;
  const std::string& name = found->second[place];
  check_dims(value.type.dims);
  if (const auto* result = value.as<Tensor>(); result != nullptr && !operands_.empty()) {
    value = with_rows_on(value_of(checked_integers(*result)), value.rows_axis);
  }
  if (rows_axis_ > 0) value = with_rows_on(value, rows_axis_);
  if (selection_ && value.type.batched()) value.selection = selection_;
  // A single number has no axes in Paddle 2.6, and one before that.
  const Variable* declared = program_.find(name);
  if (declared != nullptr && declared->dims == Dims{1} && value.type.dims.empty()) {
    if (const auto* tensor = value.as<Tensor>()) value.content = reshape(*tensor, {1});
    value.type.dims = {1};
  }
  scope_.write(name, std::move(value), source_);
}

ElementType Op::type_of(const std::string& name) const {
  const Variable* declared = program_.find(name);
  return declared == nullptr ? ElementType::kFloat32 : declared->type;
}

TensorType Op::declared_type(std::string_view parameter) const {
  const Variable* declared = program_.find(output(parameter));
  if (declared == nullptr) throw InputError("its output {} is not declared", parameter);
  check_dims(declared->dims);
  return {is_wide() ? DType::kF64 : DType::kF32, declared->dims};
}

OpFamily elementwise_family(OpFamily family) {
  for (OpDef& def : family.ops) def.is_elementwise = true;
  return family;
}

const std::vector<OpFamily>& op_families() {
  static const std::vector<OpFamily> families{
      source_ops(),    arithmetic_ops(), activation_ops(),   layout_ops(),    slice_ops(),
      indexing_ops(),  mask_ops(),       reduction_ops(),    matrix_ops(),    window_ops(),
      recurrent_ops(), loop_ops(),       embedding_ops(),    norm_ops(),      loss_ops(),
      metric_ops(),    update_ops(),     loss_scaling_ops(), collective_ops()};
  return families;
}

const OpDef* find_op(std::string_view type) {
  for (const OpFamily& family : op_families()) {
    const auto found = std::ranges::find(family.ops, type, &OpDef::type);
    if (found != family.ops.end()) return &*found;
  }
  return nullptr;
}

int normal_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) throw InputError("axis {} is not among {} axes", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

void check_dims(const Dims& dims) {
  if (dims.size() > kMaxRank) {
    throw InputError("a shape has {} axes, and the limit is {}", dims.size(), kMaxRank);
  }
  int64_t elements = 1;
  for (const int64_t dim : dims) {
    if (dim <= 0 || dim > kMaxElements / elements) {
      throw InputError("the shape [{}] must have known, positive dims, and up to 2^40 elements",
                       fmt::join(dims, ", "));
    }
    elements *= dim;
  }
}

}  // namespace lockstep::ops
