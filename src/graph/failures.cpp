#include "graph/failures.hpp"

namespace strop::graph {

Failure blame(const std::vector<std::string>& sources, Failure failure) {
  if (!sources.empty()) failure.pieces.at(0).insert(0, format("node '{}': ", sources[0]));
  return failure;
}

void refuse_run(const Node& node, const Failure& failure, const Extents& numbers) {
  refuse(Fault::input, "{}", blame(node.sources, failure).sentence(numbers));
}

Failure index_out_of_range(size_t axis) {
  return {{"the index ", format(" is out of range for axis {}, which has the size ", axis), ""}};
}

Failure division_by_zero() { return {{"an integer is divided by zero"}}; }

Failure size_out_of_range(const Index& symbol) {
  const auto [least, greatest] = symbol.bounds();
  if (symbol.is_constant()) return {{"a size is ", format(", but the model was compiled for {}", least)}};
  return {{format("the size '{}' is ", name_of(symbol)),
           format(", but the model was compiled for {0}..{1}. If that is no mistake, compile it with a wider "
                  "range: --dim '{2}={0}..N'",
                  least, greatest, name_of(symbol))}};
}

}  // namespace strop::graph
