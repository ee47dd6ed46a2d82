#include "frontends/paddle/program_file.h"

#include <google/protobuf/arena.h>

#include <algorithm>
#include <array>
#include <set>
#include <string_view>

#include "base/error.h"
#include "base/utf8.h"
#include "frontends/paddle/ops/limits.h"
#include "job/messages/message_file.h"
#include "proto/paddle_program.pb.h"

namespace lockstep {
namespace {

namespace proto = paddle::framework::proto;

constexpr std::string_view kAbsentArgument = "@EMPTY@";
// Bits of the op_role attribute.
constexpr int64_t kBackwardBit = 1;
constexpr int64_t kOptimizeBit = 2;
constexpr int64_t kScheduleBit = 16;

constexpr std::array<CountLimit, 3> kCountLimits{
    {{"blocks", ops::kMaxBlocks}, {"ops", ops::kMaxOps}, {"vars", ops::kMaxVariables}}};

// Names go into messages, plans and saved files as they are.
void check_name(const std::string& path, const std::string& name) {
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7F; };
  if (std::ssize(name) > ops::kMaxNameBytes || std::ranges::any_of(name, is_control) ||
      valid_utf8(name) != name) {
    throw InputError("{}: the name {} must be printable UTF-8, of up to {} bytes; rename it", path,
                     quote(name), ops::kMaxNameBytes);
  }
}

void check_names(const std::string& path, const proto::BlockDesc& block) {
  for (const proto::VarDesc& variable : block.vars()) check_name(path, variable.name());
  for (const proto::OpDesc& op : block.ops()) {
    check_name(path, op.type());
    int64_t count = 0;
    for (const auto* side : {&op.inputs(), &op.outputs()}) {
      for (const proto::OpDesc::Var& parameter : *side) {
        count += parameter.arguments_size();
        check_name(path, parameter.parameter());
        for (const std::string& name : parameter.arguments()) check_name(path, name);
      }
    }
    if (count > ops::kMaxArguments) {
      throw InputError("{}: a {} op has over {} inputs and outputs, which is the limit", path,
                       op.type(), ops::kMaxArguments);
    }
  }
}

void refuse_other_formats(const std::string& path, std::string_view bytes) {
  constexpr std::string_view kCure =
      "write program.desc.serialize_to_string(), as scripts/paddle_export.py does";
  bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
  if (bytes.starts_with("{ // block")) {
    throw InputError("{}: is a printed listing, str(program), not a ProgramDesc; {}", path, kCure);
  }
  if (bytes.starts_with('{') && bytes.find("\"base_code\"") != std::string_view::npos) {
    throw InputError(
        "{}: is a PIR program from Paddle 3, not a ProgramDesc; set FLAGS_enable_pir_api=0 before "
        "importing paddle, then {}",
        path, kCure);
  }
}

ops::Variable convert(const proto::VarDesc& desc) {
  const proto::VarType& type = desc.type();
  const auto& lod = type.has_dense_tensor() ? type.dense_tensor() : type.lod_tensor();
  const bool selected_rows = type.type() == proto::VarType::SELECTED_ROWS;
  const auto& tensor = selected_rows ? type.selected_rows() : lod.tensor();
  return {.name = desc.name(),
          .is_tensor = selected_rows || type.type() == proto::VarType::LOD_TENSOR,
          .selected_rows = selected_rows,
          .type = ops::element_type_from(tensor.data_type()),
          .dims = {tensor.dims().begin(), tensor.dims().end()},
          .lod_level = std::max(lod.lod_level(), lod.legacy_lod_level()),
          .persistable = desc.persistable(),
          .is_parameter = desc.is_parameter(),
          .stop_gradient = desc.stop_gradient(),
          .is_half = ops::is_half_type(tensor.data_type())};
}

double number_of(const proto::Scalar& scalar) {
  if (scalar.has_r()) return scalar.r();
  if (scalar.has_i()) return static_cast<double>(scalar.i());
  return scalar.b() ? 1 : 0;
}

ops::Attribute convert(const proto::OpDesc::Attr& desc) {
  ops::Attribute attribute;
  const auto add = [&](auto number) { attribute.numbers.push_back(static_cast<double>(number)); };
  if (desc.has_i()) add(desc.i());
  if (desc.has_f()) add(desc.f());
  if (desc.has_b()) add(desc.b());
  if (desc.has_l()) add(desc.l());
  if (desc.has_float64()) add(desc.float64());
  if (desc.has_scalar()) add(number_of(desc.scalar()));
  std::ranges::for_each(desc.ints(), add);
  std::ranges::for_each(desc.floats(), add);
  std::ranges::for_each(desc.bools(), add);
  std::ranges::for_each(desc.longs(), add);
  std::ranges::for_each(desc.float64s(), add);
  for (const proto::Scalar& scalar : desc.scalars()) add(number_of(scalar));

  attribute.names_variables = desc.has_var_name() || !desc.vars_name().empty();
  const auto& texts = attribute.names_variables ? desc.vars_name() : desc.strings();
  attribute.texts.assign(texts.begin(), texts.end());
  if (desc.has_s()) attribute.texts.push_back(desc.s());
  if (desc.has_var_name()) attribute.texts.push_back(desc.var_name());
  return attribute;
}

ops::Arguments convert(const google::protobuf::RepeatedPtrField<proto::OpDesc::Var>& descs) {
  ops::Arguments arguments;
  for (const proto::OpDesc::Var& desc : descs) {
    for (const std::string& name : desc.arguments()) {
      if (name != kAbsentArgument) arguments[desc.parameter()].push_back(name);
    }
  }
  return arguments;
}

ops::SourceOp convert(const proto::OpDesc& desc, int index) {
  ops::SourceOp op{.type = desc.type(),
                   .index = index,
                   .inputs = convert(desc.inputs()),
                   .outputs = convert(desc.outputs())};
  for (const proto::OpDesc::Attr& attribute : desc.attrs()) {
    if (attribute.name() == "op_role") {
      if ((attribute.i() & kBackwardBit) != 0) op.role = ops::OpRole::kBackward;
      if ((attribute.i() & (kOptimizeBit | kScheduleBit)) != 0) op.role = ops::OpRole::kUpdate;
    } else if (attribute.name() != "op_callstack") {
      op.attributes[attribute.name()] = convert(attribute);
    }
  }
  return op;
}

// Gives each loop the ops of its block. No block is read twice, so none can hold itself.
class BodyReader {
 public:
  BodyReader(const proto::ProgramDesc& desc, ops::SourceProgram& program)
      : desc_(desc), program_(program), next_index_(desc.blocks(0).ops_size()) {}

