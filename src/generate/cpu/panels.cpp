#include "generate/cpu/panels.hpp"

#include <algorithm>
#include <vector>

#include "base/arithmetic.hpp"
#include "generate/cpu/shuffles.hpp"

namespace strop::generate::cpu {
namespace {

// Gives `rows` rows from `k` on, of the vector of columns from `first` on. The last of `columns` stands in
// for those past it.
std::vector<Value> load_transposed(Builder& b, const RightMatrix& matrix, Coordinates k, int rows,
                                   const Index& first, int columns, int lanes) {
  if (columns == 1) {
    std::vector<Value> elements;
    for (int i = 0; i < rows; ++i, k.back() += 1)
      elements.push_back(b.splat(matrix.load(k, first, 1), lanes));
    return elements;
  }
  k.back() += lane(rows);
  std::vector<Value> square;
  for (int i = 0; i < lanes; ++i) {
    if (i >= columns) {
      square.push_back(square.back());
      continue;
    }
    const Value column = matrix.load(k, min(first + i, max(matrix.columns - 1, 0)), rows);
    square.push_back(rows == 1 || rows == lanes ? column : stretched_to(b, column, lanes));
  }
  if (rows == 1) return {b.pack(square)};
  transpose(b, square);
  square.resize(static_cast<size_t>(rows));
  return square;
}

}  // namespace

bool lies_by_columns(const Operand& matrices) {
  return graph::innermost_axis(matrices.type.shape, matrices.order) + 2 == matrices.type.shape.size();
}

RightPanels stage_panels(Builder& b, const RightMatrix& matrix, int vectors, int lanes, const Range& panels,
                         int64_t most_panels, const kernel::Condition& is_stale) {
  const int width = vectors * lanes;
  const Index depth = element_count(matrix.depth);
  const Buffer staged = b.scratch(DType::f32, checked_multiply(most_panels * width, planned(depth)));
  const Index origin = -panels.begin * width * depth;

  const auto stage = [&](const Index& first, const Index& columns) {
    const Index pitch = ceil_divide(columns, lanes) * lanes;
    const auto row_at = [&](const Coordinates& k) {
      return origin + first * depth + flatten(k, matrix.depth) * pitch;
    };
    if (!matrix.lies_by_columns) {
      loop_nest(b, matrix.depth, [&](const Coordinates& k) {
        for_pieces(b, columns, lanes, [&](const Index& within, int used) {
          b.store(staged, row_at(k) + within, matrix.load(k, first + within + lane(used), used));
        });
      });
      return;
    }
    const auto stage_vector = [&](const Index& within, int used) {
      loop_nest(b, Shape(matrix.depth.begin(), matrix.depth.end() - 1), [&](Coordinates k) {
        k.emplace_back(0);
        for_pieces(b, matrix.depth.back(), lanes, [&](const Index& start, int rows) {
          k.back() = start;
          for (const Value row : load_transposed(b, matrix, k, rows, first + within, used, lanes)) {
            b.store(staged, row_at(k) + within, row);
            k.back() += 1;
          }
        });
      });
    };
    if (columns.is_constant()) {
      for_pieces(b, columns, lanes, stage_vector);
    } else {
      b.loop(pitch / lanes, [&](const Index& vector) { stage_vector(vector * lanes, lanes); });
    }
  };
  b.when(is_stale, [&] { for_panels(b, matrix.columns, width, panels, stage); });
  return {staged, origin, matrix.columns, false};
}

}  // namespace strop::generate::cpu
