#pragma once

#include <cstdint>
#include <string>

namespace strop {

/// Element types. `.strop` files and the C interface hold these numbers: only append.
enum class DType : uint8_t { f32, f16, bf16, f64, i8, i16, i32, i64, u8, u16, u32, u64, boolean };
inline constexpr int dtype_count = 13;

int64_t size_of(DType dtype);
bool is_float(DType dtype);
bool is_signed_integer(DType dtype);
std::string to_string(DType dtype);

}  // namespace strop