  std::vector<ops::SourceOp> ops_of(int block, int depth = 0) {
    if (block < 0 || block >= desc_.blocks_size() || !read_.insert(block).second ||
        depth > ops::kMaxLoopDepth) {
      throw InputError("{}: each loop must have a block of its own, and loops nest up to {} deep",
                       program_.file, ops::kMaxLoopDepth);
    }
    for (const proto::VarDesc& variable : desc_.blocks(block).vars()) {
      if (program_.find(variable.name()) == nullptr) program_.declare(convert(variable));
    }
    std::vector<ops::SourceOp> all;
    for (const proto::OpDesc& op : desc_.blocks(block).ops()) {
      all.push_back(convert(op, block == 0 ? static_cast<int>(all.size()) : next_index_++));
      for (const proto::OpDesc::Attr& attribute : op.attrs()) {
        if (op.type() == "while" && attribute.name() == "sub_block")
          all.back().body = ops_of(attribute.block_idx(), depth + 1);
      }
    }
    return all;
  }

 private:
  const proto::ProgramDesc& desc_;
  ops::SourceProgram& program_;
  std::set<int> read_;
  int next_index_;
};

}  // namespace

ops::SourceProgram read_program(const std::string& path) {
  const std::string bytes = read_message_bytes(path);
  refuse_other_formats(path, bytes);
  // A large program has millions of small parts, which an arena frees at once.
  google::protobuf::Arena arena;
  auto& desc = *google::protobuf::Arena::CreateMessage<proto::ProgramDesc>(&arena);
  parse_message(path, bytes, desc, kCountLimits);
  if (desc.blocks().empty()) {
    throw InputError("{}: has no blocks, so it is not a ProgramDesc; export it again", path);
  }

  for (const proto::BlockDesc& block : desc.blocks()) check_names(path, block);

  ops::SourceProgram program{.file = path};
  program.ops = BodyReader(desc, program).ops_of(0);
  for (int block = 1; block < desc.blocks_size(); ++block) {
    for (const proto::OpDesc& op : desc.blocks(block).ops()) {
      program.nested_op_types.push_back(op.type());
    }
  }
  return program;
}

}  // namespace lockstep
