#include "generate/gpu/head_rows.hpp"

#include "base/arithmetic.hpp"
#include "generate/gpu/teams.hpp"
#include "generate/window.hpp"

namespace strop::generate::gpu {
namespace {

// Whether every vector along `axis` lies in memory as `dtype`, contiguous and aligned.
bool is_stored_in_vectors(const Operand& operand, DType dtype, size_t axis, int lanes) {
  if (!operand.stored || operand.stored->dtype != dtype) return false;
  const Shape& shape = operand.type.shape;
  Coordinates any = graph::axis_variables(shape);
  any[axis] = Index::variable("vector", {0, planned(shape[axis] / lanes) - 1}) * lanes + lane(lanes);
  const Index first = operand.offset_at(any) - lane(lanes);
  return first % lanes == 0 && !depends_on(first, lane(lanes));
}

}  // namespace

void stage_rows(Builder& b, const WarpTiling& tiling, const HeadRows& rows, const Index& item,
                const kernel::Place& to, bool may_start) {
  const Source& source = rows.source;
  const Shape& shape = source.type.shape;
  const size_t row_axis = shape.size() - (rows.is_transposed ? 1 : 2);
  const size_t column_axis = shape.size() - (rows.is_transposed ? 2 : 1);
  const int lanes = 4 * tiling.per_word();
  const int64_t vectors = rows.width / lanes;
  const bool is_whole = shape[column_axis] % lanes == 0;

  // Neighbouring items read neighbouring addresses.
  const bool is_row_major = graph::innermost_axis(shape, source.order) != row_axis;
  const auto row_of = [&](const Step& step) {
    return is_row_major ? step.position / vectors : step.position % rows.height;
  };
  const auto vector_of = [&](const Step& step) {
    return is_row_major ? step.position % vectors : step.position / rows.height;
  };
  const auto exists = [&](const Step& step) {
    return kernel::at_most(rows.first_row + row_of(step) + 1, shape[row_axis]) &&
           kernel::at_most(rows.first_column + vector_of(step) * lanes + 1, shape[column_axis]);
  };
  const auto element_of = [&](const Step& step, const Index& in_vector) {
    const Index row = nearest_within(b, rows.first_row + row_of(step), shape[row_axis]);
    const Index vector = rows.first_column / lanes + vector_of(step);
    Coordinates at = broadcast_to(shape, join_coordinates(rows.head, {row, row}));
    at[column_axis] =
        (is_whole ? nearest_within(b, vector, shape[column_axis] / lanes) : vector) * lanes + in_vector;
    return at;
  };
  const auto place_of = [&](const Step& step) {
    return to.offset + row_of(step) * tiling.pitch(rows.width) + vector_of(step) * 4;
  };
  const auto in_batches = [&](int64_t longest) {
    const int64_t turns = ceil_divide(rows.height * vectors, tiling.group_size());
    return Turns{item, tiling.group_size(), rows.height * vectors, static_cast<int>(evened(turns, longest))};
  };

  const DType wanted = tiling.factor == kernel::Factor::f16 ? DType::f16 : DType::f32;
  if (may_start && is_whole && is_stored_in_vectors(source, wanted, column_axis, lanes)) {
    const Turns turns = in_batches(8);
    b.loop(turns.rounds(), [&](const Index& round) {
      for (const Step& step : turns.steps(b, round)) {
        b.when(step.is_real, [&] {
          copy_async(b, {to.buffer, place_of(step)}, {source.buffer(), source.offset_at(element_of(step, 0))},
                     16, exists(step));
        });
      }
    });
    return;
  }
  const auto load = [&](const Step& step) {
    const Coordinates at = element_of(step, lane(lanes));
    return is_whole ? source.load(at, lanes) : load_padded(b, source, at, lanes, {&column_axis, 1}, 0);
  };
  in_batches(is_whole && is_row_major ? 4 : 1).sweep(b, load, [&](const Step& step, Value x) {
    const Value words = wanted == DType::f16 ? pack_halves(b, x) : b.reinterpret(x, DType::u32);
    b.store(to.buffer, place_of(step), b.choose(exists(step), words, b.literal(words.type, 0)));
  });
}

}  // namespace strop::generate::gpu
