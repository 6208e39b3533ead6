#pragma once

#include <cstdint>

#include "base/error.hpp"

namespace strop {

constexpr int64_t floor_divide(int64_t a, int64_t positive) {
  return a / positive - (a % positive < 0 ? 1 : 0);
}
constexpr int64_t floor_remainder(int64_t a, int64_t positive) {
  return a % positive + (a % positive < 0 ? positive : 0);
}
constexpr int64_t ceil_divide(int64_t a, int64_t positive) {
  return a / positive + (a % positive > 0 ? 1 : 0);
}
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_divide(a, multiple) * multiple; }

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum))
    refuse(Fault::model, "a size is too large: {} + {} overflows", a, b);
  return sum;
}

inline int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    refuse(Fault::model, "a size is too large: {} * {} overflows", a, b);
  }
  return product;
}

}  // namespace strop
