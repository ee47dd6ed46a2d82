#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "worker/survey/sample.h"

namespace lockstep {

// Sorts the columns that were not named into dense, sparse and unused ones.
class DraftInputs {
 public:
  // `sample` must outlive it. Those of its named columns that are in `also` are sorted too.
  DraftInputs(const FileSample& sample, const std::vector<size_t>& also);

  bool empty() const { return dense_.empty() && sparse_.empty(); }
  bool has_many_rare_ids() const;
  // Sampled values that a dense column will refuse.
  int64_t bad_values() const { return bad_values_; }
  // The job's entries.
  std::string text() const;

 private:
  void place(const SampledColumn& column);
  void place_numbers(const SampledColumn& column);
  void place_slot(const SampledColumn& column);
  void add_dense(const SampledColumn& column);
  void add_sparse(const SampledColumn& column);
  void leave_out(const SampledColumn& column, std::string_view reason);

  const FileSample& sample_;
  std::string dense_;
  // Names, by their tables' rows and their other settings.
  std::map<std::pair<int64_t, std::string>, std::vector<std::string>> sparse_;
  std::string unused_;
  int64_t bad_values_ = 0;
  bool has_nans_ = false;
  double rare_share_ = 0;
  size_t tables_ = 0;
  size_t dense_inputs_ = 0;
  size_t dense_values_ = 0;
};

}  // namespace lockstep
