// A map's scalar expression, computed on expressions over the symbols.
#include "import/size_arithmetic.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/overloaded.hpp"
#include "graph/elements.hpp"

namespace strop::import {
namespace {

using graph::Scalar;

constexpr int64_t largest_denominator = int64_t{1} << 40U;

bool is_within(const Index& value, int64_t reach) {
  return value.bounds().min > -reach && value.bounds().max < reach;
}

// Repeated arithmetic can double an expression each time. Past the allowance, the run computes the value.
bool is_small(const Index& index, int& allowance) {
  return std::ranges::all_of(index.terms(), [&](const Index::Term& term) {
    --allowance;
    return allowance >= 0 && std::ranges::all_of(term.atom->operands, [&](const Index& operand) {
             return is_small(operand, allowance);
           });
  });
}

// A float's numerator has fewer bits than its significand. Then rounding never carries a quotient across a
// whole number, so its floor is the fraction's.
bool fits(const Number& number, DType dtype) {
  int allowance = 96;
  if (!is_small(number.value, allowance) || !is_small(number.denominator, allowance)) return false;
  if (number.base) return number.value == 0 || dtype == DType::i64;
  if (dtype == DType::f16 || dtype == DType::bf16) return false;
  if (is_float(dtype)) {
    return is_within(number.value, int64_t{1} << (dtype == DType::f32 ? 24U : 53U)) &&
           is_within(number.denominator, largest_denominator);
  }
  const auto [low, high] = number.value.bounds();
  return (number.value.is_constant() || is_within(number.value, int64_t{1} << 62U)) &&
         static_cast<double>(low) >= identity_of(graph::Reduction::max, dtype) &&
         static_cast<double>(high) <= identity_of(graph::Reduction::min, dtype);
}

Number fraction(const Index& numerator, const Index& denominator) {
  if (const std::optional<Index> whole = divide_exactly(numerator, denominator)) return {*whole};
  if (!denominator.is_constant()) return {numerator, denominator};
  int64_t common = std::gcd(denominator.value(), numerator.constant() % denominator.value());
  for (const Index::Term& term : numerator.terms()) common = std::gcd(common, term.coefficient % common);
  return {numerator / common, denominator / common};
}

Index magnitude(const Index& a) { return max(max(a, -a), 0); }
Index is_less(const Index& a, const Index& b) {
  if (always_at_most(b, a)) return 0;
  return always_at_most(a + 1, b) ? 1 : clamp(b - a, 0, 1);
}

// Index division rounds down, and a tensor's towards zero.
Index truncated(const Index& a, const Index& positive) {
  if (const std::optional<Index> exact = divide_exactly(a, positive)) return *exact;
  return max(a, 0) / positive - max(-a, 0) / positive;
}

// A divisor that can be 0 is left to the run, which reports it.
MaybeNumber divide(ScalarOp op, const Number& a, const Number& b, DType dtype) {
  if (b.value.bounds().min <= 0 && b.value.bounds().max >= 0) return std::nullopt;
  const int64_t sign = b.value.bounds().min > 0 ? 1 : -1;
  const Index positive = b.value * sign;
  if (op == ScalarOp::remainder) {
    if (!a.is_whole() || !b.is_whole()) return std::nullopt;
    return Number{max(a.value, 0) % positive - max(-a.value, 0) % positive};
  }
  if (!is_float(dtype)) return Number{truncated(a.value, positive) * sign};
  return fraction(a.value * b.denominator * sign, a.denominator * positive);
}

MaybeNumber convert(const Number& a, DType from, DType to) {
  if (a.base) return to == DType::i64 && from != DType::u64 ? MaybeNumber(a) : std::nullopt;
  if (to == DType::boolean) return Number{min(magnitude(a.value), 1)};
  if (!is_float(to)) return Number{truncated(a.value, a.denominator)};
  return a.is_rounded() ? std::nullopt : MaybeNumber(a);
}

MaybeNumber choose(const MaybeNumber& condition, const MaybeNumber& a, const MaybeNumber& b) {
  if (!condition || !condition->is_whole()) return std::nullopt;
  const Index& holds = condition->value;
  if (holds.is_constant()) return holds == 0 ? b : a;
  if (!a || !b || !a->is_whole() || !b->is_whole()) return std::nullopt;
  const Interval x = a->value.bounds();
  const Interval y = b->value.bounds();
  return Number{
      clamp(b->value + holds * (a->value - b->value), std::min(x.min, y.min), std::max(x.max, y.max))};
}

// `start + 4 - start` is 4, whatever `start` is.
MaybeNumber offset(ScalarOp op, const Number& a, const Number& b) {
  if (op == ScalarOp::add && !(a.base && b.base))
    return Number{a.value + b.value, 1, a.base ? a.base : b.base};
  if (op == ScalarOp::subtract && !b.base) return Number{a.value - b.value, 1, a.base};
  if (op == ScalarOp::subtract && a.base == b.base) return Number{a.value - b.value};
  if ((op == ScalarOp::multiply || op == ScalarOp::divide) && !b.base && b.value == 1) return a;
  return std::nullopt;
}

MaybeNumber combine(ScalarOp op, const Number& a, const Number& b, DType dtype) {
  if (a.base || b.base) return offset(op, a, b);
  if (op == ScalarOp::negate) return Number{-a.value, a.denominator};
  if (op == ScalarOp::abs) return Number{magnitude(a.value), a.denominator};
  if (op == ScalarOp::floor) return Number{a.value / a.denominator};
  if (a.is_rounded() || b.is_rounded()) return std::nullopt;

  const Index common = max(a.denominator, b.denominator);
  const Index x = a.value * (common / a.denominator);
  const Index y = b.value * (common / b.denominator);
  const bool is_logic = dtype == DType::boolean;
  switch (op) {
    case ScalarOp::add: return fraction(x + y, common);
    case ScalarOp::subtract: return fraction(x - y, common);
    case ScalarOp::multiply: return fraction(a.value * b.value, a.denominator * b.denominator);
    case ScalarOp::divide:
    case ScalarOp::remainder: return divide(op, a, b, dtype);
    case ScalarOp::min: return fraction(min(x, y), common);
    case ScalarOp::max: return fraction(max(x, y), common);
    case ScalarOp::less: return Number{is_less(x, y)};
    case ScalarOp::equal: return Number{1 - max(is_less(x, y), is_less(y, x))};
    case ScalarOp::bit_and: return is_logic ? MaybeNumber(Number{min(x, y)}) : std::nullopt;
    case ScalarOp::bit_or: return is_logic ? MaybeNumber(Number{max(x, y)}) : std::nullopt;
    case ScalarOp::bit_xor: return is_logic ? MaybeNumber(Number{magnitude(x - y)}) : std::nullopt;
    default: return std::nullopt;
  }
}

// False and anything is false; true or anything is true.
bool decides(ScalarOp op, const MaybeNumber& side) {
  return side && side->is_whole() &&
         ((op == ScalarOp::bit_and && side->value == 0) || (op == ScalarOp::bit_or && side->value == 1));
}

MaybeNumber result_of(const Scalar::Apply& form, DType dtype, const std::vector<MaybeNumber>& operands) {
  std::vector<MaybeNumber> x;
  for (const Scalar& operand : form.operands) x.push_back(evaluate(operand, operands));
  try {
    if (form.op == ScalarOp::select) return choose(x[0], x[1], x[2]);
    for (const MaybeNumber& side : x) {
      if (dtype == DType::boolean && decides(form.op, side)) return side;
    }
    if (!x.front() || !x.back()) return std::nullopt;
    if (form.op == ScalarOp::cast) return convert(*x[0], form.operands[0].dtype, dtype);
    return combine(form.op, *x.front(), *x.back(), dtype);
  } catch (const Error&) {
    // An index refuses to overflow, but a tensor's integers wrap.
    return std::nullopt;
  }
}

}  // namespace

bool Number::is_rounded() const {
  return !denominator.is_constant() || !std::has_single_bit(static_cast<uint64_t>(denominator.value()));
}

MaybeNumber number_of(double value, DType dtype) {
  if (!is_float(dtype)) {
    const auto whole = static_cast<int64_t>(graph::to_word(value, dtype));
    return whole < 0 && dtype == DType::u64 ? std::nullopt : MaybeNumber(Number{whole});
  }
  graph::narrow(dtype, std::span(&value, 1));
  for (int64_t denominator = 1; denominator < largest_denominator; denominator *= 2) {
    const double numerator = value * static_cast<double>(denominator);
    if (!std::isfinite(numerator) || std::abs(numerator) >= 0x1p53) break;
    if (numerator != std::floor(numerator)) continue;
    const Number number{static_cast<int64_t>(numerator), denominator};
    return fits(number, dtype) ? MaybeNumber(number) : std::nullopt;
  }
  return std::nullopt;
}

MaybeNumber evaluate(const Scalar& scalar, const std::vector<MaybeNumber>& operands) {
  const MaybeNumber result = std::visit(
      Overloaded{
          [&](const Scalar::Operand& form) { return operands.at(static_cast<size_t>(form.position)); },
          [&](const Scalar::Literal& form) { return number_of(form.value, scalar.dtype); },
          [](const Scalar::Size& form) { return MaybeNumber(Number{form.value}); },
          [&](const Scalar::Apply& form) { return result_of(form, scalar.dtype, operands); },
      },
      scalar.form);
  return result && fits(*result, scalar.dtype) ? result : std::nullopt;
}

}  // namespace strop::import
