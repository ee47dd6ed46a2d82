#include "data/synthetic/workloads.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/suggest.h"
#include "job/job_file.h"
#include "job/schema.h"
#include "proto/job.pb.h"

namespace lockstep {
namespace {

// Distinct values in each categorical column of Criteo's Kaggle data.
constexpr std::array<int64_t, kCriteoSparseColumns> kKaggleRows = {
    1460, 583,   10131227, 2202608, 305,  24,   12517, 633,     3,  93145, 5683,   8351593, 3194,
    27,   14992, 5461306,  10,      5652, 2173, 4,     7046547, 18, 15,    286181, 105,     142572};

// MLPerf's DLRM-DCNv2, with its tables of 40 million rows cut to 4 million to fit one GPU.
constexpr std::array<int64_t, kCriteoSparseColumns> kMlperfRows = {
    4000000, 39060,   17295,   7424,    20265,  3,     7122, 1543, 63,
    4000000, 3067956, 405282,  10,      2209,   11938, 155,  4,    976,
    14,      4000000, 4000000, 4000000, 590152, 12973, 108,  36};
constexpr std::array<int, kCriteoSparseColumns> kMlperfIds = {
    3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};

void use_criteo(Data& data, int64_t most_rows) {
  data.mutable_criteo();
  data.add_dense()->set_transform(Data::Dense::LOG1P);
  const std::vector<std::string> columns = criteo_columns();
  for (size_t i = 0; i < kKaggleRows.size(); ++i) {
    Data::Sparse& sparse = *data.add_sparse();
    sparse.add_name(columns[1 + kCriteoDenseColumns + i]);
    sparse.set_rows(std::min(kKaggleRows[i], most_rows));
  }
}

void use_slots(Data& data, int slots, int64_t rows) {
  data.add_label()->set_name("label");
  Data::MultiSlot::Slot& line = *data.mutable_multislot()->add_slot();
  line.add_name("label");
  Data::Sparse& sparse = *data.add_sparse();
  sparse.set_rows(rows);
  for (int i = 1; i <= slots; ++i) {
    line.add_name(fmt::format("s{}", i));
    sparse.add_name(fmt::format("s{}", i));
  }
}

// CSV, with lists joined by |.
void use_columns(Data& data, const char* text) {
  data.mutable_csv();
  expect(google::protobuf::TextFormat::MergeFromString(text, &data), "a workload's data parses");
}

// Criteo's columns in a CSV file, which can have several labels, and lists.
void use_criteo_columns(Data& data, int labels, std::span<const int64_t> rows, int64_t most_rows,
                        std::span<const int> ids = {}) {
  data.mutable_csv();
  for (int i = 0; i < labels; ++i) data.add_label()->set_name(fmt::format("label{}", i));
  const std::vector<std::string> columns = criteo_columns();
  Data::Dense& dense = *data.add_dense();
  for (size_t i = 0; i < kCriteoDenseColumns; ++i) dense.add_name(columns[1 + i]);
  for (size_t i = 0; i < rows.size(); ++i) {
    Data::Sparse& sparse = *data.add_sparse();
    sparse.add_name(columns[1 + kCriteoDenseColumns + i]);
    sparse.set_rows(std::min(rows[i], most_rows));
    if (!ids.empty() && ids[i] > 1) sparse.set_multi_valued(true);
  }
}

struct Workload {
  const char* name;
  const char* model_and_optimizer;
  Strategy::Precision precision;
  void (*describe_data)(Data&);
  std::span<const int> bag_sizes;
};

constexpr std::array<Workload, 9> kWorkloads = {{
    {"deepfm",
     "model { deepfm { embedding_dim: 9 hidden: [400, 400, 400] } }"
     "optimizer { adam { learning_rate: 0.001 } }",
     Strategy::TF32, [](Data& data) { use_criteo(data, 80'000); }},
    {"dlrm",
     "model { dlrm { embedding_dim: 128 bottom: [512, 256] top: [1024, 1024, 512, 256] } }"
     "optimizer { sgd { learning_rate: 0.1 } }",
     Strategy::BF16, [](Data& data) { use_criteo(data, INT64_MAX); }},
    {"slotdnn",
     "model { dnn { embedding_dim: 16 hidden: [512, 256, 128] } }"
     "optimizer { adagrad { learning_rate: 0.01 } }",
     Strategy::BF16, [](Data& data) { use_slots(data, 100, 100'000); }},
    {"dcnv2",
     "model { layer { dense {} } layer { name: 'bottom' mlp { hidden: [512, 256, 128] } }"
     "  layer { name: 'embedding' embedding { dim: 128 } }"
     "  layer { input: ['bottom', 'embedding'] cross { layers: 3 rank: 512 } }"
     "  layer { mlp { hidden: [1024, 1024, 512, 256] } } layer { linear { width: 1 } } }"
     "optimizer { adagrad { learning_rate: 0.004 } }",
     Strategy::BF16,
     [](Data& data) { use_criteo_columns(data, 1, kMlperfRows, INT64_MAX, kMlperfIds); },
     kMlperfIds},
    {"mmoe",
     "model { mmoe { embedding_dim: 16 experts: 8 expert: [256, 128] tower: 64 } }"
     "optimizer { adam { learning_rate: 0.001 } }",
     Strategy::BF16, [](Data& data) { use_criteo_columns(data, 3, kKaggleRows, 80'000); }},
    {"din",
     "model { din { history: ['items', 'categories'] candidate: ['item', 'category'] } }"
     "optimizer { adam { learning_rate: 0.001 } }",
     Strategy::BF16,
     [](Data& data) {
       use_columns(data,
                   "label { name: 'label' }"
                   "sparse { name: 'item' rows: 1000000 } sparse { name: 'category' rows: 10000 }"
                   "sequence { name: 'items' table: 'item' max_length: 100 }"
                   "sequence { name: 'categories' table: 'category' max_length: 100 }");
     }},
    {"sasrec",
     "model { sasrec { sequence: 'items' embedding_dim: 128 blocks: 4 heads: 2 }"
     "  softmax { temperature: 1 normalize: false negatives: 512 logq: false } }"
     "optimizer { adam { learning_rate: 0.001 } }",
     Strategy::BF16,
     [](Data& data) {
       use_columns(data, "sequence { name: 'items' rows: 1000000 max_length: 200 }");
     }},
    {"hstu",
     "model { hstu { sequence: 'items' embedding_dim: 256 blocks: 4 heads: 4 position_bias: false }"
     "  softmax { temperature: 1 normalize: false negatives: 512 logq: false } }"
     "optimizer { adam { learning_rate: 0.001 } }",
     Strategy::BF16,
     [](Data& data) {
       use_columns(data, "sequence { name: 'items' rows: 1000000 max_length: 512 }");
     }},
    {"twotower",
     "model { two_tower { embedding_dim: 64 hidden: [1024, 512] width: 128"
     "  user: ['C1', 'C2', 'C3', 'C4', 'C5', 'C6', 'C7', 'C8', 'C9', 'C10', 'C11', 'C12', 'C13']"
     "  item: ['C16', 'C14', 'C15', 'C17', 'C18', 'C19', 'C20', 'C21', 'C22', 'C23', 'C24', 'C25', "
     "'C26'] }"
     "  softmax { temperature: 0.05 logq: false } }"
     "optimizer { adagrad { learning_rate: 0.01 } }",
     Strategy::BF16,
     [](Data& data) {
       use_criteo(data, 80'000);
       data.clear_dense();
     }},
}};

}  // namespace

std::vector<std::string> workload_names() {
  std::vector<std::string> names;
  names.reserve(kWorkloads.size());
  for (const Workload& workload : kWorkloads) names.emplace_back(workload.name);
  return names;
}

std::span<const int> workload_bag_sizes(const std::string& name) {
  const auto* workload = std::ranges::find(kWorkloads, name, &Workload::name);
  return workload == kWorkloads.end() ? std::span<const int>() : workload->bag_sizes;
}

Job workload_job(const std::string& name, int64_t batch_size, DeviceKind device) {
  const auto* workload = std::ranges::find(kWorkloads, name, &Workload::name);
  if (workload == kWorkloads.end()) {
    throw InputError("there is no workload {}. {}", quote(name), suggest(name, workload_names()));
  }
  Job job;
  expect(google::protobuf::TextFormat::ParseFromString(workload->model_and_optimizer, &job),
         "a workload's text parses");
  job.set_name(name);
  job.set_seed(1);
  workload->describe_data(*job.mutable_data());
  job.mutable_data()->set_batch_size(
      static_cast<int32_t>(std::clamp<int64_t>(batch_size, INT32_MIN, INT32_MAX)));
  if (device == DeviceKind::kCuda) job.mutable_strategy()->set_precision(workload->precision);
  return resolve_job(std::move(job), ".", {.needs_data = false});
}

}  // namespace lockstep
