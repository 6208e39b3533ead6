// The simplifier. Each operator takes simplified forms and returns one.
#include "base/index.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "base/arithmetic.hpp"

namespace strop {
namespace {

using Atom = Index::Atom;
using Kind = Index::Kind;
using Term = Index::Term;

std::strong_ordering compare(const Index& a, const Index& b);

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (auto order = std::tie(a.kind, a.name, a.bounds) <=> std::tie(b.kind, b.name, b.bounds); order != 0) {
    return order;
  }
  return std::lexicographical_compare_three_way(a.operands.begin(), a.operands.end(), b.operands.begin(),
                                                b.operands.end(),
                                                [](const Index& x, const Index& y) { return compare(x, y); });
}

std::strong_ordering compare(const Term& a, const Term& b) {
  auto order = compare(*a.atom, *b.atom);
  return order != 0 ? order : a.coefficient <=> b.coefficient;
}

std::strong_ordering compare(const Index& a, const Index& b) {
  if (a.constant() != b.constant()) return a.constant() <=> b.constant();
  return std::lexicographical_compare_three_way(a.terms().begin(), a.terms().end(), b.terms().begin(),
                                                b.terms().end(),
                                                [](const Term& x, const Term& y) { return compare(x, y); });
}

// Bounds are computed in 128 bits and then saturated: no value outside 64 bits is ever meant.
using Wide = __int128;

int64_t saturate(Wide value) {
  constexpr int64_t largest = std::numeric_limits<int64_t>::max();
  return static_cast<int64_t>(std::clamp<Wide>(value, -largest, largest));
}

Interval multiply(Interval a, Interval b) {
  auto [low, high] =
      std::minmax({Wide{a.min} * b.min, Wide{a.min} * b.max, Wide{a.max} * b.min, Wide{a.max} * b.max});
  return {saturate(low), saturate(high)};
}

Index make_atom(Kind kind, std::vector<Index> operands, Interval bounds) {
  if (bounds.min == bounds.max) return bounds.min;
  return Index::sum({{std::make_shared<const Atom>(Atom{kind, {}, std::move(operands), bounds}), 1}});
}

Index make_leaf(Kind kind, std::string name, Interval bounds) {
  ensure(bounds.min <= bounds.max, "a variable has empty bounds");
  if (bounds.min == bounds.max) return bounds.min;
  return Index::sum({{std::make_shared<const Atom>(Atom{kind, std::move(name), {}, bounds}), 1}});
}

Index scale(const Index& index, int64_t factor) {
  std::vector<Term> terms = index.terms();
  for (Term& term : terms) term.coefficient = checked_multiply(term.coefficient, factor);
  return Index::sum(std::move(terms), checked_multiply(index.constant(), factor));
}

Index plain_sum(const Index& a, const Index& b) {
  std::vector<Term> terms = a.terms();
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Index::sum(std::move(terms), checked_add(a.constant(), b.constant()));
}

std::vector<Index> factors_of(const Term& term) {
  if (term.atom->kind == Kind::product) return term.atom->operands;
  return {Index::sum({{term.atom, 1}})};
}

Index monomial(std::vector<Index> factors, int64_t coefficient) {
  if (factors.empty()) return coefficient;
  if (factors.size() == 1) return scale(factors[0], coefficient);
  std::ranges::sort(factors, IndexOrder{});
  Interval bounds{1, 1};
  for (const Index& factor : factors) bounds = multiply(bounds, factor.bounds());
  return scale(make_atom(Kind::product, std::move(factors), bounds), coefficient);
}

bool has_terms(const Index& index, const Index& part) {
  return std::ranges::all_of(part.terms(), [&](const Term& wanted) {
    return std::ranges::any_of(index.terms(), [&](const Term& term) { return compare(term, wanted) == 0; });
  });
}

// c × (a % b) + c × b × (a / b) is c × a. This undoes a split into coordinates that an address flattens
// again.
Index recombine(const Index& index) {
  if (index.terms().size() < 2) return index;
  for (const Term& term : index.terms()) {
    std::vector<Index> factors = factors_of(term);
    for (size_t i = 0; i < factors.size(); ++i) {
      const Atom& atom = *factors[i].as_atom();
      if (atom.kind != Kind::remainder || atom.operands[1].bounds().min < 1) continue;
      std::vector<Index> others = factors;
      others.erase(others.begin() + static_cast<ptrdiff_t>(i));
      Index weight = monomial(others, term.coefficient);
      Index whole = weight * atom.operands[1] * (atom.operands[0] / atom.operands[1]);
      if (whole.is_constant() || !has_terms(index, whole)) continue;
      Index rest = plain_sum(index, -plain_sum(whole, Index::sum({term})));
      return rest + weight * atom.operands[0];
    }
  }
  return index;
}

// index = divisor × whole + rest
struct Split {
  Index whole;
  Index rest;
};

Split split_multiples(const Index& index, int64_t divisor) {
  std::vector<Term> whole;
  std::vector<Term> rest;
  for (const Term& term : index.terms()) {
    if (term.coefficient % divisor == 0) {
      whole.push_back({term.atom, term.coefficient / divisor});
    } else {
      rest.push_back(term);
    }
  }
  return {Index::sum(std::move(whole), floor_divide(index.constant(), divisor)),
          Index::sum(std::move(rest), floor_remainder(index.constant(), divisor))};
}

// A split whose rest provably lies in [0, divisor), which makes it the quotient and remainder.
std::optional<Split> split_cleanly(const Index& index, int64_t divisor) {
  auto [whole, rest] = split_multiples(index, divisor);
  Interval bounds = rest.bounds();
  int64_t carry = floor_divide(bounds.min, divisor);
  if (carry != floor_divide(bounds.max, divisor)) return std::nullopt;
  return Split{whole + carry, rest - checked_multiply(carry, divisor)};
}

// The largest factor of `divisor` by which `index` splits cleanly: (8a + b) / 16 is a / 2 when b < 8.
std::optional<std::pair<int64_t, Split>> split_by_factor(const Index& index, int64_t divisor) {
  std::vector<int64_t> coefficients;
  for (const Term& term : index.terms()) coefficients.push_back(std::abs(term.coefficient));
  std::ranges::sort(coefficients, std::greater{});
  int64_t factor = divisor;
  for (int64_t coefficient : coefficients) {
    factor = std::gcd(factor, coefficient);
    if (factor == 1) break;
    if (auto split = split_cleanly(index, factor)) return std::pair{factor, *split};
  }
  return std::nullopt;
}

Index quotient(const Index& index, int64_t divisor) {
  if (auto split = split_cleanly(index, divisor)) return split->whole;
  auto [whole, rest] = split_multiples(index, divisor);
  if (auto found = split_by_factor(rest, divisor)) {
    return whole + quotient(found->second.whole, divisor / found->first);
  }
  if (const Atom* inner = rest.as_atom();
      inner && inner->kind == Kind::quotient && inner->operands[1].is_constant()) {
    return whole + inner->operands[0] / (inner->operands[1] * divisor);
  }
  Interval bounds = rest.bounds();
  return whole + make_atom(Kind::quotient, {rest, divisor},
                           {floor_divide(bounds.min, divisor), floor_divide(bounds.max, divisor)});
}

Index remainder(const Index& index, int64_t divisor) {
  if (auto split = split_cleanly(index, divisor)) return split->rest;
  Index rest = split_multiples(index, divisor).rest;
  if (auto found = split_by_factor(rest, divisor)) {
    const auto& [factor, split] = *found;
    return remainder(split.whole, divisor / factor) * factor + split.rest;
  }
  if (const Atom* inner = rest.as_atom(); inner && inner->kind == Kind::remainder) {
    const Index& outer = inner->operands[1];
    if (outer.is_constant() && outer.value() % divisor == 0) return remainder(inner->operands[0], divisor);
  }
  return make_atom(Kind::remainder, {rest, divisor}, {0, divisor - 1});
}

// The bounds of a divisor as it acts, where 0 counts as 1.
Interval divisor_bounds(const Index& divisor) {
  Interval bounds = divisor.bounds();
  ensure(bounds.max >= 0, "an index is divided by a negative number");
  return {std::max<int64_t>(bounds.min, 1), std::max<int64_t>(bounds.max, 1)};
}

bool always_below_divisor(const Index& a, const Index& divisor) {
  return a.bounds().min >= 0 && always_at_most(a + 1, divisor);
}

// Keeps the constant outside, so that extremes which differ by a constant share one atom.
Index extreme(Kind kind, const Index& a, const Index& b) {
  const bool swap = compare(a - a.constant(), b - b.constant()) > 0;
  const int64_t shift = (swap ? a : b).constant();
  Index first = (swap ? b : a) - shift;
  Index second = (swap ? a : b) - shift;
  Interval x = first.bounds();
  Interval y = second.bounds();
  Interval bounds = kind == Kind::min ? Interval{std::min(x.min, y.min), std::min(x.max, y.max)}
                                      : Interval{std::max(x.min, y.min), std::max(x.max, y.max)};
  return make_atom(kind, {first, second}, bounds) + shift;
}

// Bounds alone cannot see that `n - min(n, 300)` is never negative, so up to `depth` extremes are replaced by
// their operands. One that raises the sum needs either operand to do, and one that lowers it needs both.
bool is_provably_not_negative(const Index& index, int depth) {
  constexpr size_t most_terms = 4;
  const Interval bounds = index.bounds();
  if (bounds.min >= 0) return true;
  if (depth == 0 || bounds.max < 0 || index.terms().size() > most_terms) return false;
  return std::ranges::any_of(index.terms(), [&](const Term& term) {
    const Atom& atom = *term.atom;
    if (atom.kind != Kind::min && atom.kind != Kind::max) return false;
    const Index rest = plain_sum(index, -Index::sum({term}));
    const auto holds = [&](const Index& operand) {
      return is_provably_not_negative(plain_sum(rest, scale(operand, term.coefficient)), depth - 1);
    };
    const bool raises = (atom.kind == Kind::max) == (term.coefficient > 0);
    return raises ? std::ranges::any_of(atom.operands, holds) : std::ranges::all_of(atom.operands, holds);
  });
}

// Whether `a` can stand for the minimum of both, and `b` for the maximum, without loosening the bounds.
bool is_below(const Index& a, const Index& b) {
  const Interval x = a.bounds();
  const Interval y = b.bounds();
  return x.min <= y.min && x.max <= y.max && always_at_most(a, b);
}

}  // namespace

