// GLSL, for Vulkan, OpenGL and OpenGL ES.
#include <string_view>
#include <vector>

#include "emit/source/language.hpp"

namespace strop::emit::source {
namespace {

// It is SPIR-V's OpSDot, whose last operand says that the words hold four bytes.
constexpr std::string_view glsl_dot = R"(#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int dot_bytes(int x, int y, spirv_literal int format);
)";

// The driver tells the factors apart by the right one's size being a specialisation constant.
constexpr std::string_view glsl_matrices = R"(#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_NV_cooperative_matrix : require
#pragma use_vulkan_memory_model
layout(constant_id = 0) const int right_rows = 16;
#define LeftMatrix fcoopmatNV<16, gl_ScopeSubgroup, 16, 16>
#define RightMatrix fcoopmatNV<16, gl_ScopeSubgroup, right_rows, 16>
#define SumMatrix fcoopmatNV<32, gl_ScopeSubgroup, 16, 16>
)";

// GLSL's division and root may be 2.5 places off, which would move ties and whole quotients. One step of
// Newton's method mends that. `fma` need not be fused, so the residual is made of products that are exact. A
// step that is NaN or large comes of an infinity, a zero or an underflow, and is not taken.
const std::vector<Preamble> glsl_functions{
    {"residual(", R"(float residual(float x, float a, float b) {
  precise float a1 = uintBitsToFloat(floatBitsToUint(a) & 0xfffff000u), a0 = a - a1;
  precise float b1 = uintBitsToFloat(floatBitsToUint(b) & 0xfffff000u), b0 = b - b1;
  precise float rest = fma(-a0, b0, fma(-a0, b1, fma(-a1, b0, fma(-a1, b1, x))));
  return rest;
}
)"},
    {"divide(", R"(float divide(float x, float y) {
  precise float q = x / y, change = residual(x, q, y) / y;
  precise float better = abs(change) < abs(q) * 1e-6 ? q + change : q;
  return better;
}
)"},
    {"root(", R"(float root(float x) {
  precise float q = sqrt(x), change = residual(x, q, q) / (q + q);
  precise float better = abs(change) < q * 1e-6 ? q + change : q;
  return better;
}
)"},
};

}  // namespace

Language glsl_language(const Gpu& gpu) {
  const bool is_embedded = gpu.api == Api::opengl_es;
  // NVIDIA's OpenGL converts floats to its 64-bit integers through 32 bits.
  const bool has_i64 = gpu.limits.has_i64 && gpu.api == Api::vulkan;
  Language language{
      .first_lines = gpu.api == Api::vulkan ? "#version 450\n" : "#version 430\n",
      .preambles = {{"int64", "#extension GL_ARB_gpu_shader_int64 : require\n"},
                    {"SumMatrix", glsl_matrices},
                    {"dot_bytes(", glsl_dot}},
      .i64 = has_i64 ? "int64_t" : "",
      .u64 = has_i64 ? "uint64_t" : "",
      .vectors = {"vec", "ivec", "uvec"},
      .f64_suffix = "lf",
      .exact = "precise ",
      .signed_wraps = true,
      .convert = "{1}({0})",
      // Mesa 22 gives the wrong answer when it compares `int64_t(x)` with a constant.
      .extend_sign = "{1}(packInt2x32(ivec2({0}, {0} >> 31)))",
      .construct = "{1}({0})",
      .change_sign = "{1}({0})",
      .f32_bits = "floatBitsToUint({0})",
      .f32_from_bits = "uintBitsToFloat({0})",
      .f64_bits = has_i64 ? "doubleBitsToUint64({0})" : "unpackDouble2x32({0})",
      .f64_from_bits = has_i64 ? "uint64BitsToDouble({0})" : "packDouble2x32({0})",
      .nan_or = "mix({1}, {0}, isnan({0}))",
      .f32_multiply_add = "fma",
      .f32_divide = "divide({}, {})",
      .f32_sqrt = "root({})",
      .count_bits = "uint(bitCount({}))",
      .dot_bytes = "dot_bytes({}, {}, 0) + {}",
      .widen_half = "unpackHalf2x16({}).x",
      .narrow_half = "packHalf2x16(vec2({}, 0.0))",
      .matrices = {"LeftMatrix", "RightMatrix", "SumMatrix"},
      .filled_matrix = "SumMatrix({})",
      .load_matrix = "coopMatLoadNV({}, {}, uint({}), {}u, false);",
      .store_matrix = "coopMatStoreNV({}, {}, uint({}), {}u, false);",
      .matrix_multiply_add = "coopMatMulAddNV({}, {}, {})",
      .task = "int(gl_WorkGroupID.x)",
      .item = "int(gl_LocalInvocationID.x)",
      .barrier = is_embedded ? "memoryBarrierShared(); barrier();" : "barrier();",
      .barrier_for_outputs = "groupMemoryBarrier(); barrier();",
      .atomics = {"atomicAdd({}, {})", "atomicMin({}, {})", "atomicMax({}, {})", "atomicCompSwap({}, {})"},
      .addresses_lanes = gpu.api == Api::vulkan,
      .input = "readonly restrict",
      .output = "restrict",
      .output_across_barriers = "coherent",
      .argument = "layout(std430, binding = {0}) {2} buffer B{0} {{ {1} b{0}[]; }};\n",
      .shared_array = "shared {1} {0}[{2}];\n",
      .kernel = "layout(local_size_x = {0}) in;\n{2}void main() {{\n{3}}}\n",
  };
  std::vector<Preamble>& preambles = language.preambles;
  if (is_embedded) {
    // Integers and floats are `highp` in a compute shader.
    language.first_lines = "#version 310 es\n";
    preambles.push_back({"precise", "#extension GL_EXT_gpu_shader5 : require\n"});
  }
  preambles.insert(preambles.end(), glsl_functions.begin(), glsl_functions.end());
  for (const Preamble& function : pair_functions()) preambles.push_back(function);
  return language;
}

}  // namespace strop::emit::source
