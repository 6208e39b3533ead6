// Kernels that do one thing as fast as a device can, by which its ceilings are measured.
#pragma once

#include "kernel/ir.hpp"
#include "target/target.hpp"

namespace strop::generate {

/// What a probe is told at each run, as its first argument. Its second is memory of its own.
struct ProbeSettings {
  int32_t rounds = 0;
  /// The rest is for memory. Each of `rounds` reads some blocks, and each of these also writes them.
  int32_t updating_rounds = 0;
  int32_t blocks = 1;
  /// A run on a CPU takes the blocks after those of the run before, and starts again at this many.
  int32_t all_blocks = 1;
};
inline constexpr int32_t most_probe_rounds = 1 << 20;

struct Probe {
  kernel::Kernel kernel;
  int64_t own_bytes = 0;
  double work = 0;  ///< the flops of one round, or the bytes of one block
};

/// `threads` is for CPUs, and each has one task.
Probe arithmetic_probe(const Target& target, int threads);
/// Of one of the dot products in the target's repertoire.
Probe integer_probe(const Target& target, int threads, kernel::Primitive dot);
/// For a GPU that has matrix units at its precision.
Probe matrix_probe(const Gpu& gpu);
/// It has as many blocks as fit `most_bytes`.
Probe memory_probe(const Target& target, int threads, int64_t most_bytes);
/// The least that a layer does: on each unit, it reads what the launch before it wrote, and writes.
Probe launch_probe(const Target& target);

}  // namespace strop::generate