Index Index::symbol(std::string name, Interval bounds) {
  return make_leaf(Kind::symbol, std::move(name), bounds);
}

Index Index::variable(std::string name, Interval bounds) {
  return make_leaf(Kind::variable, std::move(name), bounds);
}

Index Index::apply(Kind kind, const std::vector<Index>& operands) {
  switch (kind) {
    case Kind::product: return std::accumulate(operands.begin(), operands.end(), Index(1), std::multiplies{});
    case Kind::quotient: return operands.at(0) / operands.at(1);
    case Kind::remainder: return operands.at(0) % operands.at(1);
    case Kind::min: return min(operands.at(0), operands.at(1));
    case Kind::max: return max(operands.at(0), operands.at(1));
    case Kind::symbol:
    case Kind::variable: break;
  }
  bug("a leaf has no operands");
}

constinit const std::vector<Term> Index::no_terms;

Index Index::sum(std::vector<Term> terms, int64_t constant) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare(*a.atom, *b.atom) < 0; });
  for (size_t i = 1; i < terms.size(); ++i) {
    if (compare(*terms[i - 1].atom, *terms[i].atom) != 0) continue;
    terms[i].coefficient = checked_add(terms[i].coefficient, std::exchange(terms[i - 1].coefficient, 0));
  }
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  Index result(constant);
  if (!terms.empty()) result.terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
  return result;
}

