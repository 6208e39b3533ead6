#include "graph/scalar.hpp"

#include "base/error.hpp"
#include "base/overloaded.hpp"

namespace strop::graph {

Scalar operand(int position, DType dtype) { return {dtype, Scalar::Operand{position}}; }
Scalar literal(double value, DType dtype) { return {dtype, Scalar::Literal{value}}; }

Scalar size_value(Index value, DType dtype) {
  constexpr int64_t exact_in_double = int64_t{1} << 53U;
  if (value.is_constant() && value.value() >= -exact_in_double && value.value() <= exact_in_double) {
    return literal(static_cast<double>(value.value()), dtype);
  }
  return {dtype, Scalar::Size{std::move(value)}};
}

Scalar apply(ScalarOp op, std::vector<Scalar> operands) {
  ensure(!converts(op) && std::ssize(operands) == operand_count(op), "wrong operands for a scalar operation");
  const bool selects = op == ScalarOp::select;
  if (selects && operands[0].dtype != DType::boolean) {
    refuse(Fault::model, "select needs a bool condition, but found {}", operands[0].dtype);
  }
  const DType dtype = operands[selects ? 1 : 0].dtype;
  if (operands.back().dtype != dtype) {
    refuse(Fault::model, "{} needs operands of one type, but found {} and {}", op, dtype,
           operands.back().dtype);
  }
  if (!accepts(op, dtype)) {
    refuse(Fault::model, "{} needs {} operand, but found {}", op,
           is_float(dtype) ? "an integer" : "a floating-point", dtype);
  }
  return {compares(op) ? DType::boolean : dtype, Scalar::Apply{op, std::move(operands)}};
}

Scalar cast(Scalar value, DType dtype) {
  if (value.dtype == dtype) return value;
  return {dtype, Scalar::Apply{ScalarOp::cast, {std::move(value)}}};
}

Scalar reinterpret(Scalar value, DType dtype) {
  if (size_of(value.dtype) != size_of(dtype)) {
    refuse(Fault::model, "the bits of {} cannot be read as {}, which has another size", value.dtype, dtype);
  }
  if (value.dtype == DType::boolean || dtype == DType::boolean) return cast(std::move(value), dtype);
  if (value.dtype == dtype) return value;
  return {dtype, Scalar::Apply{ScalarOp::reinterpret, {std::move(value)}}};
}

Scalar operator+(const Scalar& a, const Scalar& b) { return apply(ScalarOp::add, {a, b}); }
Scalar operator-(const Scalar& a, const Scalar& b) { return apply(ScalarOp::subtract, {a, b}); }
Scalar operator*(const Scalar& a, const Scalar& b) { return apply(ScalarOp::multiply, {a, b}); }
Scalar operator/(const Scalar& a, const Scalar& b) { return apply(ScalarOp::divide, {a, b}); }
Scalar operator+(const Scalar& a, double b) { return a + literal(b, a.dtype); }
Scalar operator*(const Scalar& a, double b) { return a * literal(b, a.dtype); }
Scalar operator-(const Scalar& a, double b) { return a - literal(b, a.dtype); }
Scalar operator/(const Scalar& a, double b) { return a / literal(b, a.dtype); }
Scalar operator-(const Scalar& a) { return apply(ScalarOp::negate, {a}); }
Scalar min(const Scalar& a, const Scalar& b) { return apply(ScalarOp::min, {a, b}); }
Scalar max(const Scalar& a, const Scalar& b) { return apply(ScalarOp::max, {a, b}); }

Scalar clamp(const Scalar& value, double low, double high) {
  return min(max(value, literal(low, value.dtype)), literal(high, value.dtype));
}

Scalar less(const Scalar& a, const Scalar& b) { return apply(ScalarOp::less, {a, b}); }
Scalar equal(const Scalar& a, const Scalar& b) { return apply(ScalarOp::equal, {a, b}); }

Scalar select(const Scalar& condition, const Scalar& if_true, const Scalar& if_false) {
  return apply(ScalarOp::select, {condition, if_true, if_false});
}

Scalar operator&(const Scalar& a, const Scalar& b) { return apply(ScalarOp::bit_and, {a, b}); }
Scalar operator|(const Scalar& a, const Scalar& b) { return apply(ScalarOp::bit_or, {a, b}); }
Scalar operator!(const Scalar& a) { return apply(ScalarOp::bit_xor, {a, literal(1, DType::boolean)}); }

Scalar substitute(const Scalar& scalar, const std::vector<Scalar>& operands) {
  if (const auto* form = scalar.as<Scalar::Operand>())
    return operands.at(static_cast<size_t>(form->position));
  const auto* form = scalar.as<Scalar::Apply>();
  if (form == nullptr) return scalar;
  Scalar::Apply replaced{form->op, {}};
  for (const Scalar& part : form->operands) replaced.operands.push_back(substitute(part, operands));
  return {scalar.dtype, std::move(replaced)};
}

std::string to_string(const Scalar& scalar) {
  return std::visit(Overloaded{
                        [](const Scalar::Operand& form) { return format("${}", form.position); },
                        [](const Scalar::Literal& form) { return format("{}", form.value); },
                        [](const Scalar::Size& form) { return format("size({})", form.value); },
                        [&](const Scalar::Apply& form) {
                          const std::string operands = join(form.operands, ", ");
                          return form.op == ScalarOp::cast ? strop::format("{}({})", scalar.dtype, operands)
                                                           : strop::format("{}({})", form.op, operands);
                        },
                    },
                    scalar.form);
}

}  // namespace strop::graph
