// Rewrites the lookups and updates of tables that grow, are sharded, or live in host memory.
//
// On one rank, keys become rows or cache lines, which the usual kernels read and update in place.
// With more, each rank sends its distinct keys to their owners, looks up in the rows that come
// back, and sends the owners one summed gradient a key.
#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/error.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewriter.h"
#include "compiler/passes/table_placement.h"
#include "core/table_work.h"

namespace lockstep {
namespace {

using namespace primitive;
using Kind = Collective::Kind;

TensorType words(int64_t count) { return {DType::kU32, {count}}; }
TensorType records(int64_t count) { return words(count * int64_t{sizeof(KeyRecord)} / 4); }

// The bags for ids that have been resolved to rows, where kNone stands for the padding id.
std::vector<BagSource> resolved(std::vector<BagSource> bags) {
  for (BagSource& bag : bags) {
    bag.first_row = 0;
    bag.padding_id = kNone;
    bag.trains_padding = false;
  }
  return bags;
}

// Where a batch's keys go. Tables that are read with the same ids share one.
struct Routing {
  std::vector<BagSource> bags;
  bool grows = false;
  int shards = 1;
  int64_t exchange_keys = 0;
  // A record for each id, and its place among those that are sent.
  Tensor listed;
  Tensor places;
  Tensor received;
};

// One managed table's part in the step.
class TableStep {
 public:
  TableStep(Graph& graph, FoundTable& found, bool trains, const CompileOptions& options,
            std::vector<Routing>& routings)
      : graph_(graph),
        table_(found.layout),
        bags_(found.bags),
        options_(options),
        shape_(shape_of(table_, options.tables.keys)),
        trains_(trains),
        narrows_(found.is_trained && table_.ranks > 1 && table_.counted_columns == 0 &&
                 table_.states[0].role == StateRole::kParameter),
        usual_keys_(std::llround(found.use.distinct_ids)),
        // Route needs a spare record.
        batch_keys_(table_.step_keys + (exchanges() ? 1 : 0)),
        header_(state(graph, {.name = table_header_state(table_),
                              .type = {DType::kU8, {sizeof(TableMemory)}},
                              .role = StateRole::kTable})) {
    const std::string source = graph.source();
    graph.set_source(table_.name());
    for (const StateSpec& spec : table_.states) {
      states_.push_back(state(graph, {.name = table_rows_state(spec),
                                      .type = {DType::kF32, {most_places(), spec.type.dims[1]}},
                                      .role = StateRole::kTable}));
    }
    find_rows(routings);
    graph.set_source(source);
  }

  Tensor look_up(const Lookup& op, const TensorType& type) const {
    return emit(graph_, Lookup{resolved(op.bags)}, {looked_up_, read_ids_}, type);
  }

  Tensor update(UpdateRows op, Tensors inputs) const {
    const bool trains_all = std::ranges::all_of(bags_, [&](const BagSource& read) {
      return std::ranges::any_of(op.rows.bags, [&](const BagSource& trained) {
        return trained.column == read.column && trained.ragged == read.ragged &&
               covers_slot(trained);
      });
    });
    const std::vector<BagSource> bags = resolved(op.rows.bags);
    std::ranges::copy(states_, inputs.begin() + 1);
    if (!exchanges()) {
      op.rows = {.bags = bags, .ids = append(inputs, ids_)};
      return emit(graph_, op, inputs, {});
    }
    inputs[0] = send_sums({{.bags = bags, .ids = 1}}, inputs[0], states_[0].dim(1), sums_dtype());
    Tensors listed{places_};
    if (!trains_all) {
      // A key that was only read must not get an optimizer's step.
      const TensorType ones{DType::kF32, {gradient_rows(graph_, bags), 1}};
      listed.push_back(
          send_sums({{.bags = bags, .ids = 1}, true}, constant(graph_, 1, ones), 1, DType::kF32));
    }
    const Tensor entries =
        call(tables::ListReceived{trains_all}, listed, {DType::kI64, {table_.step_keys}});
    op.rows = {.entries = append(inputs, entries)};
    return emit(graph_, op, inputs, {});
  }

