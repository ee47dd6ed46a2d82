// What a job's model says of its sequences and its catalogue.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

class Job;
class JobProblems;
class Layer;
class Model;

inline constexpr int64_t kMaxSequenceLength = 16'384;

// Its own, or else its kind and its place in the list.
std::string layer_name(const Layer& layer, int place);

// Of a model that predicts a sequence's next item: that sequence, and then those that it reads
// beside it. Empty for other models.
std::vector<std::string> next_item_sequences(const Model& model);

// Whether it scores a user's vector against an item's, and so can rank a catalogue.
bool ranks_items(const Model& model);

// The sets of sequences that some part of the model reads side by side. They may overlap.
std::vector<std::vector<std::string>> parallel_sequences(const Model& model);

// A sequence without a `max_length` takes that of a parallel one.
void share_lengths(Job& job);

// Whether names fit the inputs is found when the model is built.
void validate_sequences(const Job& job, JobProblems& problems);

}  // namespace lockstep
