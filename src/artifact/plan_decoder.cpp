#include <plan_generated.h>

#include "artifact/plan.hpp"
#include "artifact/validate.hpp"

namespace strop::artifact {
namespace {

using schema::Operation;
using Symbols = std::vector<Index>;

Index combine(Operation operation, const Index& a, const Index& b) {
  switch (operation) {
    case Operation::add: return a + b;
    case Operation::multiply: return a * b;
    case Operation::quotient:
    case Operation::remainder:
      if (b.bounds().max < 0) refuse_plan("an expression divides by a negative number");
      return operation == Operation::quotient ? a / b : a % b;
    case Operation::minimum: return min(a, b);
    case Operation::maximum: return max(a, b);
    case Operation::constant:
    case Operation::symbol: break;
  }
  refuse_plan("an expression has an unknown operation");
}

template <class Item>
const Item& numbered(const std::vector<Item>& items, uint64_t number, std::string_view what) {
  if (number >= items.size()) refuse_plan(format("there is no {} {}", what, number));
  return items[number];
}

// The verifier lets a list of structures lie at any multiple of 4.
template <class Item>
const flatbuffers::Vector<const Item*>& aligned_list(const flatbuffers::Vector<const Item*>* list) {
  if (list->size() > 0 && reinterpret_cast<uintptr_t>(list->Data()) % alignof(Item) != 0)
    refuse_plan("a list is out of place");
  return *list;
}

Index decode(const schema::Expression& expression, const Symbols& symbols) {
  std::vector<Index> stack;
  for (const schema::Instruction* instruction : aligned_list(expression.instructions())) {
    if (instruction->operation() == Operation::constant) {
      stack.emplace_back(instruction->operand());
    } else if (instruction->operation() == Operation::symbol) {
      stack.push_back(numbered(symbols, static_cast<uint64_t>(instruction->operand()), "symbol"));
    } else {
      if (stack.size() < 2) refuse_plan("an expression lacks an operand");
      const Index last = stack.back();
      stack.pop_back();
      stack.back() = combine(instruction->operation(), stack.back(), last);
    }
  }
  if (stack.size() != 1) refuse_plan("an expression does not give one value");
  return stack.back();
}

Index decode(const schema::Symbol& symbol) {
  if (symbol.least() > symbol.greatest()) refuse_plan("a symbol has no possible value");
  return Index::symbol(symbol.name()->str(), {symbol.least(), symbol.greatest()});
}

template <class Table>
using List = flatbuffers::Vector<flatbuffers::Offset<Table>>;

std::vector<Index> decode(const List<schema::Expression>* stored, const Symbols& symbols) {
  std::vector<Index> indices;
  if (stored == nullptr) return indices;
  for (const schema::Expression* expression : *stored) indices.push_back(decode(*expression, symbols));
  return indices;
}

Port decode(const schema::Port& stored, const Symbols& symbols) {
  return {
      stored.name()->str(),
      {static_cast<DType>(stored.dtype()), decode(stored.shape(), symbols)},
      flatbuffers::GetString(stored.format()),
      flatbuffers::GetString(stored.fed_from()),
      stored.scale() != 0 ? std::optional(Quantisation{stored.scale(), stored.zero_point()}) : std::nullopt};
}

std::vector<TensorType> decode(const List<schema::TensorType>& stored, const Symbols& symbols) {
  std::vector<TensorType> types;
  for (const schema::TensorType* type : stored) {
    if (type->dtype() >= dtype_count) refuse_plan("a launch has an unknown element type");
    types.push_back({static_cast<DType>(type->dtype()), decode(type->shape(), symbols)});
  }
  return types;
}

Amount decode(const List<schema::Term>& stored, const Symbols& symbols) {
  Amount amount;
  for (const schema::Term* term : stored) amount.add(term->scale(), decode(term->factors(), symbols));
  return amount;
}

Workload decode(const schema::Workload& stored, const Symbols& symbols) {
  return {decode(*stored.operands(), symbols),
          decode(*stored.results(), symbols),
          decode(*stored.flops(), symbols),
          stored.uses_matrix_units(),
          decode(*stored.weight_bytes(), symbols),
          decode(*stored.read_bytes(), symbols),
          decode(*stored.written_bytes(), symbols),
          stored.multiplies_integers(),
          stored.early_weight_bytes()};
}

Argument decode(const schema::Argument& stored) {
  return {static_cast<Space>(stored.space()), stored.index(), stored.offset(), stored.bytes(),
          stored.written()};
}

std::vector<Argument> decode(const List<schema::Argument>& stored) {
  std::vector<Argument> arguments;
  for (const schema::Argument* argument : stored) arguments.push_back(decode(*argument));
  return arguments;
}

Precision precision_of(const schema::GpuProgram& stored) {
  if (stored.stores_f16()) return Precision::f16;
  return stored.multiplies_tf32() ? Precision::tf32 : Precision::f32;
}

GpuProgram decode(const schema::GpuProgram& stored) {
  const schema::GpuLimits& needs = *stored.needs();
  GpuProgram gpu{
      .api = static_cast<Api>(stored.api()),
      .needs = {needs.group_size(), needs.shared_bytes(), needs.buffer_bytes(), needs.buffers(),
                needs.has_i64(), needs.has_f64(), needs.has_f16(), needs.has_matrices(), needs.loop_rounds(),
                needs.capability(), needs.exchange_width(), needs.has_dot_products()},
      .inputs = decode(*stored.inputs()),
      .outputs = decode(*stored.outputs()),
      .table = decode(*stored.symbol_table()),
      .precision = precision_of(stored)};
  for (const schema::GpuKernel* kernel : *stored.kernels()) {
    const std::span binary(kernel->binary()->data(), kernel->binary()->size());
    gpu.kernels.push_back({kernel->source()->str(), Bytes::copy_of(std::as_bytes(binary)),
                           kernel->group_size(), kernel->arguments(), flatbuffers::GetString(kernel->ptx()),
                           kernel->shared_bytes()});
  }
  for (const schema::DeviceBlock* block : *stored.blocks())
    gpu.blocks.push_back({static_cast<Residence>(block->residence()), block->bytes()});
  for (const schema::PlacedSegment* weight : *stored.weights())
    gpu.weights.push_back({weight->segment(), decode(*weight->place())});
  return gpu;
}

bool is_known(const schema::Program& program) {
  return program.isa() < isa_count &&
         (program.gpu() == nullptr || static_cast<Api>(program.gpu()->api()) <= Api::metal);
}

Launch decode(const schema::Launch& stored, const Symbols& symbols) {
  Launch launch{.name = stored.name()->str(),
                .kernel = stored.kernel(),
                .tasks = decode(*stored.tasks(), symbols),
                .arguments = decode(*stored.arguments()),
                .generator = stored.generator()->str(),
                .configuration = stored.configuration()->str(),
                .binds = decode(stored.binds(), symbols),
                .action = static_cast<Action>(stored.action())};
  for (const flatbuffers::String* node : *stored.nodes()) launch.nodes.push_back(node->str());
  if (stored.condition() != nullptr) launch.condition = decode(*stored.condition(), symbols);
  if (stored.repeats_from() >= 0) launch.repeats_from = static_cast<uint32_t>(stored.repeats_from());
  if (stored.workload() != nullptr) launch.workload = decode(*stored.workload(), symbols);
  if (stored.failures() != nullptr) {
    for (const schema::Failure* failure : *stored.failures()) {
      std::vector<std::string>& pieces = launch.failures.emplace_back().pieces;
      for (const flatbuffers::String* piece : *failure->pieces()) pieces.push_back(piece->str());
    }
  }
  return launch;
}

Program decode(const schema::Program& stored, const Symbols& symbols, const std::vector<Bytes>& blocks) {
  Program program{.target = stored.target()->str(),
                  .isa = static_cast<Isa>(stored.isa()),
                  .code = numbered(blocks, stored.code(), "block"),
                  .arena_bytes = stored.arena_bytes()};
  for (const schema::Kernel* kernel : *stored.kernels()) {
    program.kernels.push_back({kernel->entry(), kernel->instruction_bytes(), kernel->scratch_bytes()});
  }
  for (const schema::Launch* launch : *stored.launches())
    program.launches.push_back(decode(*launch, symbols));
  if (stored.gpu() != nullptr) program.gpu = decode(*stored.gpu());
  if (stored.choices() == nullptr) return program;
  for (const schema::Choice* each : *stored.choices())
    program.choices[each->workload()->str()] = each->choice()->str();
  return program;
}

const schema::Plan& verified(const Bytes& plan) {
  if (plan.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) refuse_plan("it is too large");
  constexpr flatbuffers::uoffset_t most_depth = 64;
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(plan.data()), plan.size(), most_depth,
                                 static_cast<flatbuffers::uoffset_t>(plan.size()));
  if (!schema::VerifyPlanBuffer(verifier)) refuse_plan("it is not a well-formed FlatBuffer");
  return *schema::GetPlan(plan.data());
}

}  // namespace

