// NVRTC needs no GPU, so the generated kernels are compiled wherever the CUDA toolkit is.

#include <set>

#include "core/plan_printer.h"
#include "data/synthetic/workloads.h"
#include "devices/cuda/kernels/nvrtc_compiler.h"
#include "devices/cuda/kernels/product_source.h"
#include "devices/cuda/kernels/source.h"
#include "frontends/layers/presets.h"
#include "proto/job.pb.h"
#include "tests/compiler/preset_plans.h"
#include "tests/runtime/random_program.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

void compile_kernels(const Plan& plan, int architecture = 90) {
  int compiled = 0;
  for (const Instruction& instruction : plan.instructions) {
    const auto* spec = std::get_if<KernelSpec>(&instruction.work);
    if (!spec) continue;
    std::visit(
        [&](const auto& body) {
          if constexpr (requires { cuda::write_source(body, *spec); }) {
            CHECK(cuda::compile_cubin(cuda::write_source(body, *spec).text, architecture)
                      .starts_with("\177ELF"));
            ++compiled;
          } else if constexpr (requires { cuda::write_source(body, *spec, architecture); }) {
            const std::string text = cuda::write_source(body, *spec, architecture).text;
            CHECK(cuda::compile_cubin(text, architecture).starts_with("\177ELF"));
          } else if constexpr (std::is_same_v<std::decay_t<decltype(body)>, MatmulKernel>) {
            const auto tiling = cuda::choose_tiling(*spec);
            if (tiling && architecture == cuda::kProductArchitecture)
              CHECK(cuda::compile_cubin(cuda::write_product(*spec, *tiling).text, 90)
                        .starts_with("\177ELF"));
            if (has_gate(body.epilogue))
              CHECK(cuda::compile_cubin(cuda::write_gate(body, *spec).text, architecture)
                        .starts_with("\177ELF"));
          }
        },
        spec->body);
  }
  CHECK(compiled > 0);
}

TEST_CASE("NVRTC compiles the presets' kernels") {
  CompileOptions options{.device = DeviceKind::kCuda,
                         .ranks = 2,
                         .row_capacity = 1001,
                         .ragged_id_capacity = 9000,
                         .precision = Precision::kTf32};
  const Plan deepfm = preset_plan(kDeepFm, options);
  compile_kernels(deepfm);
  compile_kernels(compile_startup(deepfm.states, options));
  options.ranks = 1;
  options.precision = Precision::kBf16;
  compile_kernels(
      preset_plan("model { dnn { hidden: 32 } } optimizer { adagrad {} }", options, true));
  compile_kernels(
      preset_plan("model { dlrm { bottom: 8 top: 32 } } optimizer { sgd {} }", options));
  compile_kernels(preset_plan("model { linear {} }", options, true, Mode::kEvaluate));
}

TEST_CASE("NVRTC compiles the kernels that read and sum a sharded table's 16-bit rows") {
  for (const bool ragged : {false, true}) {
    const CompileOptions options{.device = DeviceKind::kCuda,
                                 .ranks = 2,
                                 .row_capacity = 1001,
                                 .ragged_id_capacity = 9000,
                                 .precision = ragged ? Precision::kBf16 : Precision::kFp16,
                                 .tables = {.placement = TablePlacement::kSharded}};
    compile_kernels(preset_plan(
        ragged ? "model { dnn { embedding_dim: 16 hidden: 8 } } optimizer { sgd {} }" : kDeepFm,
        options, ragged));
  }
}

TEST_CASE("NVRTC compiles the kernels of sequences and ranking") {
  const auto compile_own = [](const char* workload, Precision precision, int architecture) {
    Plan plan = compile_step(*import_preset(workload_job(workload, 64)), Mode::kTrain,
                             {.device = DeviceKind::kCuda,
                              .row_capacity = 64,
                              .ragged_id_capacity = 9000,
                              .lists = {.drawn = 100, .lanes = 2},
                              .precision = precision});
    std::erase_if(plan.instructions, [](const Instruction& instruction) {
      const auto* spec = std::get_if<KernelSpec>(&instruction.work);
      return spec == nullptr || std::holds_alternative<LoopsKernel>(spec->body) ||
             std::holds_alternative<MatmulKernel>(spec->body);
    });
    // Its blocks all have the same kernels.
    std::set<std::string> seen;
    std::erase_if(plan.instructions, [&](const Instruction& each) {
      return !seen.insert(describe(each.work)).second;
    });
    compile_kernels(plan, architecture);
  };
  compile_own("sasrec", Precision::kBf16, 90);
  compile_own("twotower", Precision::kBf16, 90);
  compile_own("hstu", Precision::kBf16, 89);
  compile_own("hstu", Precision::kTf32, 80);
  compile_own("twotower", Precision::kFp32, 100);
  const Operand words{DType::kU32, 1, true, true};
  const RankKernel rank{4, 64, 8, 3};
  const KernelSpec spec{rank,
                        {words, {DType::kF32, 1, true, false}, words, words, words, words, words}};
  CHECK(cuda::compile_cubin(cuda::write_source(rank, spec).text, 90).starts_with("\177ELF"));
}

TEST_CASE("the benchmarks' steps and tables, at their full size, are within a GPU's limits") {
  const CompileOptions options{.device = DeviceKind::kCuda,
                               .row_capacity = 8192,
                               .ragged_id_capacity = 4 << 20,
                               .precision = Precision::kBf16};
  for (const std::string& name : workload_names()) {
    INFO(name);
    const Job job = workload_job(name, options.row_capacity, options.device);
    const Plan step = compile_step(*import_preset(job), Mode::kTrain, options);
    for (const Plan& plan : {step, compile_startup(step.states, options)}) {
      for (const Instruction& instruction : plan.instructions) {
        const auto* spec = std::get_if<KernelSpec>(&instruction.work);
        if (const auto* loops = spec ? std::get_if<LoopsKernel>(&spec->body) : nullptr)
          CHECK_NOTHROW(cuda::write_source(*loops, *spec));
      }
    }
  }
}

TEST_CASE("NVRTC compiles random programs' kernels, for the oldest GPUs and for later ones") {
  const std::vector precisions{Precision::kTf32, Precision::kBf16, Precision::kFp16};
  const std::vector architectures{80, 89, 100, 120};
  for (uint32_t seed : seeds(4)) {
    INFO("seed " << seed);
    compile_kernels(compile_step(RandomProgram(seed), Mode::kTrain,
                                 {.device = DeviceKind::kCuda,
                                  .row_capacity = 261,
                                  .ragged_id_capacity = 1000,
                                  .precision = precisions[seed % precisions.size()]}),
                    architectures[seed % architectures.size()]);
  }
}

}  // namespace
}  // namespace lockstep::test
