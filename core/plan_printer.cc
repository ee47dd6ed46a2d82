#include "core/plan_printer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>
#include "base/message.h"
#include "core/lists.h"
#include "core/table_work.h"
#include "core/visit.h"

namespace lockstep {
namespace {

std::string size_text(int64_t bytes) {
  if (bytes < 1 << 14) return fmt::format("{} B", bytes);
  if (bytes < 1 << 24) return fmt::format("{} KiB", bytes >> 10);
  return fmt::format("{} MiB", bytes >> 20);
}

std::string describe_body(const LoopsKernel& loops, const KernelSpec&) {
  size_t stages = 0;
  size_t bags = 0;
  int64_t tiles = 0;
  for (const LoopGroup& group : loops.groups) {
    stages += group.stages.size();
    tiles += group.tiles();
    for (const Stage& stage : group.stages) {
      for (const Load& load : stage.loads) bags = std::max(bags, load.bags.size());
    }
  }
  return fmt::format("{} {} stages, {} tiles{}", loops.groups[0].live_at ? "rows" : "loops", stages,
                     tiles, bags > 0 ? fmt::format(", lookup of {} slots", bags) : "");
}

std::string describe_body(const MatmulKernel& matmul, const KernelSpec& spec) {
  constexpr std::array kEpilogues{
      "", " +bias", " +relu", " +bias +relu", " +gate", " +gate +column sums"};
  return fmt::format("matmul {}x{}x{} {}{} {}{}", matmul.m, matmul.n, matmul.k,
                     matmul.transpose_a ? 'T' : 'N', matmul.transpose_b ? 'T' : 'N',
                     matmul.allow_tf32 ? "tf32" : name_of(spec.operands[MatmulKernel::kA].dtype),
                     kEpilogues.at(static_cast<size_t>(matmul.epilogue)));
}

std::string describe_body(const RowEntriesKernel& entries, const KernelSpec&) {
  return fmt::format("list ids of {} slots", entries.bags.size() + entries.lists.size());
}

std::string describe_body(const SortEntriesKernel& sort, const KernelSpec& spec) {
  return fmt::format("sort {} ids of {} bits", spec.operands[SortEntriesKernel::kEntries].elements,
                     sort.row_bits);
}

std::string describe_body(const UpdateRowsKernel& update, const KernelSpec&) {
  return fmt::format("{} rows of width {}", update.clears ? "scatter" : "update", update.width);
}

std::string describe_body(const IndexKernel&, const KernelSpec& spec) {
  return fmt::format("index {} elements", spec.operands[IndexKernel::kResult].elements);
}

std::string describe_body(const SegmentKernel& segments, const KernelSpec&) {
  return fmt::format("{} of tokens of width {}, by {}", name_of(segments.op.reduction),
                     segments.width, segments.op.by_position ? "position" : "row");
}

std::string describe_body(const AttentionKernel& attention, const KernelSpec& spec) {
  return fmt::format("attention{} {}x{} {}", attention.backward ? " gradient" : "",
                     attention.rule.heads, attention.head_width,
                     name_of(spec.operands[AttentionKernel::kProjections].dtype));
}

std::string describe_body(const CandidateKernel& softmax, const KernelSpec& spec) {
  return fmt::format("softmax{} {}x{}x{} {}", softmax.backward ? " gradient" : "", softmax.queries,
                     softmax.keys, softmax.width,
                     name_of(spec.operands[CandidateKernel::kKeys].dtype));
}

std::string describe_body(const RankKernel& rank, const KernelSpec&) {
  return fmt::format("top {} of {}x{}", rank.top, rank.rows, rank.columns);
}

std::string collective_text(const Collective& collective) {
  constexpr std::array kKinds{"allreduce", "allgather",     "reduce",
                              "broadcast", "reducescatter", "alltoall"};
  constexpr std::array kReductions{"", " max", " min", " product"};
  const auto& [kind, dtype, count, reduction, root, ring] = collective;
  std::string text =
      fmt::format("{}{} {}[{}]", kKinds.at(static_cast<size_t>(kind)),
                  kReductions.at(static_cast<size_t>(reduction)), name_of(dtype), count);
  if (kind == Collective::Kind::kReduce || kind == Collective::Kind::kBroadcast) {
    text += fmt::format(" root {}", root);
  }
  if (!ring.members.empty()) {
    text += fmt::format(" on ring {} of ranks {}", ring.id, fmt::join(ring.members, ","));
  } else if (ring.id != 0) {
    text += fmt::format(" on ring {}", ring.id);
  }
  return text;
}

std::string describe_body(const TableKernel& kernel, const KernelSpec&) {
  using namespace tables;
  return match(
      kernel.work->op, [](const ListKeys&) { return "list keys"; },
      [](const Route&) { return "find distinct keys"; }, [](const Pack&) { return "pack keys"; },
      [](const SkipPadding&) { return "skip padding ids"; },
      [](const Find&) { return "find rows"; }, [](const Recall&) { return "find known keys"; },
      [](const Insert&) { return "find or add rows"; },
      [](const MakeReady&) { return "make rows ready"; },
      [](const Prefetch&) { return "prefetch rows"; },
      [](const tables::Gather&) { return "gather rows"; },
      [](const ListReceived&) { return "list received rows"; },
      [](const CountKeys&) { return "count keys"; },
      [](const Status&) { return "check the table"; },
      [](const OneOf<FirstValues, Reindex, EmptyCache, Decay> auto&) {
        return "maintain the table";
      });
}

std::string range_text(const Plan& plan, const Range& range) {
  switch (range.space) {
    case Space::kArena: return fmt::format("arena[{}+{}]", range.offset, range.bytes);
    case Space::kBatch:
    case Space::kNextBatch:
      return fmt::format(
          "{}{}", range.space == Space::kBatch ? "" : "next:",
          range.offset < plan.batch_bytes()
              ? "batch"
              : fmt::format("prepared[{}+{}]", range.offset - plan.batch_bytes(), range.bytes));
    case Space::kOutput: return fmt::format("output[{}+{}]", range.offset, range.bytes);
    case Space::kState: return printable(plan.states[range.state].name);
  }
  return {};
}

std::string operand_line(const Plan& plan, const Instruction& instruction, bool writes) {
  std::vector<std::string> names;
  for (const Use& use : instruction.operands) {
    if (use.writes == writes) find_or_append(names, range_text(plan, use.range));
  }
  if (names.empty()) return {};
  return fmt::format("{:11}{} {}\n", "", writes ? "writes" : "reads ", fmt::join(names, " "));
}

std::string table_text(const TableLayout& table) {
  std::string text =
      format_message("table {}: {}{}, since {}", table.name(), table.grows ? "grows, " : "",
                     name_of(table.placement), table.reason);
  const int64_t waiting = table.waiting.at(table.planned_rows);
  if (table.planned_rows == 0 && waiting == 0) return text + '\n';
  text += fmt::format("; {} rows{} take {} on each device", table.planned_rows,
                      waiting > 0 ? fmt::format(" and {} waiting keys", waiting) : "",
                      size_text(table.bytes.device));
  if (table.bytes.host > 0) text += fmt::format(" and {} on the host", size_text(table.bytes.host));
  return text + '\n';
}

std::string memory_text(const Plan& plan) {
  const MemoryUse use = memory_use(plan);
  return fmt::format(
      "memory: parameters {}, optimizer and other state {}{}, arena {}, batch {}{}\n",
      size_text(use.parameters), size_text(use.other_state),
      use.managed_tables > 0 ? ", managed tables " + size_text(use.managed_tables) : "",
      size_text(plan.arena_bytes), size_text(plan.batch_space_bytes()),
      use.offloaded > 0 ? "; offloaded to the host " + size_text(use.offloaded) : "");
}

std::string dot_escaped(const std::string& text) {
  std::string escaped;
  for (char c : text) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return escaped;
}

}  // namespace

MemoryUse memory_use(const Plan& plan) {
  MemoryUse use;
  for (const TableLayout& table : plan.tables) {
    if (!table.is_managed()) continue;
    use.managed_tables += table.bytes.device;
    use.offloaded += table.bytes.host;
  }
  for (const StateSpec& state : plan.states) {
    if (state.role == StateRole::kTable) continue;
    int64_t& on_device = state.role == StateRole::kParameter ? use.parameters : use.other_state;
    (state.offloaded ? use.offloaded : on_device) += state.type.bytes();
  }
  return use;
}

std::string describe(const Work& work) {
  if (const auto* collective = std::get_if<Collective>(&work)) return collective_text(*collective);
  if (const auto* copy = std::get_if<Copy>(&work)) {
    constexpr std::array kDirections{"", " to the device", " to the host"};
    return fmt::format("copy {}{}", size_text(copy->bytes),
                       kDirections.at(static_cast<size_t>(copy->direction)));
  }
  const auto& spec = std::get<KernelSpec>(work);
  return std::visit([&](const auto& body) { return describe_body(body, spec); }, spec.body);
}

std::string stream_name(const Plan& plan, int stream) {
  if (const int64_t named = stream - plan.streams + std::ssize(plan.named_streams); named >= 0) {
    return plan.named_streams[named];
  }
  if (stream == Plan::kMainStream) return "main";
  if (stream == Plan::kCommunicationStream) return "comm";
  return fmt::format("side{}", stream - Plan::kCommunicationStream);
}

std::string to_text(const Plan& plan) {
  std::string text = fmt::format("step: {} instructions, up to {} rows\n", plan.instructions.size(),
                                 plan.batch_layout.row_capacity);
  for (size_t index = 0; index < plan.instructions.size(); ++index) {
    const Instruction& instruction = plan.instructions[index];
    text += fmt::format("{:3} {:6} {}", index, stream_name(plan, instruction.stream),
                        describe(instruction.work));
    if (instruction.works_ahead()) text += " for the next step";
    if (!instruction.waits.empty()) {
      text += fmt::format("; after {}", fmt::join(instruction.waits, ", "));
    }
    text += format_message("  # {}\n", instruction.source);
    text += operand_line(plan, instruction, false) + operand_line(plan, instruction, true);
  }
  for (const TableLayout& table : plan.tables) text += table_text(table);
  return text + memory_text(plan);
}

std::string to_dot(const Plan& plan) {
  std::string text = "digraph step {\n  node [shape=box];\n";
  std::vector<int> latest(plan.streams, -1);
  for (int index = 0; index < std::ssize(plan.instructions); ++index) {
    const Instruction& instruction = plan.instructions[index];
    text += fmt::format("  n{} [label=\"{}: {}\\n{}\"];\n", index,
                        stream_name(plan, instruction.stream), describe(instruction.work),
                        dot_escaped(printable(instruction.source)));
    if (const int before = std::exchange(latest[instruction.stream], index); before >= 0) {
      text += fmt::format("  n{} -> n{};\n", before, index);
    }
    for (int wait : instruction.waits) {
      text += fmt::format("  n{} -> n{} [style=dashed];\n", wait, index);
    }
  }
  return text + "}\n";
}

}  // namespace lockstep
