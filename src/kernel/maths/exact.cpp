// The expansions whose results are exact, or rounded once.
#include <cmath>
#include <limits>

#include "kernel/maths/functions.hpp"

namespace strop::kernel::maths {
namespace {

constexpr double positive_infinity = std::numeric_limits<double>::infinity();

// Parts of an f32's bits.
constexpr int single_infinity = 0x7f800000;
constexpr int f16_bias_gap = (127 - 15) << 23;
constexpr int least_normal_f16 = f16_bias_gap + (1 << 23);
constexpr int f16_dropped_bits = 13;
constexpr int bf16_dropped_bits = 16;

constexpr int f16_infinity = 0x7c00;
constexpr int half_sign = 0x8000;

Value any_lane(Term mask) {
  Builder& b = *mask.b;
  return mask.value.type.lanes == 1 ? mask.value : b.cast(b.lane_bits(mask.value), DType::boolean);
}

// Rounds towards zero, and sets the last bit if anything was lost. A second rounding, to fewer bits, then
// gives what a single one would.
Term round_to_odd_single(Term x) {
  const Term nearest = x.to(DType::f32);
  const Term back = nearest.to(DType::f64);
  const Term truncated = nearest.bits() - (abs(back) > abs(x)).to(DType::i32);
  return (truncated | (!equal(back, x)).to(DType::i32)).as(DType::f32);
}

Term drop_bits_to_nearest_even(Term bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

}  // namespace

// Where the last place is worth 1, the addition itself rounds.
Term round(Term x) {
  const double whole_from = std::ldexp(1, x.fraction_bits());
  const Term size = abs(x);
  return select(size < whole_from, with_sign_of((size + whole_from) - whole_from, x), x);
}

Term floor(Term x) {
  const Term nearest = round(x);
  return select(x < nearest, nearest - 1, nearest);
}

// Long division: each round subtracts the divisor times the largest power of two that fits, which is exact.
Term remainder(Term x, Term y) {
  Builder& b = *x.b;
  const Term divisor = abs(y);
  const Term is_defined = (abs(x) < positive_infinity) & (divisor > 0);
  const Term start = select(is_defined, abs(x), x.like(std::numeric_limits<double>::quiet_NaN()));
  const auto goes_on = [&](Term rest) { return (divisor < rest) | equal(divisor, rest); };

  const double exponent_unit = std::ldexp(1, x.fraction_bits());
  const Register left = b.declare(start.value);
  b.repeat_while(any_lane(goes_on(start)), [&] {
    const Term rest = x.with(b.read(left));
    const Term doublings = (rest.bits() - divisor.bits()) & -exponent_unit;
    const Term next = select(goes_on(rest), rest - (divisor.bits() + doublings).as(x.dtype()), rest);
    b.assign(left, next.value);
    return any_lane(goes_on(next));
  });
  return with_sign_of(x.with(b.read(left)), x);
}

Term integer_power(Term base, Term exponent) {
  Builder& b = *base.b;
  const Term is_negative = exponent < 0;
  // Only 1 and -1 have a negative power that is not rounded to 0.
  const Register product = b.declare(select(is_negative & !equal(abs(base), 1), 0, base.like(1)).value);
  const Register square = b.declare(base.value);
  const Term start = select(is_negative, exponent & 1, exponent);
  const Register left = b.declare(start.value);
  b.repeat_while(any_lane(start > 0), [&] {
    const Term so_far = base.with(b.read(product));
    const Term factor = base.with(b.read(square));
    const Term bits = base.with(b.read(left));
    b.assign(product, select(equal(bits & 1, 0), so_far, so_far * factor).value);
    b.assign(square, (factor * factor).value);
    b.assign(left, (bits >> 1).value);
    return any_lane(bits > 1);
  });
  return base.with(b.read(product));
}

// No denormal f32 arises on the way, so flushing them loses no f16.
Term widen(Term x) {
  const Term bits = x.as(DType::u16).to(DType::i32);
  if (x.dtype() == DType::bf16) return (bits << bf16_dropped_bits).as(DType::f32);
  const Term size = bits & (half_sign - 1);
  const Term moved = size << f16_dropped_bits;
  const Term normal = select(size < f16_infinity, moved + f16_bias_gap, moved | single_infinity);
  const Term denormal = (size.to(DType::f32) * 0x1p-24).bits();
  return (select(size < 0x400, denormal, normal) | ((bits & half_sign) << 16)).as(DType::f32);
}

Term narrow(Term x, DType half) {
  x = x.is_single() || size_of(x.dtype()) < 4 ? x.to(DType::f32) : round_to_odd_single(x.to(DType::f64));
  const Term size = abs(x).bits();
  Term result = drop_bits_to_nearest_even(size, bf16_dropped_bits);
  if (half == DType::f16) {
    // The last place of 0.5 is the least f16.
    const Term denormal = (abs(x) + 0.5).bits() - x.like(0.5).bits();
    const Term normal = min(drop_bits_to_nearest_even(size - f16_bias_gap, f16_dropped_bits), f16_infinity);
    result = select(size < least_normal_f16, denormal, normal);
  }
  result = select(size > single_infinity, half == DType::f16 ? 0x7e00 : 0x7fc0, result);
  return (result | ((x.bits() >> 16) & half_sign)).to(DType::u16).as(half);
}

}  // namespace strop::kernel::maths
