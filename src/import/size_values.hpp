#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/builder.hpp"
#include "graph/known_values.hpp"
#include "import/size_arithmetic.hpp"
#include "import/value_ranges.hpp"

namespace strop::import {

/// What an operator allows of a size that only the run knows. The bounds that the graph implies narrow it.
struct SizeLimit {
  int64_t least = 0;
  std::optional<int64_t> most;  ///< without it, and without a bound from the graph, a default
  /// A value beyond `least` or `most` counts as that limit, instead of ending the run.
  bool saturates = false;
};

/// Refuses a tensor of floats where sizes or axes are expected.
void check_integers(const TensorType& type, std::string_view role);

/// The default limit for each of `count` sizes whose product, times `scale`, is a tensor's element count.
int64_t default_size_limit(size_t count, int64_t scale);

/// The elements of tensors that depend on shapes, as expressions over the symbols. It follows the graph's own
/// operations, so no operator needs a second, symbolic translation. The graph may grow between calls.
class SizeValues {
 public:
  using Elements = std::optional<std::vector<Index>>;

  SizeValues(const graph::Graph& graph, graph::KnownValues& known)
      : graph_(graph), known_(known), ranges_(graph) {}

  /// Of integers or booleans, in row-major order. Nothing unless all of them are known.
  Elements elements(graph::ValueId value);
  /// The same, one by one. Refuses a tensor that is no short list.
  std::vector<std::optional<Index>> known_elements(graph::ValueId value);
  /// Every element as one expression over `axis_variables(its shape)`, as for a range of ranged length.
  std::optional<Index> formula(graph::ValueId value);

  /// The elements, with a new symbol for each one that only the run knows and that has none yet. There is one
  /// limit for each element, or one for all. See `default_size_limit` for `scale`.
  std::vector<Index> bind(graph::Builder& builder, graph::ValueId value, std::string_view role,
                          const std::vector<SizeLimit>& limits, int64_t scale);

  /// A constant, or a size as a number, where the value is one. What led to it then need not run.
  graph::ValueId simplified(graph::Builder& builder, graph::ValueId value);

 private:
  struct Derived {
    std::vector<MaybeNumber> table;  ///< of a small tensor with a static shape
    std::optional<Index> formula;
  };
  /// The symbol for `offset` more than the number at some place, clamped to `clamp` if there is one.
  struct Binding {
    Index offset;
    Index symbol;
    std::optional<Interval> clamp;
  };

  const Derived& derived(graph::ValueId value);
  Derived derive(graph::ValueId value);
  MaybeNumber compute(const graph::Node& node, const Coordinates& at);
  MaybeNumber look_up(const graph::Node& node, const graph::Lookup& lookup, const Coordinates& at);
  MaybeNumber reduce(graph::ValueId input, graph::Reduction reduction, const Coordinates& first,
                     const Shape& region);
  /// Of a value that has been derived.
  MaybeNumber read(graph::ValueId value, const Coordinates& at);
  MaybeNumber read_broadcast(graph::ValueId value, Coordinates at);
  MaybeNumber element(graph::ValueId value, int64_t position);
  Index bind_one(graph::Builder& builder, Place place, std::string_view role, const SizeLimit& limit,
                 int64_t fallback);

  const graph::Graph& graph_;
  graph::KnownValues& known_;
  ValueRanges ranges_;
  std::vector<Derived> derived_;  ///< empty for the values that are simply known
  std::multimap<Place, Binding> bindings_;
};

/// Whether a size is 0 or more throughout its symbols' ranges. Where the bounds cannot tell, as for `n - n /
/// 2`, it tries every value, and gives false if there are too many.
bool is_never_negative(const Index& size);

}  // namespace strop::import
