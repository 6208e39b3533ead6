#pragma once

#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/dtype.hpp"
#include "base/failure.hpp"
#include "base/index.hpp"
#include "base/scalar_op.hpp"

// The kernel IR: structured loops over typed vector values, each defined once. Addresses, loop bounds and
// conditions are `Index` expressions over the loop counters, the task, the model's symbols and the
// variables that `Bind` makes of values.
namespace strop::kernel {

/// Any number of lanes is allowed. Lanes that fill no register are masked: memory past them is never touched.
/// A GPU kernel has from one to four, or for CUDA to eight.
struct Type {
  DType dtype = DType::f32;
  int lanes = 1;
  bool operator==(const Type&) const = default;
};

/// A value of this many lanes is a square matrix that a GPU's subgroup holds together, of f16 factors or f32
/// sums. It can only be 0, be kept in a register, be loaded or stored as such, and `multiply_add` as a
/// matrix.
inline constexpr int matrix_side = 16;
inline constexpr int matrix_lanes = matrix_side * matrix_side;

inline bool fits_i32(Interval bounds) {
  return std::in_range<int32_t>(bounds.min) && std::in_range<int32_t>(bounds.max);
}

struct Value {
  int id = -1;
  Type type;
};

/// A private variable, such as an accumulator.
struct Register {
  int id = -1;
  Type type;
};

/// A position in `Kernel::buffers`.
struct Buffer {
  int id = -1;
  DType dtype = DType::f32;
};

enum class Memory : uint8_t {
  input,    ///< an argument that nothing writes during the launch
  output,   ///< an argument that the kernel writes
  scratch,  ///< the thread's own, kept from one task to the next; CPUs only
  shared,   ///< the work-group's own, which holds nothing when a task begins; GPUs only
};

struct BufferDeclaration {
  Memory memory = Memory::input;
  DType dtype = DType::f32;
  int64_t elements = 0;      ///< at the upper bound of every symbol
  int64_t place = 0;         ///< which argument, or the byte offset in the scratch or the shared memory
  bool is_constant = false;  ///< an input that no launch ever writes

  [[nodiscard]] bool is_argument() const { return memory == Memory::input || memory == Memory::output; }
};

/// Holds when every expression is zero or more. Those that always are have been left out.
struct Condition {
  std::vector<Index> non_negative;

  [[nodiscard]] bool always() const { return non_negative.empty(); }
  [[nodiscard]] bool never() const;
};

Condition at_most(const Index& a, const Index& b);
Condition differ(const Index& a, const Index& b);
/// 0 <= position < extent
Condition inside(const Index& position, const Index& extent);
Condition operator&&(Condition a, const Condition& b);

/// Operations that only kernels have.
enum class Primitive : uint8_t {
  multiply_add,    ///< a × b + c, fused where the target can
  lane_bits,       ///< a u64 with bit `i` set where lane `i` of a boolean vector is true
  trailing_zeros,  ///< of an integer that is not 0
  widen_half,      ///< f16 to f32 by a GPU's own instruction, which may flush a denormal
  narrow_half,     ///< and back, to either neighbour

  // Of f32, where the builder's `Repertoire` has them.
  look_up,           ///< the lane of the second operand that the last bits of the first name
  scale,             ///< a × 2^⌊b⌋; an infinite b gives 0 or infinity, even where a is NaN
  rough_reciprocal,  ///< good to 14 bits
  limit_size,        ///< a, with a size of at most b; a NaN gives that size

  /// Of an f32 whose size is under 2^22, as an f32 or an i32. Halves go to the even neighbour. CPUs only.
  nearest,

