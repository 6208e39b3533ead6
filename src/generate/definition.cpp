#include "generate/definition.hpp"

#include "base/overloaded.hpp"
#include "generate/window.hpp"

namespace strop::generate {

Shape domain_of(const Problem& problem) {
  const Shape& first = problem.operands[0].type.shape;
  if (const auto* reduce = problem.as<graph::Reduce>()) return extents_along(first, reduce->axes);
  if (const auto* pool = problem.as<graph::WindowReduce>()) return taps_of(pool->window);
  if (problem.as<graph::MatMul>() != nullptr) return {first.back()};
  if (problem.as<graph::Convolution>() == nullptr) return {};
  const Shape& filters = problem.operands[1].type.shape;
  return {filters.begin() + 1, filters.end()};
}

Value element_by_definition(Builder& b, const Problem& problem, const Callbacks& io, const Coordinates& at,
                            int lanes) {
  const Source& first = io.operands[0];
  const DType dtype = problem.type.dtype;
  const auto combine = [&](graph::Reduction reduction, DType held,
                           const std::function<Value(const Coordinates&)>& term) {
    const kernel::Register total = b.declare(b.literal({held, lanes}, graph::identity_of(reduction, held)));
    loop_nest(b, domain_of(problem), [&](const Coordinates& point) {
      const Value next = term(point);
      b.assign(total, b.apply(graph::combiner_of(reduction), {b.read(total), next}));
    });
    return b.cast(b.read(total), dtype);
  };
  const auto product = [&](DType held, Value left, const Coordinates& right) {
    const Value widened = b.cast(left, held);
    return b.multiply(widened, b.cast(io.operands[1].load(right, lanes), held));
  };

  const Overloaded definitions{
      [&](const graph::Reduce& reduce) {
        return combine(reduce.reduction, dtype, [&](const Coordinates& point) {
          Coordinates from = at;
          set_along(from, reduce.axes, point);
          return first.load(from, lanes);
        });
      },
      [&](const graph::WindowReduce& pool) {
        return combine(pool.reduction, dtype, [&](const Coordinates& taps) {
          return load_padded(b, first, under_window(pool.window, at, taps), lanes, spatial_axes(pool.window),
                             graph::identity_of(pool.reduction, dtype));
        });
      },
      [&](const graph::MatMul& matmul) {
        return combine(graph::Reduction::sum, matmul.accumulator, [&](const Coordinates& point) {
          Coordinates left = at;
          Coordinates right = at;
          left.back() = right[at.size() - 2] = point[0];
          return product(matmul.accumulator, first.load(broadcast_to(first.type.shape, left), lanes),
                         broadcast_to(io.operands[1].type.shape, right));
        });
      },
      [&](const graph::Convolution& convolution) {
        return combine(graph::Reduction::sum, convolution.accumulator, [&](const Coordinates& point) {
          const Index group = at[1] / (problem.type.shape[1] / convolution.groups);
          Coordinates from = under_window(convolution.window, at, {point.begin() + 1, point.end()});
          from[1] = (convolution.groups == 1 ? 0 : group) * io.operands[1].type.shape[1] + point[0];
          Coordinates filter = point;
          filter.insert(filter.begin(), at[1]);
          return product(convolution.accumulator,
                         load_padded(b, first, from, lanes, spatial_axes(convolution.window), 0), filter);
        });
      },
      [&](const auto& /*computed by its own load callback*/) { return first.load(at, lanes); }};
  return std::visit(definitions, problem.operation);
}

}  // namespace strop::generate
