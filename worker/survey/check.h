#pragma once

#include <string>
#include <vector>

namespace lockstep {

class Job;

struct CheckReport {
  // Rows and columns of the training and the evaluation files.
  std::string summary;
  // A run would get past these.
  std::vector<std::string> warnings;
  // A run would stop at the first of these.
  std::vector<std::string> problems;
};

// Reads the program, its saved tensors and every row of a resolved job, and goes on past faults.
CheckReport check_job(const Job& job);

}  // namespace lockstep
