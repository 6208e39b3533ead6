#include "generate/case.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "graph/elements.hpp"
#include "graph/passes/layout.hpp"

namespace strop::testing {

using graph::Scalar;
using graph::Tensor;
using graph::ValueId;

Index Case::size(const std::string& name, int64_t least, int64_t most, int64_t dynamic_one_in) {
  const int64_t number = random.between(least, most);
  return random.one_in(dynamic_one_in) ? Index::symbol(name, {least, std::max(number, least + 2)}) : number;
}

ValueId Case::input(const Shape& shape, DType dtype) {
  if (feeds_halves && dtype == DType::f32) return b.cast(input(shape, DType::f16), dtype);
  return b.input(format("x{}", graph.inputs.size()), {dtype, shape});
}

Tensor Case::tensor(const Extents& extents) {
  if (precision == Precision::f32) return random.tensor(extents);
  std::vector<double> values = to_doubles(random.tensor(extents));
  for (double& value : values) value = std::round(16 * value) / 16;
  return graph::from_doubles(DType::f32, extents, values);
}

Tensor Case::codes(DType dtype, const Extents& extents, Interval range) {
  std::vector<double> values(static_cast<size_t>(element_count(extents)));
  for (double& value : values) {
    const int64_t code =
        random.one_in(3) ? random.among({range.min, range.max}) : random.between(range.min, range.max);
    value = static_cast<double>(code);
  }
  return graph::from_doubles(dtype, extents, values);
}

ValueId Case::constant(const Shape& shape) { return b.constant(tensor(to_extents(shape))); }

ValueId Case::image(const Shape& shape, DType dtype) {
  if (random.one_in(4)) return input(shape, dtype);
  Shape fed = shape;
  std::rotate(fed.begin() + 1, fed.begin() + 2, fed.end());
  graph::AxisOrder back = graph::row_major(shape.size());
  std::rotate(back.begin() + 1, back.end() - 1, back.end());
  return b.transpose(input(fed, dtype), back);
}

ValueId Case::maybe_prologue(ValueId value) {
  if (!random.one_in(3)) return value;
  return b.map({value}, [](const std::vector<Scalar>& x) { return x[0] * 0.5 + 0.25; });
}

ValueId Case::maybe_epilogue(ValueId value, size_t axis) {
  const Shape shape = b.shape(value);
  const auto add = [](const std::vector<Scalar>& x) { return x[0] + x[1]; };
  if (random.one_in(2) && shape[axis].is_constant()) {
    Shape bias(shape.size(), 1);
    bias[axis] = shape[axis];
    value = b.map({value, constant(bias)}, add);
  }
  if (random.one_in(3) && is_static(shape))
    value = b.map({value, axis == 1 && shape.size() > 2 ? image(shape) : input(shape)}, add);
  if (random.one_in(2))
    value = b.map({value}, [](const std::vector<Scalar>& x) { return clamp(x[0], -1, 6); });
  return value;
}

void Case::output_image(ValueId value) {
  b.output("y", random.one_in(4) ? value : b.transpose(value, graph::channels_last(b.shape(value).size())));
}

Case::Geometry Case::geometry(size_t rank, int64_t largest, int64_t size) {
  Geometry result;
  for (size_t i = 0; i < rank; ++i) {
    graph::WindowAxis axis{size};
    if (size == 0)
      axis = {random.among<int64_t>({1, 2, 3, 3, 5}), random.among<int64_t>({1, 1, 2, 3}),
              random.among<int64_t>({1, 1, 1, 2})};
    const int64_t span = (axis.size - 1) * axis.dilation + 1;
    const int64_t before = size == 1 ? 0 : random.between(0, span - 1);
    const int64_t after = size == 1 ? 0 : random.between(0, span - 1);
    const int64_t least = std::max<int64_t>(span - before - after, 1);
    axis.padding = before;
    result.window.push_back(axis);
    result.input.push_back(this->size(format("side{}", i), least, least + largest, 8));
    result.output.push_back((result.input.back() + before + after - span) / axis.stride + 1);
  }
  return result;
}

}  // namespace strop::testing
