// What a program reads from each row, and how one rank's batch is packed for a single upload.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

// A column whose numbers an imported model takes as they are written: one, or a list.
struct NumberColumn {
  int length = 1;
  bool is_list = false;
  bool integers = false;
  // Fills a shorter list, at its end or its start. A longer one is a bad row, or loses its start.
  int64_t padding = 0;
  bool pads_start = false;
  bool keeps_last = false;
  // Only the loss reads it.
  bool only_trains = false;
  // It stands for a Paddle slot: a list has exactly its length, or any if that is 0, and an id
  // follows the rules of its field.
  bool is_slot = false;
};

// An id that follows from one integer x of such a column: multiplier * x + offset, and then the
// remainder of that if there is a modulus.
struct IdTerm {
  int position = 0;
  int64_t multiplier = 1;
  int64_t offset = 0;
  int64_t modulus = 0;
};

// x * factor + addend, in f32.
struct IdStep {
  float factor = 1;
  float addend = 0;

  auto operator<=>(const IdStep&) const = default;
};

// Consecutive columns of the batch's float matrix. Labels, and integers that the program uses as
// values, are dense fields too.
struct DenseField {
  std::string name;
  int width = 1;
  bool log1p = false;
  // May be absent when predicting, and then reads as 0.
  bool is_label = false;
  // The row's weight in the loss. It too may be absent when predicting.
  bool is_weight = false;
  // Only inside the feed: a missing value is NaN, and not 0, for a transform to deal with.
  bool marks_missing = false;
  // A row may lack this label, which is then NaN. A file may lack this weight, which is then 1.
  bool may_be_absent = false;
  // Files need not have it, and it reads as zeros.
  bool unread = false;
  // If the width is twice its length, the second half holds what the floats of the first lose.
  std::optional<NumberColumn> source;
};

// Ids that index a table.
struct SparseField {
  std::string name;
  // Every id in the batch is below this.
  int64_t rows = 0;
  // Exactly this many ids a row, or any number when `ragged`.
  int width = 1;
  bool ragged = false;
  // An id outside [0, rows) makes a bad row, as in Paddle. Otherwise it is taken modulo `rows`.
  bool strict = false;
  // Ids are whole 64-bit keys of a table that grows, and `rows` is 0.
  bool keyed = false;
  // Each id of this ragged field scales its row by a value.
  bool weighted = false;
  // This keyed field indexes no table: metrics group rows by it.
  bool is_group = false;
  // Ids are signed, and each is replaced by its remainder from 0 to `rows` - 1, as Python's % does.
  bool signed_modulo = false;
  // Unless empty, the name of a table that other fields may share.
  std::string table;
  // Above 0 for a sequence: a ragged field whose ids are in order, oldest first. A model reads the
  // newest `max_length`, and after those the `targets` that it learns to predict.
  int64_t max_length = 0;
  int targets = 0;
  // Of parallel sequences, which must be equally long in each row: the name of the first.
  std::string parallel_to;
  // Readers keep only the ids that a model reads.
  bool is_cut = false;
  // A sequence of Unix times in seconds, which indexes no table.
  bool holds_times = false;
  // A column's integers are the keys, as a slot's are.
  bool as_written = false;
  // Files need not have it, and it reads as empty or as zeros.
  bool unread = false;
  // Its ids are then these terms. A ragged field leaves out those that are `skipped_id`. A slot
  // may have terms too, which are only positions.
  std::optional<NumberColumn> source;
  std::vector<IdTerm> terms;
  int64_t skipped_id = -1;
  // The terms are floats. Each goes through these steps, and then loses its fraction.
  std::optional<std::vector<IdStep>> from_floats;
  // Of the slot that the terms are in.
  int slot_width = 0;

  // Whether a column that it reads holds several values.
  bool reads_list() const { return source ? source->is_list : ragged; }
  // The u32 words that an id takes in the batch: the id, or a key's low and then high half; then
  // the bits of its f32 weight. Id columns, offsets and counts of ragged ids all count words.
  int words() const { return (keyed ? 2 : 1) + (weighted ? 1 : 0); }
};

// One slot of a MultiSlot line, whether or not a field reads it.
struct LineSlot {
  std::string name;
  bool is_float = false;
  // It holds any number of values, so Paddle's in-memory feeds drop its zeros.
  bool is_lod = false;
};

struct BatchSchema {
  std::vector<DenseField> dense;
  std::vector<SparseField> sparse;
  std::vector<LineSlot> line_slots;
  // Columns or slots whose text stays with each row, on the host.
  std::vector<std::string> kept;
  // Its rows are items, so an empty row is owed no score.
  bool is_catalogue = false;

  // For files that are only scored, which need not have what only the loss reads.
  void prepare_for_scoring();
  int dense_columns() const;
  int id_columns() const;
  int ragged_slots() const;
  // First column of dense[field].
  int dense_column(int field) const;
  // First id column of sparse[field] or, if it is ragged, its place among the ragged slots.
  int sparse_column(int field) const;
};

// When an epoch has finished, read = trained + rejected + dropped.
struct RowCounts {
  int64_t read = 0;
  int64_t trained = 0;
  int64_t rejected = 0;
  int64_t dropped = 0;
};

// Summed over all ranks at the start of each step. The last six each ask all ranks to pause.
struct Votes {
  int64_t rows = 0;
  int64_t dry_lanes = 0;
  int64_t stop = 0;
  int64_t checkpoint = 0;
  int64_t replan = 0;
  int64_t metrics = 0;
  int64_t evaluation = 0;
  int64_t snapshot = 0;
};

// Byte offsets of a packed batch's sections. It opens with this rank's Votes. Ragged ids come last,
// so that no offset depends on how many there are. Data past the live rows is undefined.
struct BatchLayout {
  BatchLayout() = default;
  BatchLayout(const BatchSchema& schema, int64_t row_capacity);

  int64_t bytes(int64_t ragged_id_count) const { return ragged_ids + ragged_id_count * 4; }

  int64_t row_capacity = 0;
  int ragged_slots = 0;
  int64_t dense = 0;       // f32[row_capacity, dense_columns]
  int64_t ids = 0;         // u32[row_capacity, id_columns]
  int64_t offsets = 0;     // u32[row_capacity * ragged_slots + 1]: bags by row, then by slot
  int64_t ragged_ids = 0;  // u32[any number]
};

}  // namespace lockstep
