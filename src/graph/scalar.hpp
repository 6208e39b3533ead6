#pragma once

#include <string>
#include <variant>
#include <vector>

#include "base/dtype.hpp"
#include "base/index.hpp"
#include "base/scalar_op.hpp"

namespace strop::graph {

/// The expression that a `Map` computes for each element.
struct Scalar {
  struct Operand {
    int position = 0;  ///< among the node's inputs
    bool operator==(const Operand&) const = default;
  };
  struct Literal {
    double value = 0;  ///< rounded to the type where it is used
    bool operator==(const Literal&) const = default;
  };
  /// An expression over the model's symbols, as a number: the divisor of a mean over a dynamic axis.
  struct Size {
    Index value;
    bool operator==(const Size&) const = default;
  };
  struct Apply {
    ScalarOp op = ScalarOp::add;
    std::vector<Scalar> operands;
    bool operator==(const Apply&) const = default;
  };

  DType dtype = DType::f32;
  std::variant<Operand, Literal, Size, Apply> form;
  bool operator==(const Scalar&) const = default;

  template <class Form>
  [[nodiscard]] const Form* as() const {
    return std::get_if<Form>(&form);
  }
};

Scalar operand(int position, DType dtype);
Scalar literal(double value, DType dtype);
Scalar size_value(Index value, DType dtype);
/// Any operation that does not convert. Operands of different types are refused.
Scalar apply(ScalarOp op, std::vector<Scalar> operands);
Scalar cast(Scalar value, DType dtype);
Scalar reinterpret(Scalar value, DType dtype);

Scalar operator+(const Scalar& a, const Scalar& b);
Scalar operator-(const Scalar& a, const Scalar& b);
Scalar operator*(const Scalar& a, const Scalar& b);
Scalar operator/(const Scalar& a, const Scalar& b);
Scalar operator+(const Scalar& a, double b);
Scalar operator-(const Scalar& a, double b);
Scalar operator*(const Scalar& a, double b);
Scalar operator/(const Scalar& a, double b);
Scalar operator-(const Scalar& a);
Scalar min(const Scalar& a, const Scalar& b);
Scalar max(const Scalar& a, const Scalar& b);
Scalar clamp(const Scalar& value, double low, double high);

Scalar less(const Scalar& a, const Scalar& b);
Scalar equal(const Scalar& a, const Scalar& b);
Scalar select(const Scalar& condition, const Scalar& if_true, const Scalar& if_false);
Scalar operator&(const Scalar& a, const Scalar& b);
Scalar operator|(const Scalar& a, const Scalar& b);
/// Of a boolean.
Scalar operator!(const Scalar& a);

/// `scalar` with each operand replaced by the expression at its position.
Scalar substitute(const Scalar& scalar, const std::vector<Scalar>& operands);

std::string to_string(const Scalar& scalar);

}  // namespace strop::graph
