#include "base/dtype.hpp"

#include <array>

namespace strop {
namespace {

enum class Family : uint8_t { real, signed_integer, unsigned_integer };

struct Traits {
  const char* name;
  int64_t bytes;
  Family family;
};

const Traits& traits(DType dtype) {
  using enum Family;
  static constexpr std::array<Traits, dtype_count> table{{{"f32", 4, real},
                                                          {"f16", 2, real},
                                                          {"bf16", 2, real},
                                                          {"f64", 8, real},
                                                          {"i8", 1, signed_integer},
                                                          {"i16", 2, signed_integer},
                                                          {"i32", 4, signed_integer},
                                                          {"i64", 8, signed_integer},
                                                          {"u8", 1, unsigned_integer},
                                                          {"u16", 2, unsigned_integer},
                                                          {"u32", 4, unsigned_integer},
                                                          {"u64", 8, unsigned_integer},
                                                          {"bool", 1, unsigned_integer}}};
  return table.at(static_cast<size_t>(dtype));
}

}  // namespace

int64_t size_of(DType dtype) { return traits(dtype).bytes; }
bool is_float(DType dtype) { return traits(dtype).family == Family::real; }
bool is_signed_integer(DType dtype) { return traits(dtype).family == Family::signed_integer; }
std::string to_string(DType dtype) { return traits(dtype).name; }

}  // namespace strop
