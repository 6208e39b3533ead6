#include "import/size_values.hpp"

#include <algorithm>
#include <map>

#include "base/overloaded.hpp"
#include "graph/elements.hpp"

namespace strop::import {
namespace {

using graph::Scalar;
using Element = std::optional<Index>;

constexpr int64_t most_symbolic_elements = 256;
constexpr int64_t most_known_elements = int64_t{1} << 20U;

bool holds_integers(const TensorType& type, int64_t most) {
  return !is_float(type.dtype) && is_static(type.shape) && element_count(type.shape).value() <= most;
}

bool fits(const Index& value, DType dtype) {
  return static_cast<double>(value.bounds().min) >= identity_of(graph::Reduction::max, dtype) &&
         static_cast<double>(value.bounds().max) <= identity_of(graph::Reduction::min, dtype);
}

// Index division rounds down, which is towards zero only where the signs are known.
Element divide(const Index& a, const Index& b) {
  if (b.bounds().max < 0) return divide(-a, -b);
  if (b.bounds().min < 0 || b == 0) return std::nullopt;
  if (a.bounds().min >= 0) return a / b;
  return a.bounds().max <= 0 ? Element(-(-a / b)) : divide_exactly(a, b);
}

Element apply_to_indices(ScalarOp op, const Index& a, const Index& b) {
  switch (op) {
    case ScalarOp::add: return a + b;
    case ScalarOp::subtract: return a - b;
    case ScalarOp::multiply: return a * b;
    case ScalarOp::divide: return divide(a, b);
    case ScalarOp::min: return min(a, b);
    case ScalarOp::max: return max(a, b);
    case ScalarOp::negate: return -a;
    case ScalarOp::abs: return max(a, -a);
    case ScalarOp::cast: return a;
    default: return std::nullopt;
  }
}

Element index_of(const Scalar& scalar, const std::vector<Index>& operands) {
  if (is_float(scalar.dtype)) return std::nullopt;
  const Element result = std::visit(
      Overloaded{
          [&](const Scalar::Operand& form) -> Element {
            return operands.at(static_cast<size_t>(form.position));
          },
          [](const Scalar::Literal& form) -> Element {
            return static_cast<int64_t>(graph::to_word(form.value, DType::i64));
          },
          [](const Scalar::Size& form) -> Element { return form.value; },
          [&](const Scalar::Apply& form) -> Element {
            const Element a = index_of(form.operands.front(), operands);
            const Element b = form.operands.size() == 1 ? a : index_of(form.operands.back(), operands);
            return a && b ? apply_to_indices(form.op, *a, *b) : std::nullopt;
          },
      },
      scalar.form);
  return result && fits(*result, scalar.dtype) ? result : std::nullopt;
}

struct Operand {
  Shape shape;
  std::vector<Index> elements;

  [[nodiscard]] Element at(const Coordinates& coordinates) const {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Index& position = coordinates[axis];
      if (!position.is_constant() || position.value() < 0 || position.value() >= shape[axis].value()) {
        return std::nullopt;
      }
    }
    return elements[static_cast<size_t>(flatten(coordinates, shape).value())];
  }
};

Element element_of(const graph::Map& map, const std::vector<Operand>& inputs, const Coordinates& at) {
  std::vector<Index> operands;
  for (const Operand& input : inputs) {
    Coordinates own = at;
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (input.shape[axis] == 1) own[axis] = 0;
    }
    operands.push_back(input.elements[static_cast<size_t>(flatten(own, input.shape).value())]);
  }
  return index_of(map.body, operands);
}

Element element_of(const graph::Reindex& reindex, const Operand& input, const Shape& shape,
                   const Coordinates& at) {
  Coordinates source = reindex.source;
  for (Index& position : source) position = substitute(position, graph::axis_variables(shape), at);
  return input.at(source);
}

Element element_of(const graph::Concat& concat, const std::vector<Operand>& inputs, Coordinates at) {
  for (const Operand& input : inputs) {
    if (Element found = input.at(at)) return found;
    at[concat.axis] += -input.shape[concat.axis];
  }
  return std::nullopt;
}

Element element_of(const graph::Node& node, const std::vector<Operand>& inputs, const Coordinates& at) {
  if (const auto* map = node.as<graph::Map>()) return element_of(*map, inputs, at);
  if (const auto* reindex = node.as<graph::Reindex>())
    return element_of(*reindex, inputs[0], node.type.shape, at);
  if (const auto* concat = node.as<graph::Concat>()) return element_of(*concat, inputs, at);
  return std::nullopt;
}

}  // namespace

bool is_never_negative(const Index& size) {
  if (size.bounds().min >= 0) return true;
  constexpr int64_t most_points = int64_t{1} << 20U;
  const std::vector<Index> symbols = leaves(size);
  std::map<std::string, int64_t> strides;
  int64_t points = 1;
  for (const Index& symbol : symbols) {
    const auto [low, high] = symbol.bounds();
    if (high - low >= most_points / points) return false;
    strides[symbol.as_atom()->name] = points;
    points *= high - low + 1;
  }
  for (int64_t point = 0; point < points; ++point) {
    const int64_t value = evaluate(size, [&](const Index::Atom& symbol) {
      const auto [low, high] = symbol.bounds;
      return low + point / strides.at(symbol.name) % (high - low + 1);
    });
    if (value < 0) return false;
  }
  return true;
}

SizeValues::Elements SizeValues::elements(graph::ValueId value) {
  while (derived_.size() <= value) {
    const graph::ValueId next = derived_.size();
    derived_.push_back(known_.is_known(next) ? std::nullopt : derive(graph_[next]));
  }
  return of_visited(value);
}

SizeValues::Elements SizeValues::of_visited(graph::ValueId value) {
  if (!known_.is_known(value)) return derived_[value];
  const TensorType& type = graph_[value].type;
  if (!holds_integers(type, most_known_elements)) return std::nullopt;
  std::vector<Index> numbers;
  for (const graph::Word word : graph::widen<graph::Word>(known_.tensor(value))) {
    const auto number = static_cast<int64_t>(word);
    if (number < 0 && type.dtype == DType::u64) return std::nullopt;
    numbers.emplace_back(number);
  }
  return numbers;
}

SizeValues::Elements SizeValues::derive(const graph::Node& node) {
  if (!holds_integers(node.type, most_symbolic_elements)) return std::nullopt;
  std::vector<Operand> inputs;
  for (const graph::ValueId input : node.inputs) {
    Elements elements = of_visited(input);
    if (!elements) return std::nullopt;
    inputs.push_back({graph_[input].type.shape, std::move(*elements)});
  }
  std::vector<Index> result;
  for (int64_t position = 0; position < element_count(node.type.shape).value(); ++position) {
    const Element element = element_of(node, inputs, unflatten(position, node.type.shape));
    if (!element) return std::nullopt;
    result.push_back(*element);
  }
  return result;
}

}  // namespace strop::import
