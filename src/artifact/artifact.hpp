#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/shape.hpp"
#include "target/target.hpp"

namespace strop::artifact {

/// The CPU kernel calling convention, in the platform's C ABI.
///
/// A launch is `tasks` calls, one for each `task` from 0, in any order and on any threads. Tasks write
/// disjoint elements, and what they write depends on neither that order nor the threads.
///   buffers   one pointer for each of the launch's arguments, aligned at least to its element
///   symbols   the value of each of the artifact's symbols, and then the status. A launch of one task may
///             set symbols. A task that fails changes the status from 0, atomically, to its launch's failure,
///             counted from 1, and then writes that failure's numbers after it.
///   scratch   this thread's own memory: the kernel's `scratch_bytes`, aligned to 64
///   previous  the task that this thread last ran in this launch with this scratch, or -1. A kernel uses it
///             to keep what that task left in the scratch, so neighbouring tasks are cheapest in order.
using KernelFunction = void (*)(void* const* buffers, int64_t* symbols, void* scratch, int64_t task,
                                int64_t previous);
/// Kernels of convention 1 only read the symbols, so they are called alike.
inline constexpr uint32_t calling_convention = 2;
inline constexpr size_t status_words = 1 + Failure::most_numbers;

/// An input or output of the model: dense and row-major at its actual size.
struct Port {
  std::string name;
  TensorType type;
  /// These two are of inputs, and only tell the caller what to give. They may be empty.
  std::string format;    ///< of the frames that it converts: `u8,nhwc,bgr`
  std::string fed_from;  ///< the output that is its value in the next run
};

/// `.strop` files hold these numbers: only append.
enum class Space : uint8_t { input, output, arena, segment };

/// A range that a launch reads or writes, at the upper bound of every symbol.
struct Argument {
  Space space = Space::arena;
  uint32_t index = 0;  ///< which input, output or segment
  int64_t offset = 0;  ///< in bytes; only the arena has one
  int64_t bytes = 0;
  bool written = false;
};

struct Kernel {
  int64_t entry = 0;  ///< offset in the program's code
  int64_t instruction_bytes = 0;
  int64_t scratch_bytes = 0;
};

struct Launch {
  std::string name;  ///< unique in its program: `conv_3`
  uint32_t kernel = 0;
  Index tasks;
  std::vector<Argument> arguments;
  std::string generator;
  std::string configuration;
  std::vector<std::string> nodes;  ///< the source nodes that it computes
  Index condition = 1;             ///< the launch is passed over unless this is 1 or more
  /// After the launch, if its condition still holds, the run goes back to this one.
  std::optional<uint32_t> repeats_from;
  std::vector<Index> binds;  ///< the symbols that it sets
  std::vector<Failure> failures;
};

/// The model as compiled for one target.
struct Program {
  std::string target;
  Isa isa = Isa::x86_64;
  /// Position-independent and self-contained, to be mapped read-and-execute at a multiple of 4096.
  Bytes code;
  std::vector<Kernel> kernels;
  std::vector<Launch> launches;
  int64_t arena_bytes = 0;
};

/// Everything in a `.strop` file.
struct Artifact {
  /// Each is a whole dimension of some input, which binds it, or else is set by launches.
  std::vector<Index> symbols;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Program> programs;
  /// Packed weights, each aligned to 64. They lie in memory in this order, the order of execution, so that
  /// prefetching past the end of one reaches the next.
  std::vector<Bytes> segments;
};

}  // namespace strop::artifact
