#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "kernel/ir.hpp"
#include "target/gpu.hpp"

namespace strop::emit::source {

/// Text that goes before the kernel if the word `trigger` occurs after it.
struct Preamble {
  std::string_view trigger;
  std::string_view text;
};

/// How one C-like language spells things. In an expression's pattern the operands come first, and then the
/// type's name.
struct Language {
  std::string_view first_lines;
  std::vector<Preamble> preambles;

  std::string_view i64;  ///< empty where a 64-bit integer is two words, the low one first
  std::string_view u64;
  std::array<std::string_view, 3> vectors;  ///< of float, int and uint, without the count of lanes; or none
  std::string_view f64_suffix;
  std::string_view exact;  ///< the qualifier that forbids rewriting a variable's arithmetic
  bool signed_wraps = false;

  std::string_view convert;
  std::string_view extend_sign;  ///< of an int, to 64 bits
  std::string_view construct;
  std::string_view change_sign;  ///< of a vector
  std::string_view f32_bits;
  std::string_view f32_from_bits;
  std::string_view f64_bits;
  std::string_view f64_from_bits;
  std::string_view float_prefix;  ///< of min, max and abs
  std::string_view nan_or;        ///< the first operand where it is NaN, and else the second
  /// Of "min" or "max" and two operands: an instruction that keeps a NaN, if there is one.
  std::string_view f32_extreme;
  std::string_view pair_extreme;    ///< the same for words of two f16
  std::string_view rectified_pair;  ///< where there are those, `narrow_pair` and the maximum with 0
  std::string_view integer_abs;     ///< one that is defined for the least integer, if any
  std::string_view f32_multiply_add;
  std::string_view f32_divide;
  std::string_view f32_sqrt;
  std::string_view count_bits;
  std::string_view dot_bytes;   ///< two words and a sum, where `GpuLimits::has_dot_products` can hold
  std::string_view widen_half;  ///< of its bits
  std::string_view narrow_half;
  std::string_view narrow_pair;  ///< two floats to a word. With it, registers too hold f16 two to a word.

  // Empty where there are no matrices.
  std::array<std::string_view, 3> matrices;  ///< the types of the left factor, the right, and the sums
  std::string_view filled_matrix;            ///< of sums
  std::string_view load_matrix;  ///< matrix, array of vectors of four words, offset and pitch in those
  std::string_view store_matrix;
  std::string_view matrix_multiply_add;

  std::string_view task;
  std::string_view item;
  std::string_view barrier;
  std::string_view barrier_for_outputs;
  std::array<std::string_view, 4> atomics;     ///< in the order of `AtomicOp`: place, operands, qualifiers
  std::array<std::string_view, 2> prefetches;  ///< in the order of `CacheLevel`; or none
  std::string_view rolled;                     ///< before a loop that the compiler is not to unroll

  /// With pointers, memory can be seen as bytes or as vectors at will. Without, a buffer has one element
  /// type of 32 bits or more.
  bool has_pointers = false;
  /// Whether vectors exist only to be loaded and stored, and then of every type.
  bool moves_in_pieces = false;
  /// Whether a lane in memory may have a computed subscript. NVIDIA's OpenGL is then five times as slow.
  bool addresses_lanes = false;
  std::string_view vector_view;  ///< buffer, type, qualifiers
  std::string_view shared;       ///< this and the next three are qualifiers
  std::string_view input;
  std::string_view output;
  std::string_view output_across_barriers;
  std::string_view first_parameters;    ///< before those of the arguments
  std::string_view constant_parameter;  ///< position, type; empty where it is as any input
  std::string_view input_parameter;
  std::string_view output_parameter;
  std::string_view argument;      ///< position, type, qualifiers; declares `b` with the position
  std::string_view shared_array;  ///< name, type, length, place
  std::string_view cluster;       ///< size
  std::string_view kernel;        ///< group size, parameters, declarations of memory, body, `cluster`

  [[nodiscard]] bool is_pair(DType dtype) const {
    return i64.empty() && (dtype == DType::i64 || dtype == DType::u64);
  }
  /// Other vectors are a variable for each lane.
  [[nodiscard]] bool is_native_vector(kernel::Type type) const {
    return !moves_in_pieces && type.lanes > 1 &&
           (type.dtype == DType::f32 || type.dtype == DType::i32 || type.dtype == DType::u32);
  }
  /// Types of under 32 bits are held in an int or a uint, and f16 and bf16 as their bits.
  [[nodiscard]] std::string name_of(kernel::Type type) const;
  /// `code` after all that it needs.
  [[nodiscard]] std::string complete(std::string code) const;
};

/// What computes with a 64-bit integer of two words, in GLSL's terms.
std::vector<Preamble> pair_functions();

Language cuda_language(const Gpu& gpu);
Language glsl_language(const Gpu& gpu);
Language metal_language(const Gpu& gpu);
Language opencl_language(const Gpu& gpu);
Language language_of(const Gpu& gpu);

}  // namespace strop::emit::source
