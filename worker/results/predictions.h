#pragma once

#include <span>
#include <string>
#include <vector>

#include "worker/training/evaluation.h"

namespace lockstep {

struct PredictionRequest {
  // Columns of the input, which come before the scores.
  std::vector<std::string> kept;
  // Parquet files always name their columns.
  bool header = false;
  // Parquet or CSV by its extension, and otherwise tab-separated. It appears only once it is whole.
  // Default: standard output.
  std::string path;
};

// All ranks call it, and rank 0 writes.
void write_predictions(Scorer& scorer, const PredictionRequest& request);

// One line for each row: the kept columns, and then its best items. All ranks call it.
void print_recommendations(Scorer& scorer, const std::vector<std::string>& kept);

}  // namespace lockstep
