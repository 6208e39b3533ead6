// OpenCL C 1.2.
#include <string_view>

#include "emit/source/language.hpp"

namespace strop::emit::source {
namespace {

// Some devices emulate `fma`, a hundred times slower. NVIDIA's have it, and do not say so.
constexpr std::string_view opencl_multiply_add = R"(#ifdef FP_FAST_FMAF
#define multiply_add fma
#else
#define multiply_add mad
#endif
)";

constexpr std::string_view opencl_widen =
    R"(float widen(ushort bits) { return vload_half(0, (const half*)&bits); }
)";
constexpr std::string_view opencl_narrow = R"(uint narrow(float x) {
  ushort bits;
  vstore_half(x, 0, (half*)&bits);
  return bits;
}
)";

// The driver defines the macro of the extension that its device has.
constexpr std::string_view opencl_dot = R"(int dot_bytes(int x, int y, int sum) {
  const char4 a = as_char4(x), b = as_char4(y);
#if defined(STROP_KHR_DOT) && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
  return as_int((uint)sum + (uint)dot_4x8packed_ss_int(as_uint(x), as_uint(y)));
#elif defined(STROP_ARM_DOT)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
  return as_int((uint)sum + (uint)arm_dot(a, b));
#else
  return as_int((uint)sum + (uint)(a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w));
#endif
}
)";

}  // namespace

Language opencl_language(const Gpu& gpu) {
  return {
      .first_lines = "#pragma OPENCL FP_CONTRACT OFF\n",
      .preambles = {{"double", "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"},
                    {"multiply_add(", opencl_multiply_add},
                    {"dot_bytes(", opencl_dot},
                    {"widen(", opencl_widen},
                    {"narrow(", opencl_narrow}},
      .i64 = "long",
      .u64 = "ulong",
      .vectors = {"float", "int", "uint"},
      .convert = "({1}){0}",
      .extend_sign = "({1}){0}",
      .construct = "(({1})({0}))",
      .change_sign = "as_{1}({0})",
      .f32_bits = "as_{1}({0})",
      .f32_from_bits = "as_{1}({0})",
      .f64_bits = "as_{1}({0})",
      .f64_from_bits = "as_{1}({0})",
      .float_prefix = "f",
      .nan_or = "isnan({0}) ? {0} : {1}",
      .integer_abs = "abs({})",
      .f32_multiply_add = gpu.family == "nvidia" ? "fma" : "multiply_add",
      .f32_divide = "{} / {}",
      .f32_sqrt = "sqrt({})",
      .count_bits = "popcount({})",
      .dot_bytes = "dot_bytes({}, {}, {})",
      .widen_half = "widen({})",
      .narrow_half = "narrow({})",
      .task = "(int)get_group_id(0)",
      .item = "(int)get_local_id(0)",
      .barrier = "barrier(CLK_LOCAL_MEM_FENCE);",
      .barrier_for_outputs = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
      .atomics = {"atomic_add(&{}, {})", "atomic_min(&{}, {})", "atomic_max(&{}, {})",
                  "atomic_cmpxchg(&{}, {})"},
      .has_pointers = true,
      .vector_view = "(({2} {1}*){0})",
      .shared = "local",
      .input = "global const",
      .output = "global",
      .output_across_barriers = "global",
      .input_parameter = "\n    global const uint4* restrict block{0}, uint offset{0}",
      .output_parameter = "\n    global uint4* block{0}, uint offset{0}",
      .argument = "  {2} {1}* b{0} = ({2} {1}*)(block{0} + offset{0});\n",
      .shared_array = "  local {1} {0}[{2}] __attribute__((aligned(16)));\n",
      .kernel = "kernel __attribute__((reqd_work_group_size({0}, 1, 1))) void run({1}) {{\n{2}{3}}}\n",
  };
}

}  // namespace strop::emit::source
