// The variables of an imported program while one step of it is lowered.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/collectives.h"
#include "frontends/paddle/ops/exact_integers.h"
#include "frontends/paddle/ops/known_values.h"
#include "frontends/paddle/ops/source_program.h"
#include "frontends/paddle/ops/value.h"

namespace lockstep::ops {

// Show and click.
inline constexpr int64_t kCounterColumns = 2;

// A variable that each row of the data fills.
struct InputSlot {
  std::string name;
  bool is_float = false;
  // Declared with any number of values a row.
  bool ragged = false;
  Dims row_dims;
  // Its floats fill an integer or FP64 variable.
  bool is_widened = false;
};

// How a float becomes an id. Empty for an integer.
using IdSteps = std::optional<std::vector<IdStep>>;

// What the ops did with a slot, which decides how the feed delivers it.
struct SlotUse {
  bool as_values = false;
  // Those values need all 64 bits.
  bool as_words = false;
  // Looked up without pooling, so that each row must have the declared number of ids.
  bool unpooled = false;
  // Of the smallest table that it indexes; 0 if there is none.
  int64_t table_rows = 0;
  // The same for each position that is looked up.
  std::map<IdSteps, std::map<int, int64_t>> limits;
  bool hashed = false;
  // Unless 0, the program looks up its remainders by this.
  int64_t modulus = 0;
  // It indexes tables that grow.
  bool keyed = false;
};

// Of a table that is keyed by raw ids.
struct Growth {
  // Its first two columns count shows and clicks.
  bool counts = false;
  // If the program does not see those columns, the variables that they add up.
  std::string shows;
  std::string clicks;

  int64_t hidden_columns() const { return shows.empty() ? 0 : kCounterColumns; }
};

struct StoredVariable {
  StateSpec spec;
  // A table whose ids are taken modulo its rows.
  bool hashed = false;
  // Its value after the step is wanted whole.
  bool watched = false;
  std::optional<Growth> growth;
};

// By ring_id.
using Rings = std::map<int64_t, Ring>;

// What a program needs from outside its ops.
struct Environment {
  std::vector<InputSlot> slots;
  std::map<std::string, StoredVariable> stored;
  // The batch size that the program was written for; 0 if it is not known.
  int64_t lane_rows = 0;
  Rings rings;
  // Whether the data's format gives an integer slot's 64 bits. Columns give only floats.
  bool reads_whole_ids = true;
  // Micro-batches take no repeats of rows, so a matmul avoids those where it can.
  bool has_micro_batches = false;
};

class Scope {
 public:
  struct Member {
    std::string name;
    Dims dims;
  };

  // Integers of 64 bits, each the sum of two f64.
  struct Words {
    Tensor high;
    Tensor low;
  };

  // Slots are found by name in the graph's schema. All arguments must outlive the scope.
  Scope(Graph& graph, const Environment& environment, bool training,
        int integer_bits = kDoubleBits);

  Graph& graph() const { return graph_; }
  const Environment& environment() const { return environment_; }
  bool training() const { return training_; }
  ExactIntegers& integers() { return integers_; }
  KnownValues& known_values() { return known_values_; }
  // Tells apart the turns of all loops, so that each draws random numbers of its own.
  uint64_t next_turn() { return ++turns_; }
  const std::vector<SlotUse>& uses() const { return uses_; }
  // Carries on from the uses of another step.
  void set_uses(std::vector<SlotUse> uses) { uses_ = std::move(uses); }

  // Whether an op has written `name`.
  bool written(const std::string& name) const { return producers_.contains(name); }
  // Whether an op or a gradient has given `name` a value, or it is stored.
  bool has_value(const std::string& name) const;
  // The op that last wrote `name`, or null.
  const SourceOp* producer(const std::string& name) const;
  // Whether read() would refuse what an op wrote to `name`.
  bool unreadable(const std::string& name) const;
  const Value& read(const std::string& name);
  void write(const std::string& name, Value value, const SourceOp& producer);
  // Sets a value that no op writes, or changes the form of one.
  void replace(const std::string& name, Value value) { values_[name] = std::move(value); }
  // Makes `name` a flat view of `members`: reading it joins them, and writing it sets them.
  void fuse(const std::string& name, std::vector<Member> members);

  // Counts elements that are handled one by one, and throws InputError once they, or the graph's
  // nodes, are past their limit. Call it before a loop whose length the program chooses.
  void spend(int64_t elements);

  // Builds the tensor, if `value` is not one already. The input's integers are rounded to f32.
  Tensor tensor(const Value& value);
  // The same in f64. An integer is exact, or else is the rounding of one of 2^53 or more.
  Tensor exact(const Value& value);
  // Whichever of the two loses nothing.
  Tensor held(const Value& value);

  // Of two integers in f64. It has the divisor's sign.
  Tensor remainder(Tensor x, Tensor divisor);
  // Without its fraction.
  Tensor quotient(Tensor x, Tensor divisor);
  // The same integers. A step that uses them is refused unless they fit an int32.
  Tensor narrowed(Tensor x);
  // A stored variable as it is at the start of the step.
  Tensor stored(const std::string& name);
  // The bag for a lookup of `column` in `table`.
  Bag bag(Ids::Column column, Tensor table, bool pooled, const IdSteps& steps = {});
  // Whether the feed can give these ids: a slot's integers, or its floats after a cast.
  bool can_look_up(Tensor table, const Value& ids);
  // For such ids: the rows that they name, side by side.
  Tensor look_up_each(Tensor table, const Value& ids, const LookupOptions& options);
  // As lookup(), but of the columns that the program sees.
  Tensor look_up(Tensor table, const std::vector<Bag>& bags, const LookupOptions& options);
  Tensor look_up(const Sequence& sequence, const Bag& bag);
  // Null unless `table` is a stored one that grows.
  const Growth* growth_of(Tensor table) const;
  // Whether ids are its row numbers: it neither grows nor is hashed.
  bool is_plain(Tensor table) const;

 private:
  const StoredVariable* variable_of(Tensor state) const;
  Bag bag_in_schema(const std::string& slot, int position, int64_t rows, const IdSteps& steps);
  Value first_value(const std::string& name);
  Tensor joined(const std::vector<Member>& members);
  void split(Tensor whole, const std::vector<Member>& members, const SourceOp& producer);
  Tensor slot_values(int slot);
  // In i64, or a null tensor if the operands have no such form.
  Tensor whole_quotient(Tensor x, Tensor divisor);
  bool has_words() const;
  Words slot_words(int slot, int begin, int end);
  Tensor widened_input(Tensor rounded);
  Tensor exact_column_values(const Ids::Column& first, int end);
  Tensor rounded_values(const Ids& ids);
  Tensor integer_values(const Integers& integers);

  Graph& graph_;
  const Environment& environment_;
  bool training_;
  std::map<std::string, int> slots_;
  std::map<std::string, int> dense_fields_;
  std::map<std::string, std::vector<int>> sparse_fields_;
  // The fields that have slots' 64 bits.
  std::map<std::string, int> word_fields_;
  std::vector<SlotUse> uses_;
  std::map<std::string, Value> values_;
  std::map<std::string, const SourceOp*> producers_;
  std::map<std::string, std::vector<Member>> fused_;
  ExactIntegers integers_;
  KnownValues known_values_;
  uint64_t turns_ = 0;
  int64_t spent_ = 0;
};

}  // namespace lockstep::ops
