#include "import/onnx/operators/interpolation.hpp"

#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx {

ValueId with_margin(Node& node, ValueId data, size_t rank) {
  const Shape margin = joined(Shape(node.shape(data).size() - rank, 0), Shape(rank, 1));
  return node.builder().pad(data, margin, margin, 0);
}

ValueId combine_taps(Node& node, ValueId data, const std::vector<Taps>& axes, const Shape& shape,
                     graph::Reduction reduction, std::optional<ValueId> images) {
  graph::Builder& builder = node.builder();
  const size_t rank = node.shape(data).size();
  Shape taps;
  Values indices;
  Values factors{0};
  for (const Taps& axis : axes) {
    const auto spread = [&](ValueId value) {
      Shape own = node.shape(value);
      own.insert(own.begin() + 1, axes.size() - taps.size() - 1, 1);
      return builder.reshape(value, own);
    };
    indices.push_back(spread(axis.positions));
    if (axis.weights) factors.push_back(spread(*axis.weights));
    taps.push_back(node.shape(axis.positions)[0]);
  }
  std::vector<size_t> indexed = axes_between(rank - axes.size(), rank);
  if (images) {
    indexed.push_back(0);
    indices.push_back(*images);
  }
  factors[0] = builder.gather(data, indexed, indices, joined(taps, shape), [&](const Coordinates& at) {
    Coordinates from(at.begin() + std::ssize(axes), at.end());
    from.resize(rank);
    return from;
  });
  if (factors.size() == 1 && element_count(taps) == 1) return builder.reshape(factors[0], shape);
  const ValueId terms = node.map(factors, [](const Scalars& x) {
    Scalar term = x[0];
    for (size_t i = 1; i < x.size(); ++i) term = term * cast(x[i], term.dtype);
    return term;
  });
  return builder.reshape(builder.reduce(terms, reduction, axes_between(0, axes.size())), shape);
}

}  // namespace strop::import::onnx
