#include "emit/source/language.hpp"

#include <ranges>

#include "base/format.hpp"

namespace strop::emit::source {

std::string Language::name_of(kernel::Type type) const {
  const DType dtype = type.dtype;
  if (type.lanes == kernel::matrix_lanes) return std::string(matrices.back());
  if (type.lanes > 1)
    return format("{}{}", vectors[dtype == DType::f32 ? 0 : dtype == DType::i32 ? 1 : 2], type.lanes);
  if (is_pair(dtype)) return name_of({DType::u32, 2});
  switch (dtype) {
    case DType::f32: return "float";
    case DType::f64: return "double";
    case DType::i64: return std::string(i64);
    case DType::u64: return std::string(u64);
    case DType::boolean: return "bool";
    default: return is_signed_integer(dtype) ? "int" : "uint";
  }
}

std::string Language::complete(std::string code) const {
  for (const Preamble& preamble : std::views::reverse(preambles))
    if (code.find(preamble.trigger) != std::string::npos) code.insert(0, preamble.text);
  return code.insert(0, first_lines);
}

Language language_of(const Gpu& gpu) {
  if (gpu.api == Api::cuda) return cuda_language(gpu);
  if (gpu.api == Api::metal) return metal_language(gpu);
  return gpu.api == Api::opencl ? opencl_language(gpu) : glsl_language(gpu);
}

}  // namespace strop::emit::source
