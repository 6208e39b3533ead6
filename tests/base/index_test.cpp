#include "base/index.hpp"

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "base/arithmetic.hpp"
#include "base/shape.hpp"

namespace strop {

static void PrintTo(const Index& index, std::ostream* out) { *out << to_string(index); }

namespace {

// Variables a to f: coordinates, signed offsets, and sizes that can and cannot be 0.
constexpr std::array<Interval, 6> ranges{{{0, 7}, {0, 40}, {-9, 12}, {-6, -1}, {1, 6}, {0, 4}}};
using Point = std::array<int64_t, ranges.size()>;

Index variable(size_t i) { return Index::variable(std::string(1, static_cast<char>('a' + i)), ranges.at(i)); }

int64_t value_at(const Index& index, const Point& point) {
  return evaluate(index,
                  [&](const Index::Atom& atom) { return point.at(static_cast<size_t>(atom.name[0] - 'a')); });
}

// A simplified index, and the same arithmetic done directly.
struct Expression {
  Index index;
  std::function<int64_t(const Point&)> direct;
  std::string text;
};

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }

  // Half of the values lie at an end, where wrong bounds show.
  Point point() {
    Point point{};
    for (size_t i = 0; i < point.size(); ++i) {
      const auto [low, high] = ranges.at(i);
      point.at(i) = between(0, 1) == 0 ? between(low, high) : low + between(0, 1) * (high - low);
    }
    return point;
  }

  Expression expression(int depth) {
    if (depth == 0) return between(0, 3) == 0 ? number(between(-20, 20)) : leaf(between(0, 5));
    const Expression a = expression(depth - 1);
    const auto other = [&] { return expression(static_cast<int>(between(0, depth - 1))); };
    switch (between(0, 10)) {
      case 0: return plus(a, other());
      case 1: return combine("-", a, other(), std::minus<>{}, std::minus<>{});
      case 2: return times(a, number(between(-8, 16)));
      case 3: return times(a, expression(0));
      case 4:
      case 5: return over(a, divisor());
      case 6: return modulo(a, divisor());
      case 7:
        return combine("min", a, other(), &strop::min, [](int64_t x, int64_t y) { return std::min(x, y); });
      case 8:
        return combine("max", a, other(), &strop::max, [](int64_t x, int64_t y) { return std::max(x, y); });
      case 9: return plus(times(a, number(4 * between(1, 4))), leaf(0));
      default: {
        const Expression by = divisor();
        return times(plus(times(over(a, by), by), plus(modulo(a, by), other())), expression(0));
      }
    }
  }

 private:
  static Expression number(int64_t value) {
    return {value, [value](const Point&) { return value; }, std::to_string(value)};
  }

  static Expression leaf(int64_t which) {
    const auto i = static_cast<size_t>(which);
    return {variable(i), [i](const Point& point) { return point.at(i); }, to_string(variable(i))};
  }

  static Expression combine(const std::string& sign, const Expression& a, const Expression& b,
                            const std::function<Index(const Index&, const Index&)>& symbolic,
                            const std::function<int64_t(int64_t, int64_t)>& direct) {
    return {symbolic(a.index, b.index),
            [direct, x = a.direct, y = b.direct](const Point& point) { return direct(x(point), y(point)); },
            "(" + a.text + " " + sign + " " + b.text + ")"};
  }

  static Expression plus(const Expression& a, const Expression& b) {
    return combine("+", a, b, std::plus<>{}, std::plus<>{});
  }

  static Expression times(const Expression& a, const Expression& b) {
    return combine("*", a, b, std::multiplies<>{}, std::multiplies<>{});
  }

  static Expression over(const Expression& a, const Expression& b) {
    return combine("/", a, b, std::divides<>{},
                   [](int64_t x, int64_t y) { return floor_divide(x, std::max<int64_t>(y, 1)); });
  }

  static Expression modulo(const Expression& a, const Expression& b) {
    return combine("%", a, b, std::modulus<>{},
                   [](int64_t x, int64_t y) { return floor_remainder(x, std::max<int64_t>(y, 1)); });
  }

  Expression divisor() {
    Expression size = leaf(between(4, 5));
    switch (between(0, 7)) {
      case 0: return size;
      case 1: return times(size, number(between(2, 4)));
      case 2: return plus(size, number(between(1, 3)));
      case 3:
      case 4: return number(8 * between(1, 4));
      default: return number(between(1, 12));
    }
  }

  std::mt19937_64 engine_;
};

TEST(Index, SimplifyingKeepsTheValueAndTheBoundsHold) {
  for (uint64_t seed = 0; seed < 6000; ++seed) {
    Random random(seed);
    const Expression expression = random.expression(1 + static_cast<int>(seed % 4));
    SCOPED_TRACE(expression.text + " became " + to_string(expression.index));
    const Interval bounds = expression.index.bounds();
    for (int trial = 0; trial < 24; ++trial) {
      const Point point = random.point();
      const int64_t expected = expression.direct(point);
      ASSERT_EQ(value_at(expression.index, point), expected);
      ASSERT_TRUE(bounds.min <= expected && expected <= bounds.max) << expected;
    }
  }
}