  // Above 0 if the host must step in before this step can commit. Null if it never must.
  Tensor trouble() const {
    const bool sweeps = trains_ && table_.grows;
    if (!sweeps && table_.exchange_keys == 0) return {};
    const KeyPolicy& keys = options_.tables.keys;
    const tables::Status work{.wanted_at = exchanges() ? wanted_at() : kNone,
                              .sweep_steps = sweeps ? keys.sweep_steps : 0,
                              .counts_rows = table_.rank < table_.shards()};
    const Tensor own = call(work, {header_, sweeps ? step_counter(graph_) : rows_, ids_, rows_},
                            {DType::kI64, {3}}, true);
    // As an f32, the flag travels in the loss's bucket. Only limits on the keys need the counts.
    Tensor trouble = communicate(Kind::kAllReduce, cast(slice(own, 0, 0, 1), DType::kF32));
    const Tensor all = communicate(Kind::kAllReduce, own);
    const Tensor rows = slice(all, 0, 1, 2);
    if (sweeps && keys.max_rows > 0)
      trouble = trouble + (rows > static_cast<double>(keys.max_rows));
    if (const WaitingLimit limit = table_.waiting; limit.least > 0) {
      const Tensor waiting = slice(all, 0, 2, 3);
      trouble = trouble + (waiting > static_cast<double>(limit.least)) *
                              (waiting > rows * static_cast<double>(limit.per_row));
    }
    return reshape(cast(trouble, DType::kF32), {});
  }

 private:
  // A sequence may have a target that no token looks up.
  bool covers_slot(const BagSource& bag) const {
    return bag.extent.is_rows() || graph_.lists()[bag.extent.list()].held == 0;
  }

  tables::ListKeys keys_of_step() const {
    tables::ListKeys list{bags_};
    std::erase_if(list.bags, is_drawn);
    const auto drawn = std::ranges::find_if(bags_, is_drawn);
    if (drawn == bags_.end()) return list;
    const ListLayout place =
        place_lists(graph_.lists(), graph_.list_sizes(), {graph_.schema(), graph_.row_capacity()},
                    options_.ragged_id_capacity)[drawn->extent.list()];
    list.drawn = *drawn;
    list.drawn_count = place.capacity;
    list.drawn_at = place.data_at;
    return list;
  }

  int64_t most_places() const {
    return table_.grows || shape_.cached ? kMaxManagedRows
                                         : ceil_div(table_.states[0].type.dims[0], table_.shards());
  }

  // Sums the gradient's rows by key, and sends each sum to the key's owner.
  Tensor send_sums(const ScatterRows& op, Tensor gradient, int64_t width, DType dtype) const {
    return to_owners(emit(graph_, op, {gradient, ids_}, {dtype, {looked_up_.dim(0), width}}));
  }

  DType rows_dtype() const {
    if (!narrows_ || table_.shards() == 1) return DType::kF32;
    if (options_.precision == Precision::kFp16) return DType::kF16;
    return options_.precision == Precision::kBf16 ? DType::kBF16 : DType::kF32;
  }
  // FP16 would lose the small gradients, which are no longer scaled.
  DType sums_dtype() const { return rows_dtype() == DType::kF32 ? DType::kF32 : DType::kBF16; }

  // Drawn ids are the last.
  uint32_t wanted_at() const { return batch_keys_ - keys_of_step().drawn_count - 1; }

  // Whether keys and rows go through the exchange. Only training fills the cache, so evaluation
  // gathers the rows of a table in host memory too, even on one rank.
  bool exchanges() const {
    return trains_ ? table_.ranks > 1 : table_.placement != TablePlacement::kReplicated;
  }

