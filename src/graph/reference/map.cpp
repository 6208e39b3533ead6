// A map's body is evaluated over a block of elements at a time, rounding to its type after each operation.
#include <span>

#include "base/overloaded.hpp"
#include "graph/reference/operations.hpp"

namespace strop::graph::reference {
namespace {

constexpr size_t block_size = 2048;

double real_result(ScalarOp op, double a, double b, DType dtype) {
  switch (op) {
    case ScalarOp::add: return a + b;
    case ScalarOp::subtract: return a - b;
    case ScalarOp::multiply: return a * b;
    case ScalarOp::divide: return a / b;
    case ScalarOp::min: return combine(Reduction::min, a, b, dtype);
    case ScalarOp::max: return combine(Reduction::max, a, b, dtype);
    case ScalarOp::negate: return -a;
    case ScalarOp::abs: return std::abs(a);
    case ScalarOp::sqrt: return std::sqrt(a);
    case ScalarOp::exp: return std::exp(a);
    case ScalarOp::tanh: return std::tanh(a);
    case ScalarOp::erf: return std::erf(a);
    case ScalarOp::sigmoid: return 1 / (1 + std::exp(-a));
    case ScalarOp::less:
    case ScalarOp::select:
    case ScalarOp::cast: break;
  }
  bug("not an operation on floating-point numbers");
}

// Division by zero gives 0, so that folding a model's constants cannot trap.
Word divide(Word a, Word b, DType dtype) {
  if (b == 0) return 0;
  if (!is_signed_integer(dtype)) return a / b;
  return b == ~Word{0} ? 0 - a : static_cast<Word>(static_cast<int64_t>(a) / static_cast<int64_t>(b));
}

Word integer_result(ScalarOp op, Word a, Word b, DType dtype) {
  switch (op) {
    case ScalarOp::add: return a + b;
    case ScalarOp::subtract: return a - b;
    case ScalarOp::multiply: return a * b;
    case ScalarOp::divide: return divide(a, b, dtype);
    case ScalarOp::min: return combine(Reduction::min, a, b, dtype);
    case ScalarOp::max: return combine(Reduction::max, a, b, dtype);
    case ScalarOp::negate: return 0 - a;
    case ScalarOp::abs: return is_less(a, Word{0}, dtype) ? 0 - a : a;
    case ScalarOp::sqrt:
    case ScalarOp::exp:
    case ScalarOp::tanh:
    case ScalarOp::erf:
    case ScalarOp::sigmoid:
    case ScalarOp::less:
    case ScalarOp::select:
    case ScalarOp::cast: break;
  }
  bug("not an operation on integers");
}

// Elements `first` to `first + count` of operands that all have the result's shape.
struct Block {
  const std::vector<Tensor>& operands;
  const Bindings& bindings;
  size_t first;
  size_t count;

  template <class Wide>
  [[nodiscard]] std::vector<Wide> evaluate(const Scalar& scalar) const {
    std::vector<Wide> values(count);
    std::visit(Overloaded{
                   [&](const Scalar::Operand& form) {
                     read_elements(operands.at(static_cast<size_t>(form.position)), first, std::span(values));
                   },
                   [&](const Scalar::Literal& form) {
                     std::ranges::fill(values, convert<Wide>(form.value, scalar.dtype));
                   },
                   [&](const Scalar::Size& form) {
                     std::ranges::fill(values, static_cast<Wide>(value_of(form.value, bindings)));
                   },
                   [&](const Scalar::Apply& form) { apply(form, scalar.dtype, values); },
               },
               scalar.form);
    narrow(scalar.dtype, std::span(values));
    return values;
  }

  template <class Wide>
  static Wide convert(double value, DType dtype) {
    if constexpr (std::is_same_v<Wide, double>) {
      return value;
    } else {
      return to_word(value, dtype);
    }
  }

  template <class Wide>
  void cast(const Scalar& from, DType dtype, std::vector<Wide>& values) const {
    if (is_float(from.dtype)) {
      std::ranges::transform(evaluate<double>(from), values.begin(),
                             [&](double value) { return convert<Wide>(value, dtype); });
    } else if constexpr (std::is_same_v<Wide, double>) {
      std::ranges::transform(evaluate<Word>(from), values.begin(),
                             [&](Word value) { return to_double(value, from.dtype); });
    } else {
      values = evaluate<Word>(from);
    }
  }

  template <class Compared, class Wide>
  void compare(const Scalar& left, const Scalar& right, std::vector<Wide>& values) const {
    std::ranges::transform(
        evaluate<Compared>(left), evaluate<Compared>(right), values.begin(),
        [&](Compared a, Compared b) { return static_cast<Wide>(is_less(a, b, left.dtype)); });
  }

  template <class Wide>
  void apply(const Scalar::Apply& form, DType dtype, std::vector<Wide>& values) const {
    const std::vector<Scalar>& parts = form.operands;
    if (form.op == ScalarOp::cast) return cast(parts[0], dtype, values);
    if (form.op == ScalarOp::less) {
      return is_float(parts[0].dtype) ? compare<double>(parts[0], parts[1], values)
                                      : compare<Word>(parts[0], parts[1], values);
    }
    const std::vector<Wide> last = evaluate<Wide>(parts.back());
    values = parts.size() == 1 ? last : evaluate<Wide>(parts.end()[-2]);
    if (form.op == ScalarOp::select) {
      const std::vector<Word> condition = evaluate<Word>(parts[0]);
      for (size_t i = 0; i < count; ++i) values[i] = condition[i] != 0 ? values[i] : last[i];
    } else if constexpr (std::is_same_v<Wide, double>) {
      for (size_t i = 0; i < count; ++i) values[i] = real_result(form.op, values[i], last[i], dtype);
    } else {
      for (size_t i = 0; i < count; ++i) values[i] = integer_result(form.op, values[i], last[i], dtype);
    }
  }
};

}  // namespace

Tensor compute(const Map& map, const Call& call) {
  std::vector<Tensor> operands;
  for (const Tensor& input : call.inputs) {
    operands.push_back(copy_strided(input, call.extents, 0, strides_of(input.extents)));
  }
  Tensor result = Tensor::zeros(map.body.dtype, call.extents);
  const auto total = static_cast<size_t>(element_count(call.extents));
  for (size_t first = 0; first < total; first += block_size) {
    const Block block{operands, call.bindings, first, std::min(block_size, total - first)};
    if (is_float(result.dtype)) {
      write_elements(result, first, block.evaluate<double>(map.body));
    } else {
      write_elements(result, first, block.evaluate<Word>(map.body));
    }
  }
  return result;
}

}  // namespace strop::graph::reference
