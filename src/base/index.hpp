#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace strop {

/// Both ends included.
struct Interval {
  int64_t min = 0;
  int64_t max = 0;
  auto operator<=>(const Interval&) const = default;
};

/// A symbolic integer: a dimension, a coordinate or an address.
///
/// It is always in a simplified form, `constant + Σ coefficient × atom`, with the atoms sorted and distinct.
/// Every variable has known bounds, which the operators use to simplify as they build. `==` compares forms:
/// true means equal for all values, false does not mean different. Division and remainder round down and
/// need a divisor that is never negative; where a symbolic divisor is 0, it counts as 1.
class Index {
 public:
  enum class Kind : uint8_t { symbol, variable, product, quotient, remainder, min, max };
  struct Atom;
  struct Term {
    std::shared_ptr<const Atom> atom;
    int64_t coefficient = 1;
  };

  Index(int64_t constant = 0) : constant_(constant) {}  // NOLINT(*-explicit-*): numbers are indices

  /// A dimension that is bound when the model runs. Its name is an opaque string.
  static Index symbol(std::string name, Interval bounds);
  /// A coordinate or loop counter. Two with the same name and bounds are the same variable.
  static Index variable(std::string name, Interval bounds);
  /// Simplifies `kind` (neither symbol nor variable) applied to `operands`.
  static Index apply(Kind kind, const std::vector<Index>& operands);
  /// Sorts and merges the terms.
  static Index sum(std::vector<Term> terms, int64_t constant = 0);

  [[nodiscard]] int64_t constant() const { return constant_; }
  [[nodiscard]] const std::vector<Term>& terms() const { return terms_ ? *terms_ : no_terms; }
  [[nodiscard]] bool is_constant() const { return !terms_; }
  /// The value of an index that is known to be constant.
  [[nodiscard]] int64_t value() const;
  [[nodiscard]] Interval bounds() const;
  /// The atom, if this is exactly one atom with no coefficient or constant; else null.
  [[nodiscard]] const Atom* as_atom() const;

  Index& operator+=(const Index& other);
  Index& operator*=(const Index& other);
  friend std::strong_ordering operator<=>(const Index& a, const Index& b) = delete;
  friend bool operator==(const Index& a, const Index& b);

 private:
  static const std::vector<Term> no_terms;

  int64_t constant_;
  /// Null for a constant. Copies share them, since passes copy far more indices than they make.
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Index::Atom {
  Kind kind = Kind::variable;
  std::string name;             ///< of a symbol or variable
  std::vector<Index> operands;  ///< none for a symbol or variable, two or more for a product, else two
  Interval bounds;
};

/// An arbitrary but stable order of forms, for sorted containers. It does not compare values.
struct IndexOrder {
  bool operator()(const Index& a, const Index& b) const;
};

Index operator+(const Index& a, const Index& b);
Index operator-(const Index& a, const Index& b);
Index operator-(const Index& a);
Index operator*(const Index& a, const Index& b);
Index operator/(const Index& a, const Index& b);
Index operator%(const Index& a, const Index& b);
Index min(const Index& a, const Index& b);
Index max(const Index& a, const Index& b);
Index clamp(const Index& value, const Index& low, const Index& high);
Index ceil_divide(const Index& a, const Index& b);

/// True only if the bounds prove it.
bool always_at_most(const Index& a, const Index& b);

/// `a / b` if every term of `a` visibly has `b` as a factor.
std::optional<Index> divide_exactly(const Index& a, const Index& b);

/// Replaces symbols and variables, all at once. `replacement` returns nothing for those that stay.
Index substitute(const Index& index,
                 const std::function<std::optional<Index>(const Index::Atom&)>& replacement);
Index substitute(const Index& index, const std::vector<Index>& variables, const std::vector<Index>& values);

int64_t evaluate(const Index& index, const std::function<int64_t(const Index::Atom&)>& value_of);

/// The distinct symbols and variables in `index`.
std::vector<Index> leaves(const Index& index);
bool depends_on(const Index& index, const Index& leaf);

/// What users call a dimension: a symbol's own name, or else the expression.
std::string name_of(const Index& index);
/// Different forms never print alike: variables begin with `$`, and a symbol that is no identifier is quoted.
std::string to_string(const Index& index);

}  // namespace strop
