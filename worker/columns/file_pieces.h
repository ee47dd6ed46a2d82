// Rows from all over some files, at a cost that does not grow with the files.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/formats/row_format.h"

namespace lockstep {

// At most `most` of the numbers below `count`, rising and evenly spread, with the first and last.
std::vector<size_t> spread_evenly(size_t count, size_t most);

class FilePieceSink {
 public:
  virtual ~FilePieceSink() = default;
  // Gives what a piece is parsed into. The piece before may never have been taken.
  virtual ParsedRows begin_piece() = 0;
  virtual void take_piece(const ParsedRows& piece) = 0;
};

// Parses pieces of `files` in order, with about `bytes` of text in all. It passes over bad rows,
// and over files that cannot be read: whoever reads all the rows reports those.
void read_pieces(const Data& data, const BatchSchema& schema, bool labels_optional,
                 std::span<const std::string> files, int64_t bytes, FilePieceSink& sink);

}  // namespace lockstep
