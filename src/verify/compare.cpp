#include "verify/compare.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/elements.hpp"
#include "graph/reference/operations.hpp"

namespace strop::verify {
namespace {

using graph::Tensor;

constexpr double infinity = std::numeric_limits<double>::infinity();
// A tie takes two particular directions to break, so it survives them all once in ten thousand times.
constexpr unsigned most_trials = 32;
// How many times as far as it moved in a trial an element may be off.
constexpr double trial_margin = 4;

struct Tolerance {
  double relative = 0;
  double absolute = 0;  ///< for numbers that the type cannot hold in full
};

Tolerance tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return {1e-4, 2 * std::numeric_limits<float>::min()};
    case DType::f16: return {0x1p-9, 0x1p-24};
    case DType::bf16: return {0x1p-6, 2 * std::numeric_limits<float>::min()};
    case DType::f64: return {1e-11, 2 * std::numeric_limits<double>::min()};
    default: return {};
  }
}

// Two NaNs are alike. Integers are subtracted before they are rounded.
std::vector<double> distances(const Tensor& a, const Tensor& b) {
  if (is_float(a.dtype)) {
    std::vector<double> result = to_doubles(a);
    std::ranges::transform(result, to_doubles(b), result.begin(), [](double x, double y) {
      if (std::isnan(x) || std::isnan(y)) return std::isnan(x) && std::isnan(y) ? 0 : infinity;
      return x == y ? 0 : std::abs(x - y);
    });
    return result;
  }
  std::vector<double> result(static_cast<size_t>(element_count(a.extents)));
  std::ranges::transform(
      graph::widen<graph::Word>(a), graph::widen<graph::Word>(b), result.begin(),
      [&](graph::Word x, graph::Word y) {
        return static_cast<double>(graph::reference::is_less(x, y, a.dtype) ? y - x : x - y);
      });
  return result;
}

// The lower quartile, so that the huge numbers of a mask do not hide a fault in the rest.
double typical_magnitude(const std::vector<double>& elements) {
  std::vector<double> magnitudes;
  for (const double element : elements) {
    if (std::isnormal(element)) magnitudes.push_back(std::abs(element));
  }
  if (magnitudes.empty()) return 0;
  const auto quartile = magnitudes.begin() + std::ssize(magnitudes) / 4;
  std::ranges::nth_element(magnitudes, quartile);
  return *quartile;
}

std::vector<double> plain_tolerances(const Tensor& expected, DType declared) {
  std::vector<double> tolerances = to_doubles(expected);
  const Tolerance tolerance = tolerance_of(declared);
  const double typical = typical_magnitude(tolerances);
  for (double& each : tolerances)
    each =
        std::isfinite(each) ? tolerance.relative * std::max(std::abs(each), typical) + tolerance.absolute : 0;
  return tolerances;
}

void add_trial(Reference& reference, unsigned trial, const Tensor& expected,
               std::vector<double>& tolerances) {
  try {
    const std::vector<double> moves =
        distances(converted(reference.disturbed(trial), expected.dtype), expected);
    std::ranges::transform(tolerances, moves, tolerances.begin(), [](double tolerance, double move) {
      return std::max(tolerance, trial_margin * move);
    });
  } catch (const Error&) {
    // It moved an index out of range, so the compiled code did not round that way.
    return;
  }
}

std::string element_text(const Tensor& tensor, size_t position) {
  if (is_float(tensor.dtype)) {
    double number = 0;
    read_elements(tensor, position, std::span(&number, 1));
    return std::isnan(number) ? "NaN" : format("{:.{}g}", number, tensor.dtype == DType::f64 ? 17 : 8);
  }
  graph::Word word = 0;
  read_elements(tensor, position, std::span(&word, 1));
  return is_signed_integer(tensor.dtype) ? std::to_string(static_cast<int64_t>(word)) : std::to_string(word);
}

}  // namespace

Element worst_element(const Tensor& found, DType declared, Reference& reference) {
  const Tensor expected = converted(reference.exact(), found.dtype);
  ensure(expected.extents == found.extents, "a value has another shape than its origin");
  const std::vector<double> errors = distances(found, expected);
  std::vector<double> tolerances = plain_tolerances(expected, declared);
  for (unsigned trial = 0; trial < most_trials; ++trial) {
    if (std::ranges::equal(errors, tolerances, std::less_equal{})) break;
    add_trial(reference, trial, expected, tolerances);
  }

  const auto rank = [&](size_t position) {
    return std::pair{Element{errors[position], tolerances[position]}.share(), errors[position]};
  };
  size_t worst = 0;
  for (size_t position = 1; position < errors.size(); ++position) {
    if (rank(position) > rank(worst)) worst = position;
  }
  return {errors[worst], tolerances[worst],
          to_extents(unflatten(static_cast<int64_t>(worst), to_shape(found.extents))),
          element_text(found, worst), element_text(expected, worst)};
}

}  // namespace strop::verify
