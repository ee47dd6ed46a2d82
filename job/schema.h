#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/batch.h"
#include "proto/data.pb.h"

namespace lockstep {

class Job;

// What a preset reads from each row of a resolved job. The dense fields are the labels, the weight
// and then data.dense; the sparse ones are data.sparse, the buckets, the parts of times, the
// crosses, the group and the sequences. A weight without a name is there only for down-sampling to
// raise.
BatchSchema schema_from_job(const Job& job);

// Whether a row is named cells, as in CSV, JSON Lines and Parquet. Otherwise it is slots of
// numbers.
bool has_columns(const Data& data);

// A column or slot, as the job's `sparse` entry has it, but with whole keys.
SparseField keyed_field(const Data& data, const std::string& name);

// The parts of a line "label:weight qid:N index:value ...", and last the values of its pairs.
inline std::vector<LineSlot> libsvm_slots() {
  return {{"label", true}, {"weight", true}, {"qid", false}, {"features", false}, {"values", true}};
}

std::string bucket_name(const std::string& column);
std::string time_part_name(const std::string& column, int part);
std::string cross_name(const Data::Cross& cross);
// The names of buckets and of the parts of times, each with the column that it comes from.
std::map<std::string, std::string> derived_inputs(const Data& data);
// Reads the same rows and columns, but leaves their values as they are written.
Data without_transforms(Data data);

// An interpolated bucket's table has a row for missing values, and then one for each point of
// these grids: every boundary, every 4th, every 16th and so on. A value adds up its place in each,
// so neighbouring boundaries share most of their embedding, and learn from each other's rows.
struct KnotGrid {
  int64_t stride;
  int64_t first_row;
  int64_t rows;
};
std::vector<KnotGrid> knot_grids(int64_t boundaries);

inline constexpr int kCriteoDenseColumns = 13;
inline constexpr int kCriteoSparseColumns = 26;

// label, I1..I13, C1..C26
inline std::vector<std::string> criteo_columns() {
  std::vector<std::string> names = {"label"};
  for (int i = 1; i <= kCriteoDenseColumns; ++i) names.push_back('I' + std::to_string(i));
  for (int i = 1; i <= kCriteoSparseColumns; ++i) names.push_back('C' + std::to_string(i));
  return names;
}

}  // namespace lockstep
