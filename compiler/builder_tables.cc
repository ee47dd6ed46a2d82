// Lookups in tables, and updates of their rows.
#include <set>

#include "base/error.h"
#include "compiler/builder.h"
#include "compiler/emit.h"
#include "core/table_work.h"

namespace lockstep {
namespace {

using namespace primitive;

struct JoinedGradient {
  std::vector<BagSource> bags;
  Tensor values;
  Tensor table;
};

JoinedGradient join(const RowGradient& gradient) {
  expect(!gradient.terms.empty(), "a table has no gradient");
  JoinedGradient joined{.table = input_of(gradient.terms[0].lookup, 0)};
  Tensors pieces;
  std::set<int> ragged_slots;
  for (const RowGradient::Term& term : gradient.terms) {
    if (term.gradient.type().extent.is_list()) continue;
    for (const BagSource& bag : node_of(term.lookup).as<Lookup>()->bags) {
      if (bag.ragged && !ragged_slots.insert(bag.column).second) {
        throw InputError(
            "one table is trained twice on the same multi-valued slot; look it up once");
      }
      joined.bags.push_back(bag);
    }
    pieces.push_back(term.gradient);
  }
  if (!pieces.empty()) pieces = {concat(pieces, 1)};
  for (const RowGradient::Term& term : gradient.terms) {
    if (!term.gradient.type().extent.is_list()) continue;
    joined.bags.push_back(node_of(term.lookup).as<Lookup>()->bags.front());
    pieces.push_back(term.gradient);
  }
  Graph& graph = *joined.table.graph;
  joined.values =
      pieces.size() == 1
          ? pieces[0]
          : emit(graph, Stack{}, pieces,
                 {DType::kF32, {gradient_rows(graph, joined.bags), joined.table.dim(1)}});
  return joined;
}

int counted_columns(Tensor table) {
  return node_of(table).is<State>() ? spec_of(table).counted_columns : 0;
}

Tensor by_bag(const RowGradient::Term& term) {
  return reshape(term.gradient, {term.gradient.dim(0), -1, input_of(term.lookup, 0).dim(1)});
}

// Runs `rule` on scalars, and records what it computes.
Expr trace(const UpdateRule& rule, int states, int scalars) {
  Graph graph({}, 1);
  Tensors arguments(1 + states + scalars);
  for (size_t i = 0; i < arguments.size(); ++i) {
    arguments[i] = state(graph, {.name = std::to_string(i)});
  }
  const auto first_scalar = arguments.begin() + 1 + states;
  const Tensors results =
      rule({arguments.begin() + 1, first_scalar}, arguments[0], {first_scalar, arguments.end()});
  expect(std::ssize(results) == states, "an update rule gives one value for each state");

  Expr expr;
  std::vector<int> terms;
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (const auto* argument = node.as<State>()) {
      terms.push_back(expr.argument(argument->index));
    } else if (const auto* number = node.as<Constant>()) {
      terms.push_back(expr.constant(number->value));
    } else {
      expect(node.as<Map>(), "an update rule must be elementwise");
      const auto operands = map_each(node.inputs, [&](int input) { return terms[input]; });
      terms.push_back(expr.apply(node.as<Map>()->op, operands));
    }
  }
  for (Tensor result : results) expr.results.push_back(terms[result.id]);
  return expr;
}

void check_lookup(Tensor table, const std::vector<Bag>& bags) {
  if (!node_of(table).is<State, Communicate>() || table.rank() != 2 ||
      table.type().dtype != DType::kF32) {
    throw InputError("a lookup needs a stored f32 matrix, not a computed or {} one",
                     to_string(table.type()));
  }
  if (table.dim(0) > kMaxTableRows) {
    throw InputError(
        "the slots of one lookup have {} table rows together, and the limit is {}; lower "
        "data.sparse.rows",
        table.dim(0), kMaxTableRows);
  }
  for (const Bag& bag : bags) {
    const SparseField& field = table.graph->schema().sparse.at(bag.field);
    if (bag.first_row + field.rows > table.dim(0)) {
      throw InputError("the ids of {} reach {}, but its table has {} rows", field.name,
                       bag.first_row + field.rows - 1, table.dim(0));
    }
  }
}

}  // namespace

