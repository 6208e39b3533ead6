#include "generate/cpu/winograd_transform.hpp"

#include <array>
#include <cmath>

namespace strop::generate::cpu {
namespace {

constexpr size_t taps = 3;

// The coefficients of Π (u − q²) over the pairs q other than `except`, from the constant term up.
std::vector<double> vanishing_at(const std::vector<double>& pairs, double except) {
  std::vector<double> polynomial{1};
  for (double q : pairs) {
    if (q == except) continue;
    polynomial.insert(polynomial.begin(), 0);
    for (size_t i = 0; i + 1 < polynomial.size(); ++i) polynomial[i] -= q * q * polynomial[i + 1];
  }
  return polynomial;
}

// Σ polynomial[i] × values[first + 2i], where the leading coefficient is 1.
Value every_other(Builder& b, const std::vector<double>& polynomial, const std::vector<Value>& values,
                  size_t first) {
  Value sum = values[first + 2 * (polynomial.size() - 1)];
  for (size_t i = polynomial.size() - 1; i-- > 0;)
    sum = b.multiply_add(values[first + 2 * i], polynomial[i], sum);
  return sum;
}

// For each point, what a filter's taps are multiplied by.
std::vector<std::array<float, taps>> filter_matrix(const std::vector<double>& pairs) {
  std::vector<double> points{0};
  for (double p : pairs) points.insert(points.end(), {p, -p});
  std::vector<std::array<float, taps>> rows;
  for (double point : points) {
    double scale = 1;
    for (double other : points) scale /= other == point ? 1 : point - other;
    rows.push_back({static_cast<float>(scale), static_cast<float>(scale * point),
                    static_cast<float>(scale * point * point)});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

// Four filters at once. Every target's vector has a multiple of four lanes.
using Four = float __attribute__((vector_size(4 * sizeof(float))));

Four dot(const std::array<float, taps>& row, const std::array<Four, taps>& values) {
  return row[0] * values[0] + row[1] * values[1] + row[2] * values[2];
}

}  // namespace

// Rounding errors grow with the coefficients, and points on either side of 1 keep those small.
WinogradTransform::WinogradTransform(int outputs)
    : pairs_(outputs == 2 ? std::vector{1.0} : std::vector{0.625, 1.5}) {}

std::vector<Value> WinogradTransform::of_inputs(Builder& b, const std::vector<Value>& inputs) const {
  const std::vector<double> all = vanishing_at(pairs_, 0);
  std::vector<Value> values{every_other(b, all, inputs, 0)};
  for (double p : pairs_) {
    const std::vector<double> others = vanishing_at(pairs_, p);
    const Value odd = every_other(b, others, inputs, 1);
    const Value even = every_other(b, others, inputs, 2);
    for (double sign : {1, -1}) values.push_back(b.multiply_add(odd, sign * p, even));
  }
  values.push_back(every_other(b, all, inputs, 1));
  return values;
}

std::vector<Value> WinogradTransform::of_products(Builder& b, const std::vector<Value>& products) const {
  std::vector<std::optional<Value>> sums(static_cast<size_t>(outputs()));
  sums.front() = products.front();
  sums.back() = products.back();
  for (size_t pair = 0; pair < pairs_.size(); ++pair) {
    const Value even = b.add(products[2 * pair + 1], products[2 * pair + 2]);
    const Value odd = b.subtract(products[2 * pair + 1], products[2 * pair + 2]);
    for (int power = 0; std::optional<Value>& sum : sums) {
      const Value part = power % 2 == 0 ? even : odd;
      const double factor = std::pow(pairs_[pair], power++);
      sum = sum ? b.multiply_add(part, factor, *sum) : b.multiply(part, factor);
    }
  }
  std::vector<Value> results;
  results.reserve(sums.size());
  for (const std::optional<Value>& sum : sums) results.push_back(sum.value_or(Value{}));
  return results;
}

void WinogradTransform::pack_filters(const ConstantMatrix& filters, int64_t block_width, int64_t panel_width,
                                     std::span<float> packed) const {
  const std::vector<std::array<float, taps>> matrix = filter_matrix(pairs_);
  const int64_t channels = filters.depth() / int64_t{taps * taps};
  const int64_t point_stride = channels * block_width;

  const auto pack_four = [&](int64_t channel, int64_t first, float* out) {
    std::array<std::array<Four, taps>, taps> filter{};
    for (int64_t row = channel * int64_t{taps * taps}; auto& line : filter) {
      for (Four& tap : line) {
        for (int i = 0; i < 4 && first + i < filters.columns; ++i) tap[i] = filters.at(row, first + i);
        ++row;
      }
    }
    for (const auto& down : matrix) {
      std::array<Four, taps> line{};
      for (size_t x = 0; x < taps; ++x) line[x] = dot(down, {filter[0][x], filter[1][x], filter[2][x]});
      for (const auto& across : matrix) {
        const Four value = dot(across, line);
        std::memcpy(out, &value, sizeof value);
        out += point_stride;
      }
    }
  };

  for (int64_t panel = 0; panel < filters.columns; panel += panel_width) {
    float* start = packed.data() + panel / block_width * point_stride * points() * points() +
                   panel % block_width * channels;
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t within = 0; within < panel_width; within += 4) {
        pack_four(channel, panel + within, start + channel * panel_width + within);
      }
    }
  }
}

}  // namespace strop::generate::cpu
