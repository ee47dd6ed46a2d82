// Loops whose number of turns follows from constants and shapes, which are unrolled, and the
// tensor arrays that they fill.
#include "base/error.h"
#include "frontends/paddle/ops/layout.h"

namespace lockstep::ops {
namespace {

constexpr int64_t kMaxTurns = 4096;

int64_t known_number(const Op& op, std::string_view parameter) {
  const std::optional<Dims> known = op.known(op.value(parameter));
  if (!known || known->size() != 1) {
    throw InputError(
        "{} must follow from constants and fixed shapes, since loops are unrolled; loop over the "
        "whole length, and mask the result",
        parameter);
  }
  return known->front();
}

void lower_while(Op& op) {
  for (int64_t turn = 0; known_number(op, "Condition") != 0; ++turn) {
    if (turn == kMaxTurns) throw InputError("it has over {} turns, which is the limit", kMaxTurns);
    op.lower_body();
  }
  // What follows sees the loop as the writer of its results.
  const std::vector<std::string>& results = op.outputs_under("Out");
  for (size_t i = 0; i < results.size(); ++i) {
    if (op.scope().written(results[i])) op.set("Out", op.scope().read(results[i]), i);
  }
}

const std::vector<Value>& elements_of(const Value& array) {
  if (array.as<TensorArray>() == nullptr) throw InputError("it needs a tensor array");
  return array.as<TensorArray>()->elements;
}

void lower_write(Op& op) {
  std::vector<Value> elements;
  if (op.scope().written(op.output("Out")))
    elements = elements_of(op.scope().read(op.output("Out")));
  const int64_t place = known_number(op, "I");
  if (place < 0 || place > std::ssize(elements))
    throw InputError("it writes place {} of an array of {}", place, elements.size());
  op.scope().spend(std::ssize(elements));
  if (place == std::ssize(elements)) elements.emplace_back();
  elements[place] = op.value("X");
  require_whole(elements[place]);
  op.set("Out", Value{TensorArray{elements}});
}

void lower_read(Op& op) {
  const Value array = op.value("X");
  const int64_t place = known_number(op, "I");
  if (place < 0 || place >= std::ssize(elements_of(array)))
    throw InputError("it reads place {} of an array of {}", place, elements_of(array).size());
  op.set("Out", elements_of(array)[place]);
}

void lower_length(Op& op) {
  const int64_t length =
      op.scope().written(op.input("X")) ? std::ssize(elements_of(op.value("X"))) : 0;
  op.set("Out", Value{Integers{{length}}, {DType::kF64, {1}}});
}

void lower_array_to_tensor(Op& op) {
  std::vector<Value> elements = elements_of(op.value("X"));
  const int64_t axis = op.integer("axis", 0);
  const auto batched = std::ranges::find_if(elements, [](auto& x) { return x.type.batched(); });
  for (Value& element : elements) {
    // A first state may be written for a full batch.
    if (batched != elements.end() && !element.type.batched())
      element = for_rows_of(op, element, *batched);
  }
  for (Value& element : elements) {
    if (op.flag("use_stack")) element = unsqueezed(op, element, axis);
  }
  op.set("Out", joined(op, elements, axis));
}

}  // namespace

OpFamily loop_ops() {
  return {"Loops",
          {{"while", lower_while,
            "Unrolled, so its condition must follow from constants and fixed shapes. Up to 4,096 "
            "turns"},
           {"write_to_array", lower_write},
           {"read_from_array", lower_read},
           {"lod_array_length", lower_length},
           {"tensor_array_to_tensor", lower_array_to_tensor}}};
}

}  // namespace lockstep::ops
