#include "frontends/import.h"

#include <algorithm>

#include "base/error.h"
#include "core/graph.h"
#include "proto/job.pb.h"
#include "tests/frontends/program_text.h"
#include "tests/support/files.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

Graph built(const Program& program, Mode mode) {
  Graph graph(program.schema(), 16);
  program.build(graph, mode);
  verify(graph);
  return graph;
}

TEST_CASE("N1: a Paddle table's ids are strict, unless the job hashes them") {
  const TempDir dir;
  Job job = lookup_job(dir, op("relu", {"X", "rows"}, "y"));
  BatchSchema schema = import_program(job)->schema();
  REQUIRE(schema.sparse.size() == 1);
  CHECK(schema.dense.empty());
  CHECK(schema.sparse[0].rows == 10);
  CHECK(schema.sparse[0].width == 3);
  CHECK(schema.sparse[0].strict);

  Paddle::HashedTable& table = *job.mutable_paddle()->add_hashed_table();
  table.set_name("table");
  table.set_rows(1000);
  schema = import_program(job)->schema();
  CHECK(schema.sparse[0].rows == 1000);
  CHECK(!schema.sparse[0].strict);
  table.set_name("tabel");
  CHECK_THROWS_WITH(import_program(job), ContainsSubstring("Did you mean \"table\""));
}

TEST_CASE("a fault in an op names the file, the op and the cause") {
  const TempDir dir;
  const auto import = [&](const std::string& ops) { import_program(lookup_job(dir, ops)); };
  CHECK_THROWS_WITH(import(op("relu", {"X", "absent"}, "y")),
                    ContainsSubstring("main.pbtxt: op 1, relu, which writes \"y\": absent has no"));
  CHECK_THROWS_WITH(import(op("relu", {}, "y")), ContainsSubstring("the input X is missing"));
  CHECK_THROWS_WITH(
      import(op("reshape2", {"X", "rows"}, "y", "attrs { name: 'shape' ints: [-1, 5] }")),
      ContainsSubstring("cannot reshape"));
  CHECK_THROWS_WITH(import(op("lookup_table_v2", {"W", "table", "Ids", "rows"}, "y",
                              "attrs { name: 'is_sparse' b: true }")),
                    ContainsSubstring("its Ids slots of the input"));
}

TEST_CASE("a concatenation whose first input lacks the axis is refused") {
  const TempDir dir;
  const std::string ops =
      variable("flat", "FP32", "4", "persistable: true") +
      op("concat", {}, "y",
         "inputs { parameter: 'X' arguments: ['flat', 'rows'] } attrs { name: 'axis' i: 1 }");
  CHECK_THROWS_WITH(import_program(lookup_job(dir, ops)), ContainsSubstring("op 1, concat"));
}

TEST_CASE("a table whose rows are updated takes no other update") {
  const TempDir dir;
  const std::string backward = "attrs { name: 'op_role' i: 1 } attrs { name: 'value' f: 1 }";
  const auto sgd = [](const std::string& table) {
    return op("sgd", {"Param", table, "Grad", "table@GRAD", "LearningRate", "loss"}, "unused",
              "outputs { parameter: 'ParamOut' arguments: '" + table + "' }");
  };
  const auto import = [&](const std::string& updates) {
    import_program(
        lookup_job(dir, variable("other", "FP32", "10, 4", "persistable: true") +
                            "vars { name: 'table@GRAD' type { type: SELECTED_ROWS } }" +
                            op("relu", {"X", "rows"}, "y") + op("mean", {"X", "y"}, "loss") +
                            op("fill_constant", {}, "loss@GRAD", backward) +
                            op("mean_grad", {}, "y@GRAD") + op("relu_grad", {}, "rows@GRAD") +
                            op("lookup_table_v2_grad", {}, "table@GRAD") + updates));
  };
  CHECK_NOTHROW(import(sgd("table")));
  CHECK_THROWS_WITH(import(sgd("table") + op("assign", {"X", "other"}, "table")),
                    ContainsSubstring("no other may write it"));
  CHECK_THROWS_WITH(import(sgd("other")), ContainsSubstring("the gradient of Param"));
}