int64_t Index::value() const {
  ensure(is_constant(), "a symbolic index was taken for a constant");
  return constant_;
}

Interval Index::bounds() const {
  Wide low = constant_;
  Wide high = constant_;
  for (const Term& term : terms()) {
    Interval part = multiply(term.atom->bounds, {term.coefficient, term.coefficient});
    low += part.min;
    high += part.max;
  }
  return {saturate(low), saturate(high)};
}

const Atom* Index::as_atom() const {
  return constant_ == 0 && terms().size() == 1 && terms()[0].coefficient == 1 ? terms()[0].atom.get()
                                                                              : nullptr;
}

Index& Index::operator+=(const Index& other) { return *this = *this + other; }
Index& Index::operator*=(const Index& other) { return *this = *this * other; }
bool operator==(const Index& a, const Index& b) { return compare(a, b) == 0; }
bool IndexOrder::operator()(const Index& a, const Index& b) const { return compare(a, b) < 0; }

Index operator+(const Index& a, const Index& b) {
  return a.is_constant() || b.is_constant() ? plain_sum(a, b) : recombine(plain_sum(a, b));
}

Index operator-(const Index& a) { return scale(a, -1); }
Index operator-(const Index& a, const Index& b) { return a + -b; }

Index operator*(const Index& a, const Index& b) {
  if (b.is_constant()) return scale(a, b.constant());
  if (a.is_constant()) return scale(b, a.constant());
  Index result = plain_sum(scale(a, b.constant()), scale(b - b.constant(), a.constant()));
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      std::vector<Index> factors = factors_of(x);
      std::ranges::copy(factors_of(y), std::back_inserter(factors));
      result =
          plain_sum(result, monomial(std::move(factors), checked_multiply(x.coefficient, y.coefficient)));
    }
  }
  return result;
}

