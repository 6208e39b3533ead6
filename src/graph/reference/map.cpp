// A map's body is evaluated over a block of elements at a time, rounding to its type after each operation.
#include <span>

#include "base/overloaded.hpp"
#include "graph/failures.hpp"
#include "graph/reference/operations.hpp"

namespace strop::graph::reference {
namespace {

constexpr size_t elements_in_block = 2048;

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
    case ScalarOp::remainder: return std::fmod(a, b);
    case ScalarOp::floor: return std::floor(a);
    case ScalarOp::round: return std::nearbyint(a);
    case ScalarOp::sqrt: return std::sqrt(a);
    case ScalarOp::exp: return std::exp(a);
    case ScalarOp::expm1: return std::expm1(a);
    case ScalarOp::log: return std::log(a);
    case ScalarOp::log1p: return std::log1p(a);
    case ScalarOp::power: return std::pow(a, b);
    case ScalarOp::sin: return std::sin(a);
    case ScalarOp::cos: return std::cos(a);
    case ScalarOp::atan: return std::atan(a);
    case ScalarOp::tanh: return std::tanh(a);
    case ScalarOp::erf: return std::erf(a);
    case ScalarOp::sigmoid: return 1 / (1 + std::exp(-a));
    default: bug("not an operation on floating-point numbers");
  }
}

Word divide(Word a, Word b, DType dtype) {
  if (!is_signed_integer(dtype)) return a / b;
  return b == ~Word{0} ? 0 - a : static_cast<Word>(static_cast<int64_t>(a) / static_cast<int64_t>(b));
}

// A word is already extended by its sign, so a shift by its type's width or more needs no case of its own.
Word shift_right(Word a, Word count, DType dtype) {
  if (!is_signed_integer(dtype)) return count < 64 ? a >> count : 0;
  return is_less(a, Word{0}, dtype) ? ~shift_right(~a, count, DType::u64) : shift_right(a, count, DType::u64);
}

// Only 1 and -1 have a negative power that is not rounded to 0.
Word power(Word base, Word exponent, DType dtype) {
  if (is_less(exponent, Word{0}, dtype) && base != 1 && base != ~Word{0}) return 0;
  Word product = 1;
  for (; exponent != 0; exponent >>= 1U, base *= base) {
    if (exponent % 2 == 1) product *= base;
  }
  return product;
}

Word integer_result(ScalarOp op, Word a, Word b, DType dtype) {
  switch (op) {
    case ScalarOp::add: return a + b;
    case ScalarOp::subtract: return a - b;
    case ScalarOp::multiply: return a * b;
    case ScalarOp::divide: return divide(a, b, dtype);
    case ScalarOp::remainder: return a - divide(a, b, dtype) * b;
    case ScalarOp::min: return combine(Reduction::min, a, b, dtype);
    case ScalarOp::max: return combine(Reduction::max, a, b, dtype);
    case ScalarOp::negate: return 0 - a;
    case ScalarOp::abs: return is_less(a, Word{0}, dtype) ? 0 - a : a;
    case ScalarOp::power: return power(a, b, dtype);
    case ScalarOp::bit_and: return a & b;
    case ScalarOp::bit_or: return a | b;
    case ScalarOp::bit_xor: return a ^ b;
    case ScalarOp::shift_left: return b < 64 ? a << b : 0;
    case ScalarOp::shift_right: return shift_right(a, b, dtype);
    default: bug("not an operation on integers");
  }
}

// Elements `first` to `first + count` of operands that all have the result's shape.
struct Block {
  const std::vector<Tensor>& operands;
  const Call& call;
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
                     std::ranges::fill(values, static_cast<Wide>(value_of(form.value, call.bindings)));
                   },
                   [&](const Scalar::Apply& form) { apply(form, scalar.dtype, values); },
               },
               scalar.form);
    narrow(scalar.dtype, std::span(values));
    return values;
  }

  // An operand's own bits, which keeps a NaN's payload.
  [[nodiscard]] Tensor stored(const Scalar& scalar) const {
    const auto size = static_cast<size_t>(size_of(scalar.dtype));
    const Extents extents{static_cast<int64_t>(count)};
    if (const auto* form = scalar.as<Scalar::Operand>()) {
      return {scalar.dtype, extents,
              operands.at(static_cast<size_t>(form->position)).bytes.slice(first * size, count * size)};
    }
    Tensor result = Tensor::zeros(scalar.dtype, extents);
    if (is_float(scalar.dtype)) {
      write_elements(result, 0, evaluate<double>(scalar));
    } else {
      write_elements(result, 0, evaluate<Word>(scalar));
    }
    return result;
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
  void compare(ScalarOp op, const Scalar& left, const Scalar& right, std::vector<Wide>& values) const {
    std::ranges::transform(
        evaluate<Compared>(left), evaluate<Compared>(right), values.begin(), [&](Compared a, Compared b) {
          return static_cast<Wide>(op == ScalarOp::less ? is_less(a, b, left.dtype) : a == b);
        });
  }

  template <class Wide>
  void apply(const Scalar::Apply& form, DType dtype, std::vector<Wide>& values) const {
    const std::vector<Scalar>& parts = form.operands;
    if (form.op == ScalarOp::cast) return cast(parts[0], dtype, values);
    if (form.op == ScalarOp::reinterpret) {
      Tensor bits = stored(parts[0]);
      bits.dtype = dtype;
      return read_elements(bits, 0, std::span(values));
    }
    if (compares(form.op)) {
      return is_float(parts[0].dtype) ? compare<double>(form.op, parts[0], parts[1], values)
                                      : compare<Word>(form.op, parts[0], parts[1], values);
    }
    const std::vector<Wide> last = evaluate<Wide>(parts.back());
    values = parts.size() == 1 ? last : evaluate<Wide>(parts.end()[-2]);
    if (form.op == ScalarOp::select) {
      const std::vector<Word> condition = evaluate<Word>(parts[0]);
      for (size_t i = 0; i < count; ++i) values[i] = condition[i] != 0 ? values[i] : last[i];
    } else if constexpr (std::is_same_v<Wide, double>) {
      for (size_t i = 0; i < count; ++i) values[i] = real_result(form.op, values[i], last[i], dtype);
    } else {
      const bool divides = form.op == ScalarOp::divide || form.op == ScalarOp::remainder;
      if (divides && std::ranges::count(last, 0) > 0) refuse_run(call.node, division_by_zero());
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
  const auto total = static_cast<size_t>(element_count(call.extents));
  if (const auto* root = map.body.as<Scalar::Apply>(); root != nullptr && root->op == ScalarOp::reinterpret) {
    return {map.body.dtype, call.extents, Block{operands, call, 0, total}.stored(root->operands[0]).bytes};
  }
  Tensor result = Tensor::zeros(map.body.dtype, call.extents);
  for (size_t first = 0; first < total; first += elements_in_block) {
    const Block block{operands, call, first, std::min(elements_in_block, total - first)};
    if (is_float(result.dtype)) {
      write_elements(result, first, block.evaluate<double>(map.body));
    } else {
      write_elements(result, first, block.evaluate<Word>(map.body));
    }
  }
  return result;
}

}  // namespace strop::graph::reference
