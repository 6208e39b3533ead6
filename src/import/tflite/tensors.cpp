#include "import/tflite/tensors.hpp"

#include <algorithm>
#include <cmath>

#include "base/limits.hpp"
#include "import/tflite/sparse.hpp"

namespace strop::import::tflite {
namespace {

using schema::TensorType;

template <class... Args>
[[noreturn]] void refuse_tensor(Fault fault, const schema::Tensor& tensor, std::string_view pattern,
                                const Args&... arguments) {
  refuse(fault, "the tensor '{}' {}", text_of(tensor.name()), format(pattern, arguments...));
}

int64_t bits_of(const schema::Tensor& tensor) {
  if (tensor.type() == TensorType::INT2) return 2;
  return tensor.type() == TensorType::INT4 || tensor.type() == TensorType::UINT4
             ? 4
             : 8 * size_of(dtype_of(tensor));
}

// Each byte's lowest bits come first.
Bytes unpacked(const Bytes& packed, unsigned bits, bool is_signed) {
  const size_t per_byte = 8 / bits;
  Bytes codes = Bytes::allocate(packed.size() * per_byte);
  const unsigned sign = is_signed ? 1U << (bits - 1) : 0;
  for (size_t i = 0; i < codes.size(); ++i) {
    const unsigned code = (std::to_integer<unsigned>(packed.data()[i / per_byte]) >> (i % per_byte * bits)) &
                          ((1U << bits) - 1);
    codes.writable()[i] = static_cast<std::byte>((code ^ sign) - sign);
  }
  return codes;
}

}  // namespace

DType dtype_of(const schema::Tensor& tensor) {
  switch (tensor.type()) {
    case TensorType::FLOAT32: return DType::f32;
    case TensorType::FLOAT16: return DType::f16;
    case TensorType::BFLOAT16: return DType::bf16;
    case TensorType::FLOAT64: return DType::f64;
    case TensorType::INT2:
    case TensorType::INT4:
    case TensorType::INT8: return DType::i8;
    case TensorType::INT16: return DType::i16;
    case TensorType::INT32: return DType::i32;
    case TensorType::INT64: return DType::i64;
    case TensorType::UINT4:
    case TensorType::UINT8: return DType::u8;
    case TensorType::UINT16: return DType::u16;
    case TensorType::UINT32: return DType::u32;
    case TensorType::UINT64: return DType::u64;
    case TensorType::BOOL: return DType::boolean;
    default: break;
  }
  const std::string name = schema::EnumNameTensorType(tensor.type());
  refuse_tensor(Fault::unsupported, tensor, "has the type {}, which is not supported there",
                name.empty() ? std::to_string(static_cast<int>(tensor.type())) : name);
}

Extents extents_of(const schema::Tensor& tensor) {
  if (count_of(tensor.shape()) > limits::rank)
    refuse_tensor(Fault::unsupported, tensor, "has {} axes, and the limit is {}", count_of(tensor.shape()),
                  limits::rank);
  Extents extents = integers_of(tensor.shape());
  if (std::ranges::any_of(extents, [](int64_t extent) { return extent < 0; }))
    refuse_tensor(Fault::model, tensor, "has a negative size: [{}]", join(extents, ", "));
  return extents;
}

std::optional<Codes> codes_of(const schema::Tensor& tensor) {
  const schema::QuantizationParameters* stored = tensor.quantization();
  if (stored == nullptr || tensor.type() == TensorType::COMPLEX64) return std::nullopt;
  const DType dtype = dtype_of(tensor);
  if (is_float(dtype) || dtype == DType::boolean) return std::nullopt;
  if (stored->details_type() != 0) {
    refuse_tensor(Fault::unsupported, tensor,
                  "is quantised by blocks or in a custom way. Quantise it per tensor or per channel");
  }
  Codes codes{list_of<double>(stored->scale()), list_of<double>(stored->zero_point())};
  // Converters give a tensor that is not quantised the scale 0.
  if (codes.scales.empty() || codes.scales == std::vector{0.0}) return std::nullopt;
  const auto [least, greatest] = code_range(size_of(dtype) > 4 ? DType::i32 : dtype);
  for (const double scale : codes.scales) {
    if (!std::isfinite(scale) || scale < 0)
      refuse_tensor(Fault::model, tensor, "has the scale {}, but it must be positive", scale);
  }
  for (const double zero : codes.zero_points) {
    if (zero < static_cast<double>(least) || zero > static_cast<double>(greatest))
      refuse_tensor(Fault::model, tensor, "has the zero point {}, which {} cannot hold", zero, dtype);
  }
  if (codes.zero_points.size() != 1 && codes.zero_points.size() != codes.scales.size())
    refuse_tensor(Fault::model, tensor, "has {} scales, but {} zero points", codes.scales.size(),
                  codes.zero_points.size());
  if (std::ranges::min(codes.zero_points) == std::ranges::max(codes.zero_points)) codes.zero_points.resize(1);
  if (codes.scales.size() == 1) return codes;

  const Extents extents = extents_of(tensor);
  // Some converters give a bias the axis of its filters.
  const int64_t axis = extents.size() == 1 ? 0 : stored->quantized_dimension();
  if (axis < 0 || axis >= std::ssize(extents) ||
      extents[static_cast<size_t>(axis)] != std::ssize(codes.scales)) {
    refuse_tensor(Fault::model, tensor, "has {} scales along axis {}, but its shape is [{}]",
                  codes.scales.size(), axis, join(extents, ", "));
  }
  codes.axis = static_cast<size_t>(axis);
  return codes;
}

std::optional<Quantisation> quantisation_of(const schema::Tensor& tensor) {
  const std::optional<Codes> codes = codes_of(tensor);
  if (!codes || codes->scales.size() != 1 || size_of(dtype_of(tensor)) > 2) return std::nullopt;
  return Quantisation{static_cast<float>(codes->scales[0]), static_cast<int32_t>(codes->zero_points[0])};
}

std::optional<graph::Tensor> read_constant(const File& file, const schema::Tensor& tensor) {
  if (tensor.external_buffer() != 0) {
    refuse_tensor(Fault::unsupported, tensor,
                  "lies in another file. Convert the model with its weights inside");
  }
  Bytes bytes = file.data_of(tensor);
  const Extents extents = extents_of(tensor);
  if (bytes.size() == 0 && tensor.sparsity() == nullptr && std::ranges::count(extents, 0) == 0)
    return std::nullopt;

  const DType dtype = dtype_of(tensor);
  const auto size = static_cast<size_t>(largest_byte_count({dtype, to_shape(extents)}));
  if (size == 0) return graph::Tensor::zeros(dtype, extents);
  const int64_t bits = bits_of(tensor);
  const size_t stored = bytes.size();
  if (bits < 8) bytes = unpacked(bytes, static_cast<unsigned>(bits), is_signed_integer(dtype));
  if (tensor.sparsity() != nullptr) {
    try {
      return densified(*tensor.sparsity(), dtype, extents, bytes);
    } catch (const Error& error) {
      refuse_tensor(error.fault(), tensor, "is sparse, but {}", error.what());
    }
  }
  if (bytes.size() < size) {
    refuse_tensor(Fault::model, tensor, "has only {} bytes for [{}] elements of {} bits. The file is damaged",
                  stored, join(extents, ", "), bits);
  }
  return graph::Tensor{dtype, extents, bytes.slice(0, size)};
}

}  // namespace strop::import::tflite
