#include "io/array.hpp"

#include <cstring>
#include <functional>

#include "base/half.hpp"
#include "base/limits.hpp"

namespace strop::io {
namespace {

template <class T, class Convert = std::identity>
std::vector<double> widen(const Array& array, Convert convert = {}) {
  std::vector<double> values(array.bytes.size() / sizeof(T));
  for (size_t position = 0; position < values.size(); ++position) {
    T element;
    std::memcpy(&element, array.bytes.data() + position * sizeof(T), sizeof(T));
    values[position] = static_cast<double>(convert(element));
  }
  return values;
}

}  // namespace

size_t byte_count(DType dtype, const Extents& extents, const std::string& file) {
  if (extents.size() > limits::rank)
    refuse(Fault::input, "{} has {} axes, and the limit is {}", file, extents.size(), limits::rank);
  int64_t bytes = size_of(dtype);
  for (const int64_t extent : extents) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) {
      refuse(Fault::input, "{} is damaged: no array has the shape [{}]", file, join(extents, ", "));
    }
  }
  return static_cast<size_t>(bytes);
}

std::vector<double> to_doubles(const Array& array) {
  switch (array.dtype) {
    case DType::f32: return widen<float>(array);
    case DType::f16: return widen<uint16_t>(array, widen_f16);
    case DType::bf16: return widen<uint16_t>(array, widen_bf16);
    case DType::f64: return widen<double>(array);
    case DType::i8: return widen<int8_t>(array);
    case DType::i16: return widen<int16_t>(array);
    case DType::i32: return widen<int32_t>(array);
    case DType::i64: return widen<int64_t>(array);
    case DType::u8:
    case DType::boolean: return widen<uint8_t>(array);
    case DType::u16: return widen<uint16_t>(array);
    case DType::u32: return widen<uint32_t>(array);
    case DType::u64: return widen<uint64_t>(array);
  }
  bug("an unknown element type");
}

}  // namespace strop::io
