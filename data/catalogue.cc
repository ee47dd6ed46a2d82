#include "data/catalogue.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text/encoding.h"
#include "base/text/other_formats.h"
#include "core/lists.h"
#include "data/batch_ids.h"
#include "data/feed/feed.h"
#include "data/formats/column_names.h"
#include "data/formats/delimiters.h"
#include "data/formats/field_splitter.h"
#include "data/formats/values.h"
#include "data/survey/sample.h"
#include "job/schema.h"

namespace lockstep {

namespace {

std::vector<std::string> names_in(const FileSample& sample) {
  return map_each(sample.columns, [](const auto& column) { return column.name; });
}

// Sets the file's format in `data`, and gives the names of its columns.
std::vector<std::string> columns_of(const std::string& path, Data& data) {
  Data::Csv& csv = *data.mutable_csv();
  csv.clear_columns();
  csv.clear_delimiter();
  csv.clear_comment();
  if (is_parquet_file(path)) return names_in(sample_parquet(path, {}, 0));
  const TextSample text = sample_text(path, {data.encoding()}, 0.01);
  if (std::ranges::all_of(text.pieces, is_blank)) throw InputError("{} has no items", path);
  if (is_json_lines(text.pieces.front())) {
    const FileSample sample = sample_json_lines(text.pieces, path, {});
    if (sample.columns.empty()) throw InputError("{} has no items", path);
    return names_in(sample);
  }
  std::vector<std::string> header;
  for (const std::string& delimiter : usual_delimiters()) {
    const Dialect dialect{.delimiter = delimiter};
    FieldSplitter splitter(dialect, without_bom(text.pieces.front()));
    if (!splitter.next() || splitter.fields().size() <= header.size()) continue;
    header.assign(splitter.fields().begin(), splitter.fields().end());
    csv.set_delimiter(delimiter);
  }
  return map_each(header, [](const std::string& each) { return std::string(trim(each)); });
}

std::string id_column(const std::string& path, const std::vector<std::string>& columns,
                      const SparseField& item) {
  for (const std::string& name : {item.name, item.table}) {
    const std::optional<size_t> found = ColumnNames(columns).find(name);
    if (found && !name.empty()) return columns[*found];
  }
  if (columns.size() == 1 && !columns[0].empty() && !parse_float(columns[0])) return columns[0];
  throw InputError("{} must begin with a header that names the column of the items' ids {}", path,
                   quote(item.name));
}

}  // namespace

CatalogueFile::CatalogueFile(std::string file, const Data& job_data, BatchSchema fields,
                             int item) try
    : path(std::move(file)), data(job_data), schema(std::move(fields)) {
  data.clear_pipe_command();
  data.clear_cache();
  data.clear_max_bad_rows();
  data.clear_validation_fraction();
  schema.line_slots.clear();
  schema.is_catalogue = true;
  schema.sparse[item].name = id_column(path, columns_of(path, data), schema.sparse[item]);
  for (SparseField& field : schema.sparse) field.as_written = !has_columns(job_data);
} catch (const InputError& error) {
  throw InputError("the catalogue: {}", Lines(error.what()));
}

Catalogue::Catalogue(const std::string& path, const Data& job_data, SparseField item)
    : keyed_(item.keyed) {
  constexpr int64_t kBatchRows = 8192;
  CatalogueFile file(
      path, job_data,
      {.sparse =
           {{.name = item.name, .rows = item.rows, .keyed = item.keyed, .table = item.table}}},
      0);
  file.schema.kept = {file.schema.sparse[0].name};
  Feed feed(
      without_transforms(file.data),
      {.files = {path}, .schema = file.schema, .batch_size = kBatchRows, .bad_rows_setting = ""});
  const FieldIds ids(file.schema, 0);
  for (Batch batch = feed.next(); batch.rows > 0; feed.commit(), batch = feed.next()) {
    for (int64_t row = 0; row < batch.rows; ++row) {
      if (is_missing(batch.kept[row]))
        throw InputError("the catalogue {} has no id in row {}; remove that row", path, size() + 1);
      ids.append(batch.data, feed.layout(), row, ids_);
      name_ends_.push_back((names_ += batch.kept[row]).size());
    }
    if (size() > kMaxItems)
      throw InputError("the catalogue {} has over {} items, which is the limit", path, kMaxItems);
  }
  if (ids_.empty()) throw InputError("the catalogue {} has no items", path);
  sorted_.resize(ids_.size());
  std::iota(sorted_.begin(), sorted_.end(), 0);
  std::ranges::stable_sort(sorted_, {}, [&](uint32_t place) { return ids_[place]; });
  const auto twice = std::ranges::adjacent_find(sorted_, [&](uint32_t a, uint32_t b) {
    return ids_[a] == ids_[b] && (keyed_ || name(a) == name(b));
  });
  if (twice != sorted_.end()) {
    throw InputError("the catalogue {} has the item {} twice, in rows {} and {}; remove one", path,
                     quote(name(*twice)), twice[0] + 1, twice[1] + 1);
  }
  const auto shared =
      std::ranges::adjacent_find(sorted_, {}, [&](uint32_t at) { return ids_[at]; });
  if (shared == sorted_.end()) return;
  log_warning(
      "the model cannot tell items apart that share a row of its table, as {} and {} do. Remove "
      "the table's `rows`, so that it grows",
      quote(name(shared[0])), quote(name(shared[1])));
}

Catalogue::Catalogue(const SparseField& item) : keyed_(item.keyed) {
  constexpr int64_t kMostItems = 1'000'000;
  ids_.resize(item.keyed ? kMostItems : std::min(item.rows, kMostItems));
  std::iota(ids_.begin(), ids_.end(), 0);
}

std::string_view Catalogue::name(int64_t item) const {
  const size_t begin = item == 0 ? 0 : name_ends_[item - 1];
  return std::string_view(names_).substr(begin, name_ends_[item] - begin);
}

void Catalogue::find(uint64_t id, std::vector<uint32_t>& items) const {
  const auto found =
      std::ranges::equal_range(sorted_, id, {}, [&](uint32_t place) { return ids_[place]; });
  items.insert(items.end(), found.begin(), found.end());
}

void Catalogue::draw(uint64_t seed, int64_t step, int64_t count,
                     std::vector<uint32_t>& words) const {
  constexpr uint64_t kSalt = 0x6E65676174697665;
  Random random({kSalt, seed, static_cast<uint64_t>(step)});
  words.clear();
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t id = ids_[count == size() ? i : random.below(ids_.size())];
    words.push_back(static_cast<uint32_t>(id));
    if (keyed_) words.push_back(id >> 32);
  }
}

}  // namespace lockstep