  Tensor call(tables::Op op, const Tensors& inputs, const TensorType& type,
              bool writes_table = false) const {
    return emit(
        graph_,
        TableCall{std::make_shared<TableWork>(TableWork{std::move(op), shape_}), writes_table},
        inputs, type);
  }

  Tensor call_on_states(tables::Op op, Tensors inputs, const TensorType& type) const {
    inputs.insert(inputs.begin(), header_);
    inputs.insert(inputs.end(), states_.begin(), states_.end());
    return call(std::move(op), inputs, type, true);
  }

  Tensor communicate(Collective::Kind kind, Tensor x) const {
    return table_.ranks == 1 ? x : lockstep::communicate(x, {kind}, table_.ranks);
  }

  Tensor to_owners(Tensor x) const {
    return communicate(table_.shards() > 1 ? Kind::kAllToAll : Kind::kAllGather, x);
  }

  void find_rows(std::vector<Routing>& routings) {
    const Routing routing = exchanges() ? route(routings) : Routing{};
    const Tensor listed =
        exchanges() ? routing.listed : call(keys_of_step(), {}, records(batch_keys_));
    const Tensor keys = exchanges() ? routing.received : listed;
    ids_ = routing.places;
    const int64_t count = table_.step_keys;
    Tensor recalled;
    if (trains_ && table_.grows) {
      recalled = call(tables::Recall{}, {header_, keys}, words(tables::Recall::words_for(count)));
      rows_ = call(tables::Insert{}, {header_, keys, recalled}, words(2 * count), true);
      call(tables::CountKeys{}, {header_, keys, recalled, rows_, step_counter(graph_)}, words(0),
           true);
    } else {
      rows_ = call(tables::Find{}, {header_, keys}, words(count));
    }
    places_ = rows_;
    if (trains_ && (table_.grows || shape_.cached)) {
      places_ = call_on_states(tables::MakeReady{table_.counted_columns},
                               recalled ? Tensors{rows_, recalled} : Tensors{rows_}, words(count));
    }
    if (trains_ && shape_.cached) {
      // The scheduler moves these two into the step before.
      call_on_states(tables::Prefetch{}, {call(tables::Find{}, {header_, keys}, words(count))},
                     words(0));
    }
    if (exchanges()) {
      fetch_rows();
    } else {
      looked_up_ = states_[0];
      ids_ = places_;
    }
    const bool trains_padding = std::ranges::any_of(
        bags_, [](const BagSource& bag) { return bag.padding_id >= 0 && bag.trains_padding; });
    read_ids_ =
        trains_padding ? call(tables::SkipPadding{}, {listed, ids_}, words(batch_keys_)) : ids_;
  }

  Routing route(std::vector<Routing>& known) {
    // A step that needs more room votes for a new plan.
    int64_t& room = table_.exchange_keys;
    if (room == 0) room = exchange_room(usual_keys_ / table_.shards());
    room = table_.ranks == 1 ? batch_keys_ : std::min(room, batch_keys_);
    table_.step_keys = room * table_.ranks;
    if (table_.step_keys > kMaxManagedRows / 8)
      throw InputError("a step would exchange over 2^28 keys; lower data.batch_size");
    for (const Routing& other : known) {
      if (other.bags == bags_ && other.grows == table_.grows && other.shards == table_.shards() &&
          other.exchange_keys == room) {
        return other;
      }
    }
    Routing routing{bags_, table_.grows, table_.shards(), room};
    routing.listed = call(keys_of_step(), {}, records(batch_keys_));
    routing.places = call(tables::Route{static_cast<uint32_t>(room), wanted_at()}, {routing.listed},
                          words(batch_keys_));
    routing.received = to_owners(
        call(tables::Pack{}, {routing.listed, routing.places}, records(room * table_.shards())));
    return known.emplace_back(routing);
  }