Index operator/(const Index& a, const Index& b) {
  Interval divisor = divisor_bounds(b);
  if (divisor.min == divisor.max) return quotient(a, divisor.min);
  if (always_below_divisor(a, b)) return 0;
  if (auto exact = divide_exactly(a, b); exact && b.bounds().min > 0) return *exact;
  Interval x = a.bounds();
  return make_atom(Kind::quotient, {a, b},
                   {std::min(floor_divide(x.min, divisor.min), floor_divide(x.min, divisor.max)),
                    std::max(floor_divide(x.max, divisor.min), floor_divide(x.max, divisor.max))});
}

Index operator%(const Index& a, const Index& b) {
  Interval divisor = divisor_bounds(b);
  if (divisor.min == divisor.max) return remainder(a, divisor.min);
  if (always_below_divisor(a, b)) return a;
  if (divide_exactly(a, b)) return 0;
  return make_atom(Kind::remainder, {a, b}, {0, divisor.max - 1});
}

Index min(const Index& a, const Index& b) {
  if (is_below(a, b)) return a;
  return is_below(b, a) ? b : extreme(Kind::min, a, b);
}

Index max(const Index& a, const Index& b) {
  if (is_below(b, a)) return a;
  return is_below(a, b) ? b : extreme(Kind::max, a, b);
}

Index clamp(const Index& value, const Index& low, const Index& high) { return max(min(value, high), low); }
Index ceil_divide(const Index& a, const Index& b) { return (a + b - 1) / b; }

bool always_at_most(const Index& a, const Index& b) {
  return a.bounds().max <= b.bounds().min || is_provably_not_negative(b - a, 2);
}

std::optional<Index> divide_exactly(const Index& a, const Index& b) {
  if (b == 0) return std::nullopt;
  if (a == b) return 1;
  if (!b.is_constant() && (b.terms().size() != 1 || b.constant() != 0)) return std::nullopt;
  const int64_t number = b.is_constant() ? b.constant() : b.terms()[0].coefficient;
  if (number < 0) return divide_exactly(-a, -b);
  if (b.is_constant() ? a.constant() % number != 0 : a.constant() != 0) return std::nullopt;
  const std::vector<Index> wanted = b.is_constant() ? std::vector<Index>{} : factors_of(b.terms()[0]);
  Index result = a.constant() / number;
  for (const Term& term : a.terms()) {
    if (term.coefficient % number != 0) return std::nullopt;
    std::vector<Index> factors = factors_of(term);
    for (const Index& factor : wanted) {
      auto found = std::ranges::find(factors, factor);
      if (found == factors.end()) return std::nullopt;
      factors.erase(found);
    }
    result += monomial(std::move(factors), term.coefficient / number);
  }
  return result;
}

}  // namespace strop
