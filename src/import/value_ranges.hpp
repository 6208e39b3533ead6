#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace strop::import {

/// Both ends included. They may be infinite.
struct ValueRange {
  double low = 0;
  double high = 0;
};

/// The range of each tensor's elements, by interval arithmetic. It disregards NaN and the overflow of wide
/// integers, so it serves for bounds that the run checks, and proves nothing. The graph may grow between
/// calls.
class ValueRanges {
 public:
  explicit ValueRanges(const graph::Graph& graph) : graph_(graph) {}

  ValueRange of(graph::ValueId value);

 private:
  ValueRange derive(graph::ValueId value);

  const graph::Graph& graph_;
  std::vector<ValueRange> ranges_;
};

}  // namespace strop::import
