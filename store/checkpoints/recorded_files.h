// What an output folder knows of the files that its job has read.
#pragma once

#include <optional>
#include <string>

#include "base/fingerprint.h"
#include "base/output_folder.h"

namespace lockstep {

struct RecordedFiles {
  FileList train;
  // Release 0.1.0 kept no hashes.
  bool sizes_only = false;
  // Only a finished job has these.
  std::optional<FileList> eval;
  std::optional<std::string> scripts;
};

// From the record of a finished job, or else from the newest checkpoint.
std::optional<RecordedFiles> recorded_files(const OutputFolder& folder, bool finished);

}  // namespace lockstep