TEST(Index, SubstitutingIsEvaluatingAtTheSubstitutedValues) {
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    Random random(seed);
    const Expression outer = random.expression(3);
    std::vector<Index> variables;
    std::vector<Index> values;
    for (size_t i = 0; i < ranges.size(); ++i) {
      const auto [low, high] = ranges.at(i);
      const Index free = random.expression(1).index;
      variables.push_back(variable(i));
      values.push_back(random.between(0, 1) == 0 ? clamp(free, low, high) : free % (high - low + 1) + low);
    }
    const Index substituted = substitute(outer.index, variables, values);
    for (int trial = 0; trial < 8; ++trial) {
      const Point point = random.point();
      Point inner{};
      for (size_t i = 0; i < inner.size(); ++i) inner.at(i) = value_at(values[i], point);
      ASSERT_EQ(value_at(substituted, point), outer.direct(inner)) << "seed " << seed;
    }
  }
}

TEST(Index, WhatIsProvedIsTrue) {
  int orders = 0;
  int quotients = 0;
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    Random random(seed);
    const Index a = random.expression(2).index;
    const Index b = random.expression(static_cast<int>(seed % 3)).index;
    const bool ordered = always_at_most(a, b);
    const Index product = seed % 2 == 0 ? a * b : a;
    const std::optional<Index> quotient = divide_exactly(product, b);
    orders += ordered ? 1 : 0;
    quotients += quotient ? 1 : 0;
    for (int trial = 0; trial < 8; ++trial) {
      const Point point = random.point();
      ASSERT_TRUE(!ordered || value_at(a, point) <= value_at(b, point)) << "seed " << seed;
      ASSERT_TRUE(!quotient || value_at(*quotient, point) * value_at(b, point) == value_at(product, point))
          << "seed " << seed;
    }
  }
  EXPECT_GT(orders, 100);
  EXPECT_GT(quotients, 100);
}

TEST(Index, FlattenAndUnflattenCancel) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    Random random(seed);
    Shape shape;
    Coordinates coordinates;
    for (int64_t axis = random.between(1, 5); axis > 0; --axis) {
      shape.emplace_back(random.between(1, 12));
      coordinates.push_back(Index::variable(format("i{}", axis), {0, shape.back().value() - 1}));
    }
    const Index position = Index::variable("p", {0, element_count(shape).value() - 1});
    ASSERT_EQ(unflatten(flatten(coordinates, shape), shape), coordinates) << to_string(shape);
    ASSERT_EQ(flatten(unflatten(position, shape), shape), position) << to_string(shape);
  }
}

TEST(Index, UnflatteningBySymbolsGivesTheCoordinatesBack) {
  const Shape shape{3, variable(4), 1, variable(4) + 1};
  const Coordinates coordinates = unflatten(variable(1), shape);
  for (int64_t size = 1; size <= 3; ++size) {
    for (int64_t position = 0; position < 3 * size * (size + 1); ++position) {
      const Point point{0, position, 0, -1, size, 0};
      EXPECT_EQ(value_at(coordinates[0], point), position / (size + 1) / size);
      EXPECT_EQ(value_at(coordinates[1], point), position / (size + 1) % size);
      EXPECT_EQ(value_at(coordinates[3], point), position % (size + 1));
    }
  }
  EXPECT_EQ(flatten(coordinates, shape), variable(1));
}

TEST(Index, DivisionDropsWhatCannotReachTheDivisor) {
  const Index a = Index::variable("a", {0, 99});
  const Index b = Index::variable("b", {0, 7});
  EXPECT_EQ((8 * a + b) / 8, a);
  EXPECT_EQ((8 * a + b) % 8, b);
  EXPECT_EQ((8 * a + b) / 16, a / 2);
  EXPECT_EQ((8 * a + b) % 16, a % 2 * 8 + b);
  EXPECT_EQ(a / 3 / 4, a / 12);
  EXPECT_EQ(a % 12 % 4, a % 4);
}

TEST(Index, AQuotientAndItsRemainderRecombine) {
  const Index m = Index::variable("m", {0, 999});
  for (const Index& width : {Index(14), Index::symbol("W", {1, 64}), Index::symbol("W", {1, 64}) + 2}) {
    EXPECT_EQ(m / width * width + m % width, m);
    EXPECT_EQ(m / width * width * 16 + 5 + m % width * 16, 16 * m + 5);
  }
}

TEST(Index, DivisionRoundsDown) {
  EXPECT_EQ(Index(-7) / 2, -4);
  EXPECT_EQ(Index(-7) % 2, 1);
  EXPECT_EQ(ceil_divide(Index(-7), Index(2)), -3);
}

TEST(Index, BoundsDecideExtremes) {
  const Index n = Index::symbol("n", {1, 8});
  EXPECT_EQ(min(n, 8), n);
  EXPECT_EQ(max(n, n + 1), n + 1);
  EXPECT_EQ(min(n + 3, 7) - min(n, 4), 3);
  EXPECT_EQ(Index::symbol("one", {1, 1}), 1);
}

TEST(Index, ProofsSeeThroughExtremes) {
  const Index n = Index::symbol("n", {0, 1000});
  const Index few = min(n, 300);
  EXPECT_TRUE(always_at_most(0, min(few, n - few)));
  EXPECT_FALSE(always_at_most(n, few));
  EXPECT_TRUE(min(few, n) == few);
  EXPECT_EQ(max(n - few, 0).bounds().min, 0);
}

TEST(Index, PrintsAsArithmetic) {
  const Index n = Index::symbol("n", {1, 8});
  EXPECT_EQ(to_string(3 - 2 * n), "-2*n + 3");
  EXPECT_EQ(to_string((n + 1) / 2), "((n + 1) / 2)");
}

TEST(Index, RefusesOverflow) { EXPECT_THROW(Index(int64_t{1} << 40U) * (int64_t{1} << 40U), Error); }

}  // namespace
}  // namespace strop
