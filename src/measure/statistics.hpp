#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace strop::measure {

template <class Range, class Value>
double sum_of(const Range& items, Value value) {
  double sum = 0;
  for (const auto& item : items) sum += std::invoke(value, item);
  return sum;
}

template <class Range, class Value>
double mean_of(const Range& items, Value value) {
  return sum_of(items, value) / static_cast<double>(items.size());
}

/// Of at least one value.
double median_of(std::vector<double> values);

struct ConfidenceInterval {
  double low = 0;
  double high = 0;
};

/// With fewer, not even the least and the greatest hold the median 95 times in 100.
inline constexpr size_t fewest_rounds = 6;

/// Holds the median of what the rounds are drawn from, 95 times in 100, whatever their distribution. They are
/// in the order of time. Neighbours are alike, so many are first gathered into a few dozen runs of
/// neighbours.
ConfidenceInterval median_interval(std::span<const double> rounds);

enum class Difference : uint8_t { none, slower, faster };
/// "no difference", "slower" or "faster".
std::string to_string(Difference difference);

struct Comparison {
  double ratio = 1;
  ConfidenceInterval interval;
  Difference difference = Difference::none;
};

/// Of times that were taken in turns, round by round.
Comparison compare_rounds(std::span<const double> times, std::span<const double> baseline);

}  // namespace strop::measure
