#pragma once

#include <string>
#include <vector>

#include "data/survey/sample_text.h"

namespace lockstep {

struct DraftRequest {
  std::string file;
  // Default: the column "label".
  std::vector<std::string> labels;
  // The first label's positive values. By default they are found, if it has only two.
  std::vector<std::string> positive;
  std::string weight;
  std::string group;
  std::string eval_file;
  // 0 leaves it to the draft.
  int64_t max_bad_rows = 0;
  TextOptions text;
};

// Throws InputError, naming the option of `init`.
void check_text_options(const TextOptions& options);

// A commented job in protobuf text, with its columns, tables, batch and epochs chosen from a
// sample of the file. Its paths are absolute, so it can be saved anywhere.
std::string draft_job(DraftRequest request);

}  // namespace lockstep