Artifact decode_plan(const Bytes& plan, const BlockReader& read_blocks) {
  const schema::Plan& stored = verified(plan);
  std::vector<Block> listed;
  for (const schema::Block* block : aligned_list(stored.blocks())) {
    listed.push_back({block->offset(), block->bytes(), {block->hash_low(), block->hash_high()}});
  }
  const std::vector<Bytes> blocks = read_blocks(listed);

  Artifact artifact;
  for (const schema::Symbol* symbol : *stored.symbols()) artifact.symbols.push_back(decode(*symbol));
  for (const schema::Port* port : *stored.inputs())
    artifact.inputs.push_back(decode(*port, artifact.symbols));
  for (const schema::Port* port : *stored.outputs())
    artifact.outputs.push_back(decode(*port, artifact.symbols));
  for (const schema::Program* program : *stored.programs()) {
    if (is_known(*program)) artifact.programs.push_back(decode(*program, artifact.symbols, blocks));
  }
  if (artifact.programs.empty() && stored.programs()->size() > 0) {
    refuse(Fault::device,
           "its code is for the target '{}', which this version of Strop does not know. Upgrade Strop",
           stored.programs()->Get(0)->target()->str());
  }
  for (const uint32_t block : *stored.segments())
    artifact.segments.push_back(numbered(blocks, block, "block"));
  return artifact;
}

}  // namespace strop::artifact