TEST_CASE("a variable cannot take the name of one of Lockstep's own states") {
  const TempDir dir;
  for (const std::string name : {"lockstep/step", "optimizer/squares/table", "__metadata__"}) {
    const std::string ops = variable(name, "FP32", "4", "persistable: true") +
                            op("elementwise_add", {"X", "rows", "Y", name}, "y");
    CHECK_THROWS_WITH(import_program(lookup_job(dir, ops)), ContainsSubstring("reserved"));
  }
}

TEST_CASE("C6: a parameter with no first value is an error, not zeros") {
  const TempDir dir;
  Job job = lookup_job(dir, op("relu", {"X", "rows"}, "y"));
  CHECK_THROWS_WITH(import_program(job)->saved_values(),
                    ContainsSubstring("nothing gives \"table\" its first value"));
  job.mutable_paddle()->set_params(dir.path());
  CHECK_THROWS_WITH(import_program(job)->saved_values(),
                    ContainsSubstring("no file for the parameter \"table\""));
}

TEST_CASE("saved tensors must fit the program") {
  Job job = job_for(test_data("paddle/fit-a-line/__model__"));
  job.mutable_paddle()->set_params(test_data("paddle/fit-a-line"));
  CHECK(import_program(job)->saved_values().at("fc_0.w_0").type.dims == Dims{13, 1});
  job.mutable_paddle()->set_params(test_data("paddle/fit-a-line/fc_0.w_0"));
  CHECK_THROWS_WITH(import_program(job)->saved_values(), ContainsSubstring("holds 1 tensors"));

  const TempDir dir;
  const auto saved = [](const char* name) {
    return test::read_file(test_data("paddle/fit-a-line") / name);
  };
  job.mutable_paddle()->set_params(dir.write("sorted", saved("fc_0.b_0") + saved("fc_0.w_0")));
  CHECK(import_program(job)->saved_values().size() == 2);
  job.mutable_paddle()->set_params(dir.write("swapped", saved("fc_0.w_0") + saved("fc_0.b_0")));
  CHECK_THROWS_WITH(import_program(job)->saved_values(),
                    ContainsSubstring("holds f32[13,1] for \"fc_0.b_0\""));
}

TEST_CASE("every unsupported op is listed at once, with its count") {
  const TempDir dir;
  const std::string ops = op("conv3d", {"Input", "rows"}, "a") + op("conv3d", {"Input", "a"}, "b") +
                          op("relu", {"X", "b"}, "c") + op("pool3d", {"X", "c"}, "y");
  CHECK_THROWS_WITH(import_program(lookup_job(dir, ops)), ContainsSubstring("  2 x conv3d\n") &&
                                                              ContainsSubstring("  1 x pool3d\n") &&
                                                              !ContainsSubstring("relu"));
}

TEST_CASE("the 408-slot inference model has ragged ids, and cannot be trained without a loss") {
  const auto program =
      import_program(job_for(test_data("paddle/slot-dnn-inference/rec_inference.pdmodel")));
  CHECK(program->schema().ragged_slots() == 408);
  CHECK(program->schema().line_slots.front().name == "2");
  CHECK_NOTHROW(built(*program, Mode::kPredict));
  CHECK_THROWS_WITH(built(*program, Mode::kTrain), ContainsSubstring("paddle.loss"));
  CHECK_THROWS_WITH(built(*program, Mode::kEvaluate), ContainsSubstring("paddle.label"));
}

TEST_CASE("inputs that prediction does not need are labels") {
  const auto program = import_program(job_for(test_data("paddle/ctr-update-train/main_program")));
  std::map<std::string, bool> labels;
  for (const DenseField& field : program->schema().dense) labels[field.name] = field.is_label;
  CHECK(labels == std::map<std::string, bool>{
                      {"cvm_input", false}, {"ins_weight", true}, {"label_ctr", true}});
}

TEST_CASE("a program with changed bytes imports, or is bad input") {
  const TempDir dir;
  const std::string whole = test::read_file(test_data("paddle/ctr-update-train/main_program"));
  int refused = 0;
  for (size_t position = 0; position < whole.size(); position += 29) {
    std::string changed = whole;
    changed[position] = static_cast<char>(changed[position] ^ (1 << (position % 7)));
    try {
      import_program(job_for(dir.write("main", changed)));
    } catch (const InputError&) {
      ++refused;
    }
  }
  CHECK(refused > 100);
}

}  // namespace
}  // namespace lockstep::test
