// The items that a model ranks, and draws its negatives from.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/batch.h"
#include "proto/data.pb.h"

namespace lockstep {

// How to read a catalogue's rows as a job's fields.
struct CatalogueFile {
  // `item` is the field of the ids. The first column fills it, unless another has its name.
  CatalogueFile(std::string path, const Data& job_data, BatchSchema fields, int item);

  std::string path;
  Data data;
  BatchSchema schema;
};

class Catalogue {
 public:
  static constexpr int64_t kMaxItems = int64_t{1} << 30;

  // Reads only the items' names. Throws InputError if there are none, or one comes twice.
  Catalogue(const std::string& path, const Data& job_data, SparseField item);
  // For a job without files: an item for each row of the field's table.
  explicit Catalogue(const SparseField& item);

  int64_t size() const { return std::ssize(ids_); }
  // As the file spells it.
  std::string_view name(int64_t item) const;

  // Appends the items that have this id, as FieldIds gives it. In a fixed table, several may.
  void find(uint64_t id, std::vector<uint32_t>& items) const;

  // Writes the words of `count` ids: each drawn uniformly, or all in order if that many there are.
  void draw(uint64_t seed, int64_t step, int64_t count, std::vector<uint32_t>& words) const;

 private:
  bool keyed_;
  std::vector<uint64_t> ids_;
  // Items, by their ids.
  std::vector<uint32_t> sorted_;
  std::string names_;
  std::vector<size_t> name_ends_;
};

// A job's catalogue, which follows its file. Ranking replaces it, and training draws from it.
struct CurrentCatalogue {
  std::shared_ptr<const Catalogue> items;
  // The file's PathStatus::version before it was read.
  uint64_t version = 0;
};

}  // namespace lockstep
