#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/batch.h"
#include "data/formats/row_format.h"
#include "job/schema.h"

namespace lockstep {

// Standardises dense values, makes buckets, parts of times and crosses, cuts sequences, and fills
// in the fields that are not read, for every format. It
// rewrites rows that were parsed by input_schema() into rows of the job's schema. Any number of
// threads may share one.
class RowTransform {
 public:
  RowTransform(const Data& data, const BatchSchema& schema);

  // The job's dense fields, each bucket's column and then each time's, with marks_missing on those
  // that are transformed; the sparse fields that are read as they are, and then each part of a
  // cross.
  const BatchSchema& input_schema() const { return input_; }
  // Gives up once the rows take over `max_words`, and they are then of no use. `file` is for
  // messages.
  void apply(ParsedRows& rows, size_t max_words, const std::string& file) const;

 private:
  // Where one of the job's dense values comes from.
  struct DenseValue {
    uint32_t standardized(const uint32_t* row, bool in_floats, const std::string& file) const;

    // None for a field that is not read.
    std::optional<size_t> word;
    // Empty unless it is standardised.
    std::string name;
    double mean = 0;
    double stddev = 1;
  };
  // Where ids come from: a raw value's range or part of a time, or else a sparse input field.
  struct Source {
    uint32_t id_in(const uint32_t* row) const;
    void append_interpolated(const uint32_t* row, std::vector<uint32_t>& words) const;

    bool is_derived = false;
    std::optional<int> time_part;
    // Empty unless it is an interpolated bucket.
    std::vector<KnotGrid> grids;
    std::vector<double> boundaries;
    // For each boundary, its twin: see twin_of().
    std::vector<double> twins;
    SparseField field;
    // In the input row: the word, or the place among the ragged slots.
    size_t place = 0;
  };
  struct Output {
    SparseField field;
    // A cross has several.
    std::vector<Source> sources;
  };
  struct Scratch;
  // Their parts, by their names.
  using Crosses = std::map<std::string, std::vector<std::string>>;

  void add_dense(const Data& data);
  // Gives its place in the input row.
  size_t add_raw(const std::string& column);
  // `needed` has the names of the inputs that some field is made of.
  void add_buckets(const Data& data, const std::set<std::string>& needed);
  void add_times(const Data& data, const std::set<std::string>& needed);
  Output output_for(const Data& data, const Crosses& crosses, const SparseField& field);
  Source add_source(const SparseField& field);
  std::span<const uint32_t> words_of(const Source& source, const uint32_t* row) const;
  void append(const Output& output, const uint32_t* row, Scratch& scratch) const;
  void append_cross(const Output& output, const uint32_t* row, Scratch& scratch) const;

  BatchSchema input_;
  RowShape input_shape_;
  bool in_floats_;
  bool changes_rows_ = false;
  size_t raw_word_ = 0;
  std::vector<DenseValue> dense_;
  std::map<std::string, Source> derived_;
  std::vector<Output> fixed_;
  std::vector<Output> ragged_;
};

}  // namespace lockstep
