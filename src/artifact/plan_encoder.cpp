#include <plan_generated.h>

#include <algorithm>

#include "artifact/plan.hpp"

namespace strop::artifact {
namespace {

using flatbuffers::Offset;
using schema::Operation;

Operation operation_of(Index::Kind kind) {
  switch (kind) {
    case Index::Kind::product: return Operation::multiply;
    case Index::Kind::quotient: return Operation::quotient;
    case Index::Kind::remainder: return Operation::remainder;
    case Index::Kind::min: return Operation::minimum;
    case Index::Kind::max: return Operation::maximum;
    case Index::Kind::symbol:
    case Index::Kind::variable: break;
  }
  bug("a leaf has operands");
}

// Children are written one statement at a time: the order of a call's arguments differs between compilers,
// and would change the file's bytes.
class Encoder {
 public:
  Encoder(const Artifact& artifact, const Placement& placement)
      : artifact_(artifact), placement_(placement) {}

  Bytes plan() {
    std::vector<schema::Block> blocks;
    for (const Block& block : placement_.blocks) {
      blocks.emplace_back(block.offset, block.bytes, block.hash.low, block.hash.high);
    }
    const auto symbols = each(artifact_.symbols, &Encoder::symbol);
    const auto inputs = each(artifact_.inputs, &Encoder::port);
    const auto outputs = each(artifact_.outputs, &Encoder::port);
    const auto programs = each(artifact_.programs, &Encoder::program);
    builder_.Finish(schema::CreatePlanDirect(builder_, &symbols, &inputs, &outputs, &programs,
                                             &placement_.segments, &blocks));
    return Bytes::copy_of(std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize())));
  }

 private:
  template <class Item, class Table>
  std::vector<Offset<Table>> each(const std::vector<Item>& items,
                                  Offset<Table> (Encoder::*encode)(const Item&)) {
    std::vector<Offset<Table>> offsets;
    offsets.reserve(items.size());
    for (const Item& item : items) offsets.push_back((this->*encode)(item));
    return offsets;
  }

  void append_atom(const Index::Term& term, std::vector<schema::Instruction>& code) const {
    const std::vector<Index>& operands = term.atom->operands;
    if (operands.empty()) {
      const auto found = std::ranges::find(artifact_.symbols, Index::sum({{term.atom, 1}}));
      ensure(found != artifact_.symbols.end(), "a plan uses a symbol that the artifact does not list");
      code.emplace_back(Operation::symbol, found - artifact_.symbols.begin());
    }
    for (size_t i = 0; i < operands.size(); ++i) {
      append(operands[i], code);
      if (i > 0) code.emplace_back(operation_of(term.atom->kind), 0);
    }
  }

  void append(const Index& index, std::vector<schema::Instruction>& code) const {
    code.emplace_back(Operation::constant, index.constant());
    for (const Index::Term& term : index.terms()) {
      append_atom(term, code);
      if (term.coefficient != 1) {
        code.emplace_back(Operation::constant, term.coefficient);
        code.emplace_back(Operation::multiply, 0);
      }
      code.emplace_back(Operation::add, 0);
    }
  }

  Offset<schema::Expression> expression(const Index& index) {
    std::vector<schema::Instruction> code;
    append(index, code);
    return schema::CreateExpressionDirect(builder_, &code);
  }

  Offset<flatbuffers::String> text(const std::string& value) { return builder_.CreateString(value); }

  Offset<schema::Symbol> symbol(const Index& index) {
    const Index::Atom* atom = index.as_atom();
    ensure(atom != nullptr && atom->kind == Index::Kind::symbol,
           "an artifact lists an expression as a symbol");
    return schema::CreateSymbol(builder_, text(atom->name), atom->bounds.min, atom->bounds.max);
  }

  Offset<schema::Port> port(const Port& item) {
    const auto shape = builder_.CreateVector(each(item.type.shape, &Encoder::expression));
    const auto name = text(item.name);
    const auto frames = item.format.empty() ? Offset<flatbuffers::String>() : text(item.format);
    const auto fed_from = item.fed_from.empty() ? Offset<flatbuffers::String>() : text(item.fed_from);
    const auto [scale, zero_point] = item.quantisation.value_or(Quantisation{0, 0});
    return schema::CreatePort(builder_, name, static_cast<uint8_t>(item.type.dtype), shape, frames, fed_from,
                              scale, zero_point);
  }

  Offset<schema::Argument> argument(const Argument& item) {
    return schema::CreateArgument(builder_, static_cast<uint8_t>(item.space), item.index, item.offset,
                                  item.bytes, item.written);
  }

  Offset<schema::Kernel> kernel(const Kernel& item) {
    return schema::CreateKernel(builder_, item.entry, item.instruction_bytes, item.scratch_bytes);
  }

  Offset<schema::Failure> failure(const Failure& item) {
    const auto pieces = each(item.pieces, &Encoder::text);
    return schema::CreateFailureDirect(builder_, &pieces);
  }

  Offset<schema::TensorType> tensor_type(const TensorType& item) {
    const auto shape = each(item.shape, &Encoder::expression);
    return schema::CreateTensorTypeDirect(builder_, static_cast<uint8_t>(item.dtype), &shape);
  }