  // Widening dot products, of i32 lanes (left, right, sum). A lane of the first two is a *word* of narrow
  // elements, the first in its low bits. Their products are added to the sum exactly.
  dot_shorts,       ///< two i16 by two i16
  dot_bytes,        ///< four i8 by four i8
  dot_mixed_bytes,  ///< four u8 by four i8
  dot_small_bytes,  ///< the same, where the i8 lie in -64..64, so that two products fit 16 bits
};

inline bool is_dot(Primitive op) { return op >= Primitive::dot_shorts; }

// Statements that define a value.

/// The same number in every lane.
struct Literal {
  Value result;
  double number = 0;
};
struct IndexValue {
  Value result;
  Index index;
};
/// The builder expands every function of floats but `sqrt`, and every cast of f16 and bf16, which are only
/// moved and reinterpreted. An integer divisor of 0 gives some number, and does not trap.
struct Compute {
  Value result;
  std::variant<ScalarOp, Primitive> op;
  std::vector<Value> operands;
};
/// Lane `i` of the result is lane `lanes[i]` of the source: a splat, an extraction or a part.
struct Shuffle {
  Value result;
  Value source;
  std::vector<int> lanes;
};
/// A vector of scalars.
struct Pack {
  Value result;
  std::vector<Value> scalars;
};
struct Choose {
  Value result;
  Condition condition;
  Value if_true;
  Value if_false;
};
/// Consecutive elements. Offsets count elements. A CPU can also load i32 words of narrower integers.
struct Load {
  Value result;
  Buffer buffer;
  Index offset;
};
struct Read {
  Value result;
  Register source;
};

/// Row by row from shared u32 words, each of which holds two f16. The offset and the pitch count words, and
/// are multiples of 4. All of a subgroup's items give the same.
struct LoadMatrix {
  Value result;
  Buffer buffer;
  Index offset;
  int64_t pitch = 0;
  bool is_right = false;  ///< which factor it will be
};
enum class AtomicOp : uint8_t { add, min, max, compare_exchange };
/// Changes one i32 of a GPU's shared or output memory, and gives what it held. Only `compare_exchange` has
/// two operands: what it expects, and what it then writes.
struct Atomic {
  Value result;
  AtomicOp op = AtomicOp::add;
  Buffer buffer;
  Index offset;
  std::vector<Value> operands;
};

// Statements with an effect.

struct Declare {
  Register target;
  Value initial;
};
struct Assign {
  Register target;
  Value value;
};
struct Store {
  Buffer buffer;
  Index offset;
  Value value;
};
/// The reverse of `LoadMatrix`, with one f32 in each word.
struct StoreMatrix {
  Buffer buffer;
  Index offset;
  int64_t pitch = 0;
  Value value;
};
/// Gives an index variable, for the rest of the block, the value of an i64 or i32 that lies within its
/// bounds.
struct Bind {
  Index variable;
  Value value;
};
/// Gives one of the model's symbols a value for later launches. Only a launch of one task may, and only one
/// item of it.
struct SetSymbol {
  Index symbol;
  Value value;
};
/// Makes the run end after this launch, which itself goes on and must stay within its buffers.
struct Fail {
  size_t failure = 0;          ///< a position in `Kernel::failures`
  std::vector<Value> numbers;  ///< i64 scalars
};
/// Waits for all the items of the work-group, which must all reach it, and shows each what the others have
/// written to shared memory.
struct Barrier {
  bool covers_outputs = false;  ///< and to the kernel's outputs
};
enum class CacheLevel : uint8_t { l1, l2 };
/// A hint, whose address may lie outside the buffer.
struct Prefetch {
  Buffer buffer;
  Index offset;
  CacheLevel level = CacheLevel::l2;
};

struct Place {
  Buffer buffer;
  Index offset;
};
enum class Instruction : uint8_t;
/// One of the instructions of `kernel/instructions.hpp`.
struct Issue {
  Instruction instruction;
  std::vector<int64_t> constants;
  std::vector<Place> places;
  std::vector<Value> operands;
  std::vector<Register> registers;  ///< that it changes
  std::optional<Value> gives;
};

struct Statement;
using Block = std::vector<Statement>;

/// Counts from `begin` up to, and without, `end`.
struct Loop {
  Index counter;
  Index begin;
  Index end;
  Block body;
  int unroll = 1;  ///< a hint to a GPU's compiler: how many rounds to overlap
};
/// Repeats for as long as a boolean register is true.
struct While {
  Register running;
  Block body;
};
struct When {
  Condition condition;
  Block body;
};

struct Statement {
  std::variant<Literal, IndexValue, Compute, Shuffle, Pack, Choose, Load, Read, LoadMatrix, Atomic, Declare,
               Assign, Store, StoreMatrix, Bind, SetSymbol, Fail, Barrier, Prefetch, Issue, Loop, While, When>
      form;
};

/// One task of a launch. `artifact::KernelFunction` has the meaning of `task` and `previous`.
/// On a GPU a task is a work-group, and each of its items runs the body.
struct Kernel {
  std::vector<Index> symbols;
  std::vector<BufferDeclaration> buffers;
  int64_t scratch_bytes = 0;
  Index tasks = 1;
  Index task = 0;
  Index previous = -1;
  int group_size = 0;  ///< 0 on a CPU
  Index item = 0;
  int cluster_size = 1;

  int64_t shared_bytes = 0;
  Block body;
  /// These are the launch's to keep: they do not change the code.
  std::vector<Failure> failures;
  std::vector<Index> bound_symbols;
  /// See `generalise`. Without it, `symbols` are the whole table.
  std::optional<Buffer> slots;
};

/// Makes kernels alike that differ only in which symbols they use. The body gets placeholders for them, and a
/// last argument, `slots`, which must hold what this returns: where in the table each of them lies, and then
/// the status. A kernel that uses no symbol stays as it is, and gives nothing.
std::vector<int32_t> generalise(Kernel& kernel);

/// Raises `InternalError` unless every use is in the scope of its definition, types agree, only writable
/// buffers are written, and no access lies wholly outside its buffer.
void verify(const Kernel& kernel);

std::string to_string(Type type);
std::string to_string(const Condition& condition);
/// The text is complete: kernels that print alike are alike.
std::string to_string(const Kernel& kernel);

}  // namespace strop::kernel
