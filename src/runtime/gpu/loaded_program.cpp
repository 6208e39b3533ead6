#include "runtime/gpu/loaded_program.hpp"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/arithmetic.hpp"
#include "base/parallel.hpp"
#include "runtime/drivers/common.hpp"
#include "target/host.hpp"

namespace strop::runtime::gpu {
namespace {

// What the program needs and the device lacks, as a phrase. Empty if nothing.
std::string shortfall(const artifact::Program& program, const GpuLimits& has) {
  const GpuLimits& needs = program.gpu->needs;
  const auto more = [](int64_t needed, std::string_view what, int64_t offered) {
    return format("{} {}, where the device has {}", needed, what, offered);
  };
  if (needs.capability == hopper ? has.capability != hopper : needs.capability > has.capability) {
    return format("compute capability {} {}, where the device has {}", show_capability(needs.capability),
                  needs.capability == hopper ? "exactly" : "or later", show_capability(has.capability));
  }
  if (needs.group_size > has.group_size)
    return more(needs.group_size, "work-items in a group", has.group_size);
  if (needs.shared_bytes > has.shared_bytes)
    return more(needs.shared_bytes, "bytes of shared memory", has.shared_bytes);
  if (needs.buffer_bytes > has.buffer_bytes)
    return more(needs.buffer_bytes, "bytes in a buffer", has.buffer_bytes);
  if (needs.buffers > has.buffers) return more(needs.buffers, "buffers in a launch", has.buffers);
  if (needs.has_i64 && !has.has_i64) return "64-bit integers";
  if (needs.has_f64 && !has.has_f64) return "f64 arithmetic";
  if (needs.has_f16 && !has.has_f16) return "f16 arithmetic";
  if (needs.has_matrices && !has.has_matrices) return "cooperative matrices";
  if (needs.has_dot_products && !has.has_dot_products) return "integer dot products";
  if (needs.exchange_width > has.exchange_width)
    return more(needs.exchange_width, "work-items in a SIMD group", has.exchange_width);
  if (has.loop_rounds != 0 && (needs.loop_rounds == 0 || needs.loop_rounds > has.loop_rounds))
    return format("loops of more than the device's {} rounds", has.loop_rounds);
  if (!program.kernels.empty() && !host_runs(program.isa))
    return format("a host processor that runs {}", program.isa);
  return {};
}

Connection& connect_if_it_fits(const artifact::GpuProgram& program, const Device& device) {
  int64_t weights = 0;
  int64_t working = 0;
  for (const auto& [residence, bytes] : program.blocks)
    (residence == artifact::Residence::weights ? weights : working) += bytes;
  const auto refuse_with = [&](const std::string& offered, std::string_view remedy) {
    refuse(Fault::device,
           "it does not fit {} ({}), which has {}: it needs {} MiB for weights and {} MiB for a run. Compile "
           "it for smaller sizes or narrower ranges, or {}",
           device.id, device.name, offered, ceil_divide(weights, mebibyte), ceil_divide(working, mebibyte),
           remedy);
  };
  const std::string whole = format("{} MiB", device.memory_bytes / mebibyte);
  if (device.memory_bytes > 0 && weights + working > device.memory_bytes)
    refuse_with(whole, "use another device");
  Connection& connection = device.connect();
  if (const std::optional<int64_t> free = connection.free_bytes(); free && weights + working > *free)
    refuse_with(format("{} of its {} free", *free / mebibyte, whole),
                "free other models or programs that use the device");
  return connection;
}

std::unique_ptr<Kernels> load_kernels(const artifact::Program& program, Connection& connection) {
  try {
    return connection.load(program.gpu->kernels, program.gpu->needs.capability);
  } catch (const RejectedKernel& rejection) {
    for (const artifact::Launch& launch : program.launches) {
      if (launch.action == artifact::Action::device && launch.kernel == rejection.number())
        rejection.refuse_as(launch.name);
    }
    throw;
  }
}

// The block's bytes from `start`: its segments, with zeros between them.
void gather_weights(const artifact::Artifact& artifact, const artifact::GpuProgram& program, size_t block,
                    int64_t start, std::span<std::byte> piece) {
  std::memset(piece.data(), 0, piece.size());
  for (const auto& [segment, place] : program.weights) {
    const Bytes& contents = artifact.segments[segment];
    const int64_t from = std::max(start, place.offset);
    const int64_t to = std::min(start + std::ssize(piece), place.offset + std::ssize(contents.span()));
    if (place.index != block || from >= to) continue;
    const Bytes part =
        contents.slice(static_cast<size_t>(from - place.offset), static_cast<size_t>(to - from));
    std::memcpy(piece.data() + (from - start), part.data(), part.size());
    part.release_pages();
  }
}

// Each write waits for the device, so the segments go in a few large pieces. CUDA takes them faster than one
// thread gathers them.
void fill_weights(const artifact::Artifact& artifact, const artifact::GpuProgram& program, size_t block,
                  Connection& connection, Buffer& buffer) {
  const int64_t lanes = program.api == Api::cuda ? 4 : 1;
  const int64_t most_bytes = (8 << 20) / lanes;
  const int64_t size = padded_bytes(program.blocks[block].bytes);
  parallel_for(static_cast<size_t>(std::min(lanes, ceil_divide(size, most_bytes))), [&](size_t lane) {
    std::vector<std::byte> piece;
    for (int64_t start = static_cast<int64_t>(lane) * most_bytes; start < size; start += lanes * most_bytes) {
      piece.resize(static_cast<size_t>(std::min(most_bytes, size - start)));
      gather_weights(artifact, program, block, start, piece);
      connection.write(buffer, start, piece);
    }
  });
}

}  // namespace

const artifact::Program& choose_program(const artifact::Artifact& artifact, const Device& device) {
  const auto merit = [&](const artifact::Program& program) {
    return std::tuple(program.gpu->needs.capability, program.target == device.target.name,
                      program.target == to_string(device.gpu->api), program.isa);
  };
  const artifact::Program* best = nullptr;
  std::vector<std::string> targets;
  std::string nearest;
  bool has_own_target = false;
  for (const artifact::Program& program : artifact.programs) {
    if (std::ranges::count(targets, program.target) == 0) targets.push_back(program.target);
    if (!program.gpu || program.gpu->api != device.gpu->api) continue;
    if (const std::string lacking = shortfall(program, device.gpu->limits); !lacking.empty()) {
      if (!has_own_target) nearest = format(": that for {} needs {}", program.target, lacking);
      has_own_target |= program.target == device.target.name;
    } else if (best == nullptr || merit(program) > merit(*best)) {
      best = &program;
    }
  }
  if (best != nullptr) return *best;
  refuse(Fault::device, "it has code for {}, which {} ({}) cannot run{}. Compile it again {}",
         targets.empty() ? "no target" : join(targets, " and "), device.id, device.name, nearest,
         has_own_target ? format("on this machine, with --device {} and no --target", device.id)
                        : format("with --target {}", device.target.name));
}

int64_t padded_bytes(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), 16); }

LoadedProgram::LoadedProgram(const artifact::Artifact& artifact, const artifact::Program& program,
                             const Device& device)
    : connection(connect_if_it_fits(*program.gpu, device)),
      kernels(load_kernels(program, connection)),
      weights(program.gpu->blocks.size()) {
  for (size_t block = 0; block < weights.size(); ++block) {
    const auto [residence, bytes] = program.gpu->blocks[block];
    if (residence != artifact::Residence::weights) continue;
    weights[block] = connection.allocate(padded_bytes(bytes), residence);
    fill_weights(artifact, *program.gpu, block, connection, *weights[block]);
  }
}

}  // namespace strop::runtime::gpu