BagSource source_of(const Graph& graph, const Bag& bag, Extent extent, int shift) {
  const SparseField& field = graph.schema().sparse.at(bag.field);
  const bool is_drawn =
      extent.is_list() && graph.lists()[extent.list()].kind == ListSpec::Kind::kDrawn;
  return {.column = is_drawn
                        ? -1
                        : graph.schema().sparse_column(bag.field) + bag.position * field.words(),
          .ragged = field.ragged && !is_drawn,
          .first_row = bag.first_row,
          .words = field.words(),
          .weighted = field.weighted,
          .extent = extent,
          .shift = shift};
}

int64_t gradient_rows(const Graph& graph, const std::vector<BagSource>& bags) {
  int64_t rows = 0;
  for (const BagSource& bag : bags) rows += graph.capacity_of(bag.extent);
  return rows;
}

Tensor lookup(Tensor table, const std::vector<Bag>& bags, const LookupOptions& options) {
  Graph& graph = *table.graph;
  expect(!bags.empty(), "a lookup has no bags");
  check_lookup(table, bags);
  Lookup op;
  for (const Bag& bag : bags) {
    BagSource& source = op.bags.emplace_back(source_of(graph, bag));
    source.padding_id = options.padding_id;
    source.trains_padding = options.trains_padding;
  }
  return emit(
      graph, op, {table},
      {DType::kF32, {graph.row_capacity(), std::ssize(bags) * table.dim(1)}, Extent::rows()});
}

Tensor lookup_each(Tensor table, const Bag& bag, Extent list, int shift) {
  Graph& graph = *table.graph;
  check_lookup(table, {bag});
  return emit(graph, Lookup{{source_of(graph, bag, list, shift)}}, {table},
              {DType::kF32, {graph.capacity_of(list), table.dim(1)}, list});
}

Tensor bag_size(Graph& graph, const Bag& bag) {
  const TensorType type{DType::kF32, {graph.row_capacity(), 1}, Extent::rows()};
  if (!graph.schema().sparse.at(bag.field).ragged) return constant(graph, 1, type);
  const BagSize op{graph.schema().sparse_column(bag.field)};
  const Tensor words = emit(graph, op, {}, {DType::kF64, type.dims, Extent::rows()});
  return cast(words, DType::kF32) / graph.schema().sparse[bag.field].words();
}

Tensor derivatives_of(const RowGradient::Term& term) {
  const Tensor table = input_of(term.lookup, 0);
  const int counted = counted_columns(table);
  return counted == 0 ? term.gradient : slice(by_bag(term), 2, counted, table.dim(1));
}

void change_derivatives(RowGradient& gradient, const std::function<Tensor(Tensor)>& change) {
  for (RowGradient::Term& term : gradient.terms) {
    const Tensor changed = change(derivatives_of(term));
    const int counted = counted_columns(input_of(term.lookup, 0));
    term.gradient = counted == 0 ? changed
                                 : reshape(concat({slice(by_bag(term), 2, 0, counted), changed}, 2),
                                           term.gradient.dims());
  }
}

Tensor to_dense(const RowGradient& gradient) {
  const JoinedGradient joined = join(gradient);
  return emit(*joined.table.graph, ScatterRows{{joined.bags}}, {joined.values},
              joined.table.type());
}

void update_rows(const Tensors& states, const RowGradient& gradient, const Tensors& scalars,
                 const UpdateRule& rule, bool row_wise) {
  const JoinedGradient joined = join(gradient);
  Tensors inputs{joined.values};
  for (Tensor state : states) {
    TensorType expected = joined.table.type();
    if (row_wise && state.id == states.back().id) expected.dims[1] = 1;
    if (state.type() != expected) {
      throw InputError("a table is {}, but its optimizer's state is {}",
                       to_string(joined.table.type()), to_string(state.type()));
    }
    inputs.push_back(state);
  }
  for (Tensor scalar : scalars) inputs.push_back(cast(reshape(scalar, {}), DType::kF32));
  UpdateRows op{.rows = {joined.bags},
                .states = static_cast<int>(states.size()),
                .scalars = static_cast<int>(scalars.size()),
                .row_wise = row_wise,
                .counted_columns = counted_columns(states[0])};
  op.rule = trace(rule, op.states, op.scalars + (row_wise ? 1 : 0));
  emit(*joined.table.graph, op, inputs, {});
}

}  // namespace lockstep