  Offset<schema::Term> term(const Amount::Term& item) {
    const auto factors = each(item.factors, &Encoder::expression);
    return schema::CreateTermDirect(builder_, item.scale, factors.empty() ? nullptr : &factors);
  }

  Offset<schema::Workload> workload(const Workload& item) {
    const auto operands = each(item.operands, &Encoder::tensor_type);
    const auto results = each(item.results, &Encoder::tensor_type);
    const auto flops = each(item.flops.terms(), &Encoder::term);
    const auto weights = each(item.weight_bytes.terms(), &Encoder::term);
    const auto read = each(item.read_bytes.terms(), &Encoder::term);
    const auto written = each(item.written_bytes.terms(), &Encoder::term);
    return schema::CreateWorkloadDirect(builder_, &operands, &results, &flops, item.uses_matrix_units,
                                        &weights, &read, &written, item.multiplies_integers,
                                        item.early_weight_bytes);
  }

  Offset<schema::Launch> launch(const Launch& item) {
    const auto tasks = expression(item.tasks);
    const auto arguments = each(item.arguments, &Encoder::argument);
    const auto nodes = each(item.nodes, &Encoder::text);
    const auto condition = item.condition == 1 ? Offset<schema::Expression>() : expression(item.condition);
    const auto binds = each(item.binds, &Encoder::expression);
    const auto failures = each(item.failures, &Encoder::failure);
    const auto work = item.workload ? workload(*item.workload) : Offset<schema::Workload>();
    return schema::CreateLaunchDirect(
        builder_, item.name.c_str(), item.kernel, tasks, &arguments, item.generator.c_str(),
        item.configuration.c_str(), &nodes, condition, item.repeats_from ? int64_t{*item.repeats_from} : -1,
        binds.empty() ? nullptr : &binds, failures.empty() ? nullptr : &failures,
        static_cast<uint8_t>(item.action), work);
  }

  Offset<schema::GpuKernel> gpu_kernel(const GpuKernel& item) {
    const auto source = text(item.source);
    const auto binary =
        builder_.CreateVector(reinterpret_cast<const uint8_t*>(item.binary.data()), item.binary.size());
    const auto ptx = item.ptx.empty() ? Offset<flatbuffers::String>() : text(item.ptx);
    return schema::CreateGpuKernel(builder_, source, binary, item.group_size, item.arguments, ptx,
                                   item.shared_bytes);
  }

  Offset<schema::DeviceBlock> device_block(const DeviceBlock& item) {
    return schema::CreateDeviceBlock(builder_, static_cast<uint8_t>(item.residence), item.bytes);
  }

  Offset<schema::PlacedSegment> placed_segment(const PlacedSegment& item) {
    return schema::CreatePlacedSegment(builder_, item.segment, argument(item.place));
  }

  Offset<schema::GpuProgram> gpu_program(const GpuProgram& item) {
    // Binding every field makes a new one a compile error here.
    const auto& [group, shared, buffer, buffers, i64, f64, f16, matrices, rounds, capability, exchange,
                 dots] = item.needs;
    const auto needs = schema::CreateGpuLimits(builder_, group, shared, buffer, buffers, i64, f64, f16,
                                               matrices, rounds, capability, exchange, dots);
    const auto kernels = each(item.kernels, &Encoder::gpu_kernel);
    const auto blocks = each(item.blocks, &Encoder::device_block);
    const auto weights = each(item.weights, &Encoder::placed_segment);
    const auto inputs = each(item.inputs, &Encoder::argument);
    const auto outputs = each(item.outputs, &Encoder::argument);
    const auto table = argument(item.table);
    return schema::CreateGpuProgramDirect(
        builder_, static_cast<uint8_t>(item.api), needs, &kernels, &blocks, &weights, &inputs, &outputs,
        table, item.precision == Precision::f16, item.precision == Precision::tf32);
  }

  Offset<schema::Program> program(const Program& item) {
    const uint32_t code = placement_.code.at(static_cast<size_t>(&item - artifact_.programs.data()));
    const auto kernels = each(item.kernels, &Encoder::kernel);
    const auto launches = each(item.launches, &Encoder::launch);
    const auto gpu = item.gpu ? gpu_program(*item.gpu) : Offset<schema::GpuProgram>();
    std::vector<Offset<schema::Choice>> choices;
    for (const auto& [workload, choice] : item.choices)
      choices.push_back(schema::CreateChoiceDirect(builder_, workload.c_str(), choice.c_str()));
    return schema::CreateProgramDirect(builder_, item.target.c_str(), static_cast<uint8_t>(item.isa), code,
                                       &kernels, &launches, item.arena_bytes, gpu,
                                       choices.empty() ? nullptr : &choices);
  }

  const Artifact& artifact_;
  const Placement& placement_;
  flatbuffers::FlatBufferBuilder builder_;
};

}  // namespace

Bytes encode_plan(const Artifact& artifact, const Placement& placement) {
  return Encoder(artifact, placement).plan();
}

}  // namespace strop::artifact
