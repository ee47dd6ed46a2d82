#include "devices/cuda/kernels/source_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"

namespace lockstep::cuda {
namespace {

void require_launchable(const KernelSpec& spec, int64_t blocks) {
  const auto limit = [](int64_t count, int64_t most, const char* what, const char* cure) {
    if (count <= most) return;
    throw InputError("a GPU kernel would have {} {}, and the limit is {}; {}, or use --device cpu",
                     count, what, most, cure);
  };
  // Parameters have 32,764 bytes.
  limit(std::ssize(spec.operands), 4095, "operands", "join fewer tensors at once");
  limit(blocks, INT32_MAX, "blocks", "make the model or the batch smaller");
  // Its words are counted in 32 bits.
  limit(spec.batch.operand < 0 ? 0 : spec.operands[spec.batch.operand].elements, int64_t{1} << 34,
        "bytes of batch", "lower data.batch_size");
}

}  // namespace

std::string literal(double value, const std::string& type) {
  if (type == "i64" && !std::isfinite(value))
    return value < 0 ? "i64(1ULL << 63)" : "i64(~0ULL >> 1)";
  if (std::isfinite(value)) return fmt::format("{}({:.17e})", type, value);
  return fmt::format("{}(__longlong_as_double({}ULL))", type, std::bit_cast<uint64_t>(value));
}

int64_t grid_blocks(int64_t threads) {
  constexpr int64_t kMaxBlocks = 4096;
  return std::min(ceil_div(threads, kBlockThreads), kMaxBlocks);
}

void SourceWriter::open_grid_loop(const std::string& begin, const std::string& end) {
  open("for (u64 t = {0} + blockIdx.x * {1} + threadIdx.x; t < {2}; t += gridDim.x * {1})", begin,
       kBlockThreads, end);
}

std::string SourceWriter::ids(int operand) {
  return operand < 0 ? "ids" : fmt::format("o{}", operand);
}

std::string SourceWriter::ragged_ids(int operand) const {
  if (operand < 0) return "ragged_ids";
  return fmt::format("(o{} + {})", operand,
                     spec_.batch.layout.row_capacity * spec_.batch.id_columns);
}

void SourceWriter::append(const std::string& text) {
  body_.append(2 * depth_, ' ').append(text).append("\n");
}

void SourceWriter::close() {
  --depth_;
  append("}");
}

std::string SourceWriter::words_at(int64_t offset) const {
  return fmt::format("((const u32*)(o{} + {}))", spec_.batch.operand, offset);
}

std::string SourceWriter::count_at(int64_t offset) const {
  return fmt::format("(u32)*(const i64*)(o{} + {})", spec_.batch.operand, offset);
}

void SourceWriter::open_entry_point(EntryPoint entry, int resident) {
  require_launchable(spec_, entry.blocks);
  entry.blocks = std::max<int64_t>(entry.blocks, 1);
  entry_points_.push_back(entry);
  std::string parameters;
  for (size_t i = 0; i < spec_.operands.size(); ++i) {
    const Operand& operand = spec_.operands[i];
    // Threads pass values through an operand that is read and written, and __restrict__ would let
    // the compiler move those loads across a barrier.
    parameters += fmt::format("{}{}{}*{} o{}", i == 0 ? "" : ", ", operand.writes ? "" : "const ",
                              name_of(operand.dtype),
                              operand.reads && operand.writes ? "" : " __restrict__", i);
  }
  open("extern \"C\" __global__ void __launch_bounds__({}, {}) {}({})", entry.threads, resident,
       entry.name, parameters);
  line("__builtin_assume(threadIdx.x < {});", entry.threads);
  // Lets a matmul that follows run its setup while this kernel runs.
  line("start_next_launch();");
  const BatchAccess& batch = spec_.batch;
  if (batch.operand < 0) return;
  line("const u32 live = *(const i64*)o{};", batch.operand);
  line("const u32* ids = (const u32*)(o{} + {});", batch.operand, batch.layout.ids);
  line("const u32* offsets = (const u32*)(o{} + {});", batch.operand, batch.layout.offsets);
  line("const u32* ragged_ids = (const u32*)(o{} + {});", batch.operand, batch.layout.ragged_ids);
}

std::vector<std::string> SourceWriter::evaluate(const Expr& expr,
                                                const std::vector<std::string>& arguments,
                                                const std::string& type) {
  std::vector<std::string> names;
  for (const auto& [kind, op, from, constant] : expr.terms) {
    if (kind == Expr::Term::Kind::kArgument) {
      names.push_back(arguments.at(from[0]));
    } else if (kind == Expr::Term::Kind::kConstant) {
      names.push_back(literal(constant, type));
    } else {
      std::vector<std::string> operands(operand_count(op));
      for (size_t i = 0; i < operands.size(); ++i) operands[i] = names[from[i]];
      names.push_back(fmt::format("t{}", names.size()));
      line("const {} {} = m::{}({});", type, names.back(), name_of(op), fmt::join(operands, ", "));
    }
  }
  return map_each(expr.results, [&](int result) { return names[result]; });
}

std::string SourceWriter::element_of(const std::vector<int64_t>& values, const std::string& index) {
  const int64_t step = values.size() > 1 ? values[1] - values[0] : 0;
  bool evenly_spaced = true;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    evenly_spaced = evenly_spaced && values[i] == values[0] + i * step;
  }
  // Arithmetic modulo 2^32 is exact here, and turns -1 into an id that no row has.
  if (evenly_spaced) {
    return fmt::format("({}U + {}U * {})", static_cast<uint32_t>(values[0]),
                       static_cast<uint32_t>(step), index);
  }
  return fmt::format("table{}[{}]", find_or_append(tables_, values), index);
}

KernelSource SourceWriter::finish() const {
  std::string text;
  for (size_t i = 0; i < tables_.size(); ++i) {
    const std::vector<uint32_t> values(tables_[i].begin(), tables_[i].end());
    text += fmt::format("__device__ const u32 table{}[] = {{{}}};\n", i, fmt::join(values, ", "));
  }
  return {text + body_, entry_points_};
}

}  // namespace lockstep::cuda
