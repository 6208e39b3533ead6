#include "artifact/validate.hpp"

#include <algorithm>
#include <optional>
#include <set>

namespace strop::artifact {
namespace {

// More than any address space holds, and little enough that sums over threads cannot overflow.
constexpr int64_t largest_memory = int64_t{1} << 48U;

bool lies_within(int64_t offset, int64_t bytes, int64_t size) {
  return offset >= 0 && bytes >= 0 && offset <= size && bytes <= size - offset;
}

void check_expression(const Artifact& artifact, const Index& index) {
  for (const Index& leaf : leaves(index)) {
    if (std::ranges::find(artifact.symbols, leaf) == artifact.symbols.end()) {
      refuse_plan(format("'{}' is not one of its symbols", leaf));
    }
  }
}

void check_symbols(const Artifact& artifact) {
  std::set<Index, IndexOrder> bound;
  for (const Port& input : artifact.inputs) bound.insert(input.type.shape.begin(), input.type.shape.end());
  for (const Program& program : artifact.programs) {
    for (const Launch& launch : program.launches) bound.insert(launch.binds.begin(), launch.binds.end());
  }
  std::set<std::string> names;
  for (const Index& symbol : artifact.symbols) {
    const Index::Atom* atom = symbol.as_atom();
    if (atom == nullptr || atom->kind != Index::Kind::symbol) {
      refuse_plan(format("'{}' cannot be a symbol", symbol));
    }
    if (!names.insert(atom->name).second) refuse_plan(format("two symbols are named '{}'", symbol));
    if (!bound.contains(symbol))
      refuse_plan(format("no input binds the symbol '{}', nor any launch", symbol));
  }
}

void check_port(const Artifact& artifact, const Port& port) {
  if (static_cast<int>(port.type.dtype) >= dtype_count) {
    refuse_plan(format("'{}' has an unknown element type", port.name));
  }
  if (port.quantisation && (is_float(port.type.dtype) || size_of(port.type.dtype) > 2))
    refuse_plan(format("'{}' is quantised, but has the type {}", port.name, port.type.dtype));
  for (const Index& extent : port.type.shape) {
    check_expression(artifact, extent);
    if (extent.bounds().max < 0) refuse_plan(format("'{}' has a negative dimension", port.name));
  }
  if (largest_byte_count(port.type) > largest_memory) refuse_plan(format("'{}' is too large", port.name));
}

void check_input(const Artifact& artifact, const Port& port) {
  check_port(artifact, port);
  for (const Index& extent : port.type.shape) {
    const Index::Atom* atom = extent.as_atom();
    if (atom != nullptr && atom->kind == Index::Kind::symbol && atom->bounds.min < 0)
      refuse_plan(format("the size '{}' of input '{}' may be negative", extent, port.name));
  }
}

// Nothing if the argument names no buffer.
std::optional<int64_t> buffer_bytes(const Artifact& artifact, const Program& program,
                                    const Argument& argument) {
  const size_t index = argument.index;
  switch (argument.space) {
    case Space::input:
      if (index < artifact.inputs.size()) return largest_byte_count(artifact.inputs[index].type);
      break;
    case Space::output:
      if (index < artifact.outputs.size()) return largest_byte_count(artifact.outputs[index].type);
      break;
    case Space::segment:
      if (index < artifact.segments.size()) return static_cast<int64_t>(artifact.segments[index].size());
      break;
    case Space::arena: return program.arena_bytes;
    case Space::block:
      if (program.gpu && index < program.gpu->blocks.size()) return program.gpu->blocks[index].bytes;
      break;
  }
  return std::nullopt;
}

// `what` names the range in a refusal.
void check_range(const Artifact& artifact, const Program& program, const Argument& range,
                 std::string_view what) {
  const std::optional<int64_t> size = buffer_bytes(artifact, program, range);
  if (!size) refuse_plan(format("{} names no buffer", what));
  if (!lies_within(range.offset, range.bytes, *size) ||
      (range.offset != 0 && range.space != Space::arena && range.space != Space::block)) {
    refuse_plan(format("{} takes {} bytes at offset {} of a buffer that has {}", what, range.bytes,
                       range.offset, *size));
  }
}

// The range has been checked.
bool resides(const Program& program, const Argument& range, Residence residence) {
  return range.space == Space::block && program.gpu->blocks[range.index].residence == residence;
}

// Whether the launch can do what its action says with arguments that lie inside their buffers.
bool suits_action(const Program& program, const Launch& launch) {
  if (!program.gpu) return launch.action == Action::host;
  const std::vector<Argument>& arguments = launch.arguments;
  const auto is_exchanged = [&](const Argument& argument) {
    return resides(program, argument, Residence::exchange);
  };
  switch (launch.action) {
    case Action::host:
      return std::ranges::all_of(arguments, [&](const Argument& argument) {
        return argument.space == Space::segment || is_exchanged(argument);
      });
    case Action::device:
      return std::ssize(arguments) == program.gpu->kernels[launch.kernel].arguments &&
             std::ranges::all_of(arguments, [](const Argument& argument) {
               return argument.space == Space::block &&
                      (argument.bytes == 0 || argument.offset % gpu_alignment == 0);
             });
    case Action::upload:
    case Action::download:
      return arguments.size() == 1 && is_exchanged(arguments[0]) && arguments[0].offset % 4 == 0;
    case Action::wait: return arguments.empty();
  }
  return false;
}

void check_launch(const Artifact& artifact, const Program& program, const Launch& launch) {
  const bool is_on_device = program.gpu && launch.action == Action::device;
  if ((launch.action == Action::host && launch.kernel >= program.kernels.size()) ||
      (is_on_device && launch.kernel >= program.gpu->kernels.size())) {
    refuse_plan(format("launch '{}' names no kernel", launch.name));
  }
  check_expression(artifact, launch.tasks);
  check_expression(artifact, launch.condition);
  if (launch.repeats_from && *launch.repeats_from > &launch - program.launches.data()) {
    refuse_plan(format("launch '{}' goes back to a later one", launch.name));
  }
  for (const Index& symbol : launch.binds) {
    if (std::ranges::count(artifact.symbols, symbol) == 0)
      refuse_plan(format("launch '{}' sets '{}', which is not a symbol", launch.name, symbol));
  }
  const std::string an_argument = format("an argument of launch '{}'", launch.name);
  for (const Argument& argument : launch.arguments) {
    check_range(artifact, program, argument, an_argument);
    if (argument.written && (argument.space == Space::input || argument.space == Space::segment ||
                             resides(program, argument, Residence::weights))) {
      refuse_plan(format("launch '{}' writes to an input or a weight", launch.name));
    }
  }
  if (!suits_action(program, launch))
    refuse_plan(format("the action of launch '{}' does not suit its program or its arguments", launch.name));
  if (is_on_device && program.gpu->table.bytes == 0 && !(launch.binds.empty() && launch.failures.empty()))
    refuse_plan(format("launch '{}' has no table to report in", launch.name));
}

bool has_code(Api api, const GpuKernel& kernel) {
  if (api == Api::cuda) return kernel.binary.size() > 0 || !kernel.ptx.empty();
  if (api != Api::vulkan) return !kernel.source.empty();
  return kernel.binary.text().starts_with("\x03\x02\x23\x07") && kernel.binary.size() % 4 == 0;
}

void check_gpu_kernel(const GpuProgram& gpu, const GpuKernel& kernel) {
  if (kernel.group_size < 1 || kernel.group_size > gpu.needs.group_size || kernel.arguments < 0 ||
      kernel.arguments > gpu.needs.buffers) {
    refuse_plan(format("a kernel has {} work-items and {} arguments, where its program declares {} and {}",
                       kernel.group_size, kernel.arguments, gpu.needs.group_size, gpu.needs.buffers));
  }
  if (!lies_within(0, kernel.shared_bytes, gpu.needs.shared_bytes)) {
    refuse_plan(format("a kernel has {} bytes of shared memory, where its program declares {}",
                       kernel.shared_bytes, gpu.needs.shared_bytes));
  }
  if (!has_code(gpu.api, kernel)) refuse_plan(format("a kernel has no code for {}", gpu.api));
}

void check_gpu_program(const Artifact& artifact, const Program& program) {
  const GpuProgram& gpu = *program.gpu;
  if (gpu.api == Api::cuda ? gpu.needs.capability < turing : gpu.needs.capability != 0)
    refuse_plan(format("a program for {} has compute capability {}", gpu.api, gpu.needs.capability));
  int64_t total = 0;
  for (const DeviceBlock& block : gpu.blocks) {
    if (block.residence > Residence::exchange) refuse_plan("a device buffer is of an unknown kind");
    if (!lies_within(total, block.bytes, largest_memory) || block.bytes > gpu.needs.buffer_bytes) {
      refuse_plan(format("a device buffer has {} bytes, where its program declares {}", block.bytes,
                         gpu.needs.buffer_bytes));
    }
    total += block.bytes;
  }
  for (const GpuKernel& kernel : gpu.kernels) check_gpu_kernel(gpu, kernel);

  const auto check_place = [&](const Argument& place, Residence residence, int64_t bytes,
                               std::string_view what) {
    check_range(artifact, program, place, what);
    if (!resides(program, place, residence)) refuse_plan(format("{} is in the wrong kind of buffer", what));
    if (place.bytes < bytes) refuse_plan(format("{} needs {} bytes, and has {}", what, bytes, place.bytes));
  };
  for (const auto& [segment, place] : gpu.weights) {
    if (segment >= artifact.segments.size()) refuse_plan(format("there is no segment {}", segment));
    check_place(place, Residence::weights, std::ssize(artifact.segments[segment].span()), "a weight");
  }
  const auto check_ports = [&](const std::vector<Port>& ports, const std::vector<Argument>& places) {
    if (ports.size() != places.size()) refuse_plan("a GPU program does not place each input and output");
    for (size_t i = 0; i < ports.size(); ++i)
      check_place(places[i], Residence::exchange, largest_byte_count(ports[i].type),
                  format("'{}'", ports[i].name));
  };
  check_ports(artifact.inputs, gpu.inputs);
  check_ports(artifact.outputs, gpu.outputs);
  if (gpu.table.bytes != 0) {
    const auto words = static_cast<int64_t>(artifact.symbols.size() + status_words);
    check_place(gpu.table, Residence::exchange, words * 8, "the table of symbols");
    if (gpu.table.offset % 8 != 0 || gpu.table.bytes % 8 != 0)
      refuse_plan("the table is not made of whole words");
  }
}

void check_program(const Artifact& artifact, const Program& program) {
  if (!lies_within(0, program.arena_bytes, largest_memory)) refuse_plan("its arena has an impossible size");
  const auto code_bytes = static_cast<int64_t>(program.code.size());
  for (const Kernel& kernel : program.kernels) {
    if (kernel.entry >= code_bytes || !lies_within(kernel.entry, kernel.instruction_bytes, code_bytes)) {
      refuse_plan("a kernel lies outside the code");
    }
    if (!lies_within(0, kernel.scratch_bytes, largest_memory))
      refuse_plan("a scratch has an impossible size");
  }
  if (program.gpu) check_gpu_program(artifact, program);
  for (const Launch& launch : program.launches) check_launch(artifact, program, launch);
}

}  // namespace

void refuse_plan(std::string_view problem) {
  refuse(Fault::model, "the plan is not valid ({}). Compile the model again", problem);
}

void validate(const Artifact& artifact) {
  check_symbols(artifact);
  for (const Port& port : artifact.inputs) check_input(artifact, port);
  for (const Port& port : artifact.outputs) check_port(artifact, port);
  for (const Program& program : artifact.programs) check_program(artifact, program);
}

}  // namespace strop::artifact
