// Reindex and Concat, which move elements without reading them as numbers.
#include <cstring>
#include <utility>

#include "base/arithmetic.hpp"
#include "graph/reference/operations.hpp"

namespace strop::graph::reference {
namespace {

using Column = std::vector<int64_t>;

// The index over the variables of the actual extents, whose tighter bounds let it simplify further.
Index at_actual_size(const Index& index, const Coordinates& variables, const Bindings& bindings) {
  return substitute(index, [&](const Index::Atom& atom) -> std::optional<Index> {
    if (atom.kind == Index::Kind::symbol) return bindings.at(atom.name);
    return variables.at(axis_of_variable(atom));
  });
}

size_t axis_of(const Index::Term& term, const Coordinates& variables) {
  return static_cast<size_t>(std::ranges::find(variables, Index::sum({{term.atom, 1}})) - variables.begin());
}

std::optional<Extents> linear_strides(const Index& position, const Coordinates& variables) {
  Extents strides(variables.size());
  for (const Index::Term& term : position.terms()) {
    if (term.atom->kind != Index::Kind::variable) return std::nullopt;
    strides.at(axis_of(term, variables)) = term.coefficient;
  }
  return strides;
}

bool lies_within(const Index& index, int64_t extent) {
  return index.bounds().min >= 0 && index.bounds().max < extent;
}

int64_t combine_indices(Index::Kind kind, int64_t a, int64_t b) {
  switch (kind) {
    case Index::Kind::product: return a * b;
    case Index::Kind::quotient: return floor_divide(a, std::max<int64_t>(b, 1));
    case Index::Kind::remainder: return floor_remainder(a, std::max<int64_t>(b, 1));
    case Index::Kind::min: return std::min(a, b);
    case Index::Kind::max: return std::max(a, b);
    case Index::Kind::symbol:
    case Index::Kind::variable: break;
  }
  bug("a leaf has operands");
}

// `index` at `count` points, whose coordinates along each axis are in `points`.
Column evaluate_at(const Index& index, const Coordinates& variables, const std::vector<Column>& points,
                   size_t count) {
  Column sum(count, index.constant());
  for (const Index::Term& term : index.terms()) {
    const std::vector<Index>& operands = term.atom->operands;
    Column value = operands.empty() ? points.at(axis_of(term, variables))
                                    : evaluate_at(operands[0], variables, points, count);
    for (size_t operand = 1; operand < operands.size(); ++operand) {
      const Column next = evaluate_at(operands[operand], variables, points, count);
      for (size_t i = 0; i < count; ++i) value[i] = combine_indices(term.atom->kind, value[i], next[i]);
    }
    for (size_t i = 0; i < count; ++i) sum[i] += term.coefficient * value[i];
  }
  return sum;
}

Tensor gather(const Tensor& input, const Extents& extents, const Coordinates& source,
              std::optional<double> fill) {
  constexpr size_t block_size = 1024;
  constexpr int64_t outside = -1;
  const Coordinates variables = axis_variables(to_shape(extents));
  const Tensor filler = from_doubles(input.dtype, {}, {fill.value_or(0)});
  const size_t size = filler.bytes.size();
  const auto total = static_cast<size_t>(element_count(extents));
  Tensor result = Tensor::zeros(input.dtype, extents);
  Extents at(extents.size());
  std::vector<Column> points(extents.size(), Column(std::min(block_size, total)));
  for (size_t first = 0; first < total; first += block_size) {
    const size_t count = std::min(block_size, total - first);
    for (size_t i = 0; i < count; ++i, advance(at, extents)) {
      for (size_t axis = 0; axis < at.size(); ++axis) points[axis][i] = at[axis];
    }
    Column positions(count);
    for (size_t axis = 0; axis < source.size(); ++axis) {
      const Column along = evaluate_at(source[axis], variables, points, count);
      for (size_t i = 0; i < count; ++i) {
        const bool inside = positions[i] != outside && along[i] >= 0 && along[i] < input.extents[axis];
        positions[i] = inside ? positions[i] * input.extents[axis] + along[i] : outside;
      }
    }
    // Two reshapes of a constant, each of which some size of the input allows, may contradict each other.
    if (!fill && std::ranges::count(positions, outside) > 0) {
      refuse(Fault::model, "no size of the inputs lets a tensor of shape [{}] be rearranged as [{}]",
             join(input.extents, ", "), join(extents, ", "));
    }
    for (size_t i = 0; i < count; ++i) {
      const std::byte* from = positions[i] == outside
                                  ? filler.bytes.data()
                                  : input.bytes.data() + static_cast<size_t>(positions[i]) * size;
      std::memcpy(result.bytes.writable() + (first + i) * size, from, size);
    }
  }
  return result;
}

}  // namespace

std::vector<int64_t> evaluate_everywhere(const Index& index, const Extents& extents,
                                         const Bindings& bindings) {
  const Coordinates variables = axis_variables(to_shape(extents));
  const Index actual = at_actual_size(index, variables, bindings);
  const auto count = static_cast<size_t>(element_count(extents));
  const Extents strides = strides_of(extents);
  std::vector<Column> points(extents.size());
  for (const Index& variable : leaves(actual)) {
    const size_t axis = axis_of_variable(*variable.as_atom());
    for (int64_t i = 0; std::cmp_less(i, count); ++i)
      points[axis].push_back(i / strides[axis] % extents[axis]);
  }
  return evaluate_at(actual, variables, points, count);
}

Tensor compute(const Reindex& reindex, const Call& call) {
  const Tensor& input = call.inputs.at(0);
  const Coordinates variables = axis_variables(to_shape(call.extents));
  Coordinates source = reindex.source;
  for (Index& coordinate : source) coordinate = at_actual_size(coordinate, variables, call.bindings);
  if (!reindex.fill || std::ranges::equal(source, input.extents, lies_within)) {
    const Index position = flatten(source, to_shape(input.extents));
    const std::optional<Extents> strides = linear_strides(position, variables);
    if (strides && lies_within(position, element_count(input.extents))) {
      return copy_strided(input, call.extents, position.constant(), *strides);
    }
  }
  return gather(input, call.extents, source, reindex.fill);
}

Tensor compute(const Concat& concat, const Call& call) {
  Tensor result = Tensor::zeros(call.node.type.dtype, call.extents);
  const auto rows = static_cast<size_t>(element_count(
      Extents(call.extents.begin(), call.extents.begin() + static_cast<ptrdiff_t>(concat.axis))));
  std::byte* to = result.bytes.writable();
  for (size_t row = 0; row < rows; ++row) {
    for (const Tensor& input : call.inputs) {
      const size_t length = input.bytes.size() / rows;
      to = std::copy_n(input.bytes.data() + row * length, length, to);
    }
  }
  return result;
}

}  // namespace strop::graph::reference