  void fetch_rows() {
    const int64_t width = states_[0].dim(1);
    const bool is_replica = table_.shards() == 1;
    const tables::Gather gather{.first = is_replica ? table_.rank * table_.exchange_keys : 0,
                                .width = width};
    looked_up_ = call(gather, {header_, shape_.cached ? rows_ : places_, places_, states_[0]},
                      {rows_dtype(), {table_.exchange_keys * table_.shards(), width}});
    if (!is_replica) looked_up_ = cast(communicate(Kind::kAllToAll, looked_up_), DType::kF32);
  }

  Graph& graph_;
  TableLayout& table_;
  const std::vector<BagSource>& bags_;
  const CompileOptions& options_;
  TableShape shape_;
  bool trains_;
  // Its rows may travel in 16 bits. Counts may not.
  bool narrows_;
  int64_t usual_keys_;
  int64_t batch_keys_;
  Tensor header_;
  Tensors states_;
  // For each key that this rank serves: its row, and where that is on the device.
  Tensor rows_;
  Tensor places_;
  // What lookups read, and each id's row of that.
  Tensor looked_up_;
  Tensor ids_;
  // The same, less the padding ids whose rows are trained but read as zeros.
  Tensor read_ids_;
};

// Without those that managed tables replace, and without a preset's tables that this step never
// reads: another plan may manage those.
std::vector<StateSpec> other_states(const Graph& graph,
                                    const std::map<int, FoundTable*>& table_of) {
  std::vector<StateSpec> states = graph.states();
  const std::vector<bool> live = graph.live_nodes();
  for (int id = 0; id < graph.size(); ++id) {
    if (!graph[id].is<State>()) continue;
    const StateSpec& spec = graph.spec_of(id);
    if (table_of.contains(id) || (!live[id] && !spec.parts.empty())) std::erase(states, spec);
  }
  return states;
}

}  // namespace

std::vector<TableLayout> manage_tables(Graph& graph, Mode mode, const CompileOptions& options,
                                       const WholeStates& used_whole) {
  std::vector<FoundTable> tables = place_tables(graph, mode, options, used_whole);
  std::map<int, FoundTable*> table_of;
  for (FoundTable& found : tables) {
    for (int node : found.nodes) {
      if (found.layout.is_managed()) table_of[node] = &found;
    }
  }
  std::map<const FoundTable*, TableStep> steps;
  std::vector<Routing> routings;
  Tensor trouble;
  const auto rewrite = [&](Rewriter& rewriter, int id) -> Tensor {
    const Node& node = graph[id];
    if (table_of.contains(id)) {
      FoundTable* found = table_of.at(id);
      const bool trains = mode == Mode::kTrain && !found->layout.states[0].frozen;
      const auto [step, is_new] =
          steps.try_emplace(found, rewriter.graph(), *found, trains, options, routings);
      if (const Tensor more = is_new ? step->second.trouble() : Tensor{})
        trouble = trouble ? trouble + more : more;
      return constant(rewriter.graph(), 0);
    }
    if (node.is<State>()) return state(rewriter.graph(), graph.spec_of(id));
    if (const auto* lookup = node.as<Lookup>(); lookup && table_of.contains(node.inputs[0])) {
      return steps.at(table_of.at(node.inputs[0])).look_up(*lookup, node.type);
    }
    const auto* update = node.as<UpdateRows>();
    if (!update || !table_of.contains(node.inputs[1])) return {};
    return steps.at(table_of.at(node.inputs[1])).update(*update, rewriter.inputs(id));
  };
  if (const auto states = other_states(graph, table_of); states.size() < graph.states().size()) {
    Graph managed = Rewriter::run(graph, rewrite, states);
    if (trouble) output(kTableTroubleOutput, {&managed, trouble.id});
    if (graph.for_one_rank()) managed.set_for_one_rank();
    graph = std::move(managed);
  }
  return map_each(tables, [](const FoundTable& found) { return found.layout; });
}

}  // namespace lockstep
