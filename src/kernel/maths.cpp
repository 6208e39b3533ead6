// The coefficients are minimax fits over the range that each comment gives.
#include "kernel/maths.hpp"

#include <array>
#include <numbers>
#include <span>

#include "base/error.hpp"

namespace strop::kernel {
namespace {

// Coefficients from the constant term up.
Value polynomial(Builder& b, Value x, std::span<const double> coefficients) {
  Value sum = b.literal(x.type, coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) {
    sum = b.multiply_add(sum, x, b.literal(x.type, coefficients[i]));
  }
  return sum;
}

Value clamp(Builder& b, Value x, double low, double high) {
  return b.apply(ScalarOp::min,
                 {b.apply(ScalarOp::max, {x, b.literal(x.type, low)}), b.literal(x.type, high)});
}

Value if_less(Builder& b, Value x, double limit, Value if_true, Value if_false) {
  return b.apply(ScalarOp::select,
                 {b.apply(ScalarOp::less, {x, b.literal(x.type, limit)}), if_true, if_false});
}

// An exponential as mantissa × power, left unmultiplied so that a caller can fuse the product with a sum.
struct Exponential {
  Value mantissa;
  Value power;
};

enum class Reduction : uint8_t {
  exact,  // ln 2 in two parts
  quick,  // in one: the error grows with |x|, where a sigmoid is flat anyway
};

// exp(sign × x) = 2ⁿ × exp(r), with n the integer nearest to sign × x / ln 2. The power is 2ⁿ⁻¹ and the
// mantissa is doubled, so that n = 128 still has a representable power. The ends of the clamp give 0 and
// infinity.
Exponential exponential(Builder& b, Value x, double sign, Reduction reduction) {
  constexpr double lowest = -87.4;
  constexpr double highest = 89;
  x = sign > 0 ? clamp(b, x, lowest, highest) : clamp(b, x, -highest, -lowest);

  // Adding 1.5 × 2²³ rounds to an integer, and leaves it, with the exponent's bias, in the low bits.
  const Value rounder = b.literal(x.type, 0x1.8p23 + 126);
  const Value rounded = b.multiply_add(x, sign * std::numbers::log2e, rounder);
  const Value power = b.reinterpret(b.shift_left(b.reinterpret(rounded, DType::i32), 23), DType::f32);
  const Value n = b.subtract(rounded, rounder);

  constexpr double ln2_head = 0.693359375;  // so short that n times it is exact
  Value r = b.multiply_add(n, -sign * (reduction == Reduction::exact ? ln2_head : std::numbers::ln2), x);
  if (reduction == Reduction::exact) r = b.multiply_add(n, -sign * (std::numbers::ln2 - ln2_head), r);

  std::array series{1.0,         0.999999705, 0.499991461,
                    0.166676401, 0.041898391, 0.00829022941};  // |r| <= ln 2 / 2
  for (size_t i = 0; i < series.size(); ++i) series[i] *= i % 2 == 1 ? 2 * sign : 2;
  return {polynomial(b, r, series), power};
}

Value exp(Builder& b, Value x) {
  const auto [mantissa, power] = exponential(b, x, 1, Reduction::exact);
  return b.multiply(mantissa, power);
}

Value sigmoid(Builder& b, Value x) {
  const auto [mantissa, power] = exponential(b, x, -1, Reduction::quick);
  const Value one = b.literal(x.type, 1);
  return b.apply(ScalarOp::divide, {one, b.multiply_add(mantissa, power, one)});
}

Value tanh(Builder& b, Value x) {
  constexpr std::array series{1.0, -0.333332993, 0.133319582, -0.053786683, 0.0208053825, -0.00590586587};
  const Value near_zero = b.multiply(x, polynomial(b, b.multiply(x, x), series));  // |x| <= 0.6
  const Value beyond = b.multiply_add(sigmoid(b, b.add(x, x)), 2, b.literal(x.type, -1));
  return if_less(b, b.apply(ScalarOp::abs, {x}), 0.6, near_zero, beyond);
}

Value erf(Builder& b, Value x) {
  constexpr std::array series{1.12837917,    -0.376126271,    0.112836002,   -0.0268544447,
                              0.00518953549, -0.000802084244, 7.88912296e-05};  // |x| <= 1
  constexpr std::array log_erfc{-0.000353716121, -1.12704005,    -0.638225656, -0.103037387,
                                0.0218053269,    -0.00293960941, 0.00018557422};  // 1 <= |x| <= 4
  const Value size = b.apply(ScalarOp::min, {b.apply(ScalarOp::abs, {x}), b.literal(x.type, 4)});
  const Value near_zero = b.multiply(x, polynomial(b, b.multiply(x, x), series));
  const Value beyond = b.subtract(b.literal(x.type, 1), exp(b, polynomial(b, size, log_erfc)));
  return if_less(b, size, 1, near_zero, if_less(b, x, 0, b.apply(ScalarOp::negate, {beyond}), beyond));
}

}  // namespace

std::optional<Value> expand_function(Builder& b, ScalarOp op, const std::vector<Value>& operands) {
  const Value x = operands.at(0);
  const auto expand = [&](Value (*function)(Builder&, Value)) {
    if (x.type.dtype != DType::f32) {
      refuse(Fault::unsupported, "{} is computed in f32 only, and here it has {}", op, x.type.dtype);
    }
    return function(b, x);
  };
  switch (op) {
    case ScalarOp::exp: return expand(exp);
    case ScalarOp::tanh: return expand(tanh);
    case ScalarOp::erf: return expand(erf);
    case ScalarOp::sigmoid: return expand(sigmoid);
    default: return std::nullopt;
  }
}

}  // namespace strop::kernel
