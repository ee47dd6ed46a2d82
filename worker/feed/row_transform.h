#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/batch.h"
#include "worker/feed/formats/row_format.h"

namespace lockstep {

// Standardises dense values and makes buckets and crosses, for every format: it rewrites rows that
// were parsed by input_schema() into rows of the job's schema. Any number of threads may share one.
class RowTransform {
 public:
  RowTransform(const Data& data, const BatchSchema& schema);

  // The job's dense fields and then each bucket's column; the sparse fields that are read as they
  // are, and then each part of a cross.
  const BatchSchema& input_schema() const { return input_; }
  // Gives up once the rows take over `max_words`, and they are then of no use. `file` is for
  // messages.
  void apply(ParsedRows& rows, size_t max_words, const std::string& file) const;

 private:
  struct Scale {
    uint32_t apply(const uint32_t* row, const std::string& file) const;

    std::string name;
    size_t word;
    float mean;
    float stddev;
  };
  // Where ids come from: the range that a dense word is in, or else a sparse input field.
  struct Source {
    bool is_bucket = false;
    std::vector<float> boundaries;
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
  Output output_for(const Data& data, const Crosses& crosses, const SparseField& field);
  Source add_source(const SparseField& field);
  std::span<const uint32_t> words_of(const Source& source, const uint32_t* row) const;
  void append(const Output& output, const uint32_t* row, Scratch& scratch) const;
  void append_cross(const Output& output, const uint32_t* row, Scratch& scratch) const;

  BatchSchema input_;
  RowShape input_shape_;
  size_t dense_words_;
  bool changes_rows_ = false;
  std::vector<Scale> scales_;
  std::map<std::string, Source> buckets_;
  std::vector<Output> fixed_;
  std::vector<Output> ragged_;
};

}  // namespace lockstep
