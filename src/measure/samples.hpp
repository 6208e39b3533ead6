#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace strop::measure {

struct Latency {
  double median = 0;
  double p90 = 0;
  double p99 = 0;
  double min = 0;
};

/// Timings in bounded memory, so that millions of short runs do not show in the peak that is reported.
/// Past `capacity`, the percentiles come from evenly spaced samples; the minimum is always exact.
class Samples {
 public:
  explicit Samples(size_t capacity = size_t{1} << 16U) : capacity_(capacity) {}

  void add(double sample);
  [[nodiscard]] int64_t count() const { return count_; }
  /// Needs at least one sample. Percentiles interpolate between neighbours.
  [[nodiscard]] Latency summary() const;

 private:
  size_t capacity_;
  std::vector<double> kept_;
  int64_t count_ = 0;
  int64_t spacing_ = 1;
  double min_ = std::numeric_limits<double>::infinity();
};

}  // namespace strop::measure
