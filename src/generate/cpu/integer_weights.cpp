// With the shifts s and t, the sum of a × w is that of (a + s)(w + t), less s times the sum of w, less t
// times the sum of a + s. So a matrix's panels are followed by the sums of its columns, and where t is not 0
// by a column of ones, with which the kernel adds up each row.
#include "generate/cpu/integer_weights.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "generate/cpu/contraction.hpp"
#include "generate/weight_words.hpp"

namespace strop::generate::cpu {
namespace {

struct WordMatrix {
  WeightWords weights;
  int lanes = 1;

  [[nodiscard]] int64_t width() const { return round_up(weights.numbers.columns, lanes); }
  [[nodiscard]] int64_t sums_at() const { return weights.steps() * width(); }
  [[nodiscard]] int64_t ones_at() const { return sums_at() + width(); }
  [[nodiscard]] int64_t size() const {
    return ones_at() + (weights.shift != 0 ? weights.steps() * lanes : 0);
  }

  void pack(const Blocking& blocking, std::span<float> packed) const {
    const auto [words, sums, ones] = weights.make();
    pack_slabs(words, blocking, lanes, packed);
    std::memcpy(packed.data() + sums_at(), sums.data(), sums.size() * sizeof(uint32_t));
    for (int64_t step = 0; weights.shift != 0 && step < weights.steps(); ++step)
      std::memcpy(packed.data() + ones_at() + step * lanes, &ones[step], sizeof(uint32_t));
  }
};

}  // namespace

RightPanels pack_words(Builder& b, const Problem& problem, const Callbacks& io, const Blocking& blocking,
                       const Coordinates& batch) {
  const ProductForm form(problem);
  const IntegerForm integers = form.integers().value();
  const Shape distinct = form.right_batch();
  const int lanes = problem.lanes();
  std::vector<WordMatrix> matrices;
  for (int64_t i = 0; i < element_count(distinct).value(); ++i) {
    WeightWords weights(problem.operands[1].integers.value(), [&](const Operand& operand) {
      return constant_matrix(operand, form.right_at(unflatten(i, distinct), 0), form.right_depth_axes(),
                             form.right_column_axis(), form.columns().value());
    });
    weights.in_word = elements_in_word(integers.dot);
    weights.shift = integers.weight_shift;
    weights.run = form.run().value();
    matrices.push_back({std::move(weights), lanes});
  }
  const WordMatrix& first = matrices[0];
  const Buffer packed =
      io.pack(first.size() * std::ssize(matrices), [matrices, blocking](std::span<float> out) {
        for (const WordMatrix& matrix : matrices) {
          matrix.pack(blocking, out);
          out = out.subspan(static_cast<size_t>(matrix.size()));
        }
      });

  RightPanels panels{packed, flatten(broadcast_to(distinct, batch), distinct) * first.size(), form.columns(),
                     true};
  panels.packed_floats = first.size() * std::ssize(matrices);
  if (integers.dot == kernel::Primitive::dot_shorts) return panels;
  panels.first_sums = [&b, packed, lanes, sums = panels.offset + first.sums_at(),
                       left = LeftElements(b, problem, io)](const Index& column) {
    const Value total = b.reinterpret(b.load(packed, sums + column, lanes), DType::i32);
    return b.multiply(total, b.apply(ScalarOp::negate, {left.shift(lanes)}));
  };
  panels.row_sum_factor = -integers.weight_shift;
  panels.ones = panels.offset + first.ones_at();
  return panels;
}

RightMatrix in_words(Builder& b, const ProductForm& form, const RightMatrix& elements) {
  const auto load = [&b, elements, run = form.run()](const Coordinates& k, const Index& column, int lanes) {
    const auto element = [&](const Index& within) {
      return elements.load(unflatten(k[0] * run + within, elements.depth), column, lanes);
    };
    const Value first = element(2 * k[1]);
    const Value low = b.apply(ScalarOp::bit_and, {first, b.literal(first.type, 0xffff)});
    const Value second = element(min(2 * k[1] + 1, max(run - 1, 0)));
    const Value high = b.choose(kernel::at_most(2 * k[1] + 2, run), second, b.literal(low.type, 0));
    return b.reinterpret(b.apply(ScalarOp::bit_or, {low, b.shift_left(high, 16)}), DType::f32);
  };
  return {{form.runs(), ceil_divide(form.run(), 2)}, elements.columns, false, load};
}

}  // namespace strop::generate::cpu
