// Matrix products, and convolutions as implicit matrix products: rows are pixels, columns are filters, and
// the depth is taps by channels. A task is one block of rows by one block of columns. Where an inner product
// gives the left operand, the task first computes its own rows of that into the scratch.
#include "generate/cpu/contraction.hpp"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/arithmetic.hpp"
#include "generate/cpu/contraction_cost.hpp"
#include "generate/cpu/generators.hpp"
#include "generate/cpu/integer_weights.hpp"
#include "generate/cpu/panels.hpp"
#include "generate/cpu/staging.hpp"
#include "generate/packing.hpp"
#include "generate/window.hpp"

namespace strop::generate::cpu {
namespace {

class Contraction {
 public:
  Contraction(Builder& b, const Problem& problem, const Callbacks& io, const Blocking& blocking)
      : b_(b),
        problem_(problem),
        elements_(b, problem, io),
        left_(elements_.source()),
        right_(io.operands[1]),
        io_(io),
        blocking_(blocking),
        form_(problem),
        tiling_(form_.rows(), blocking),
        width_(blocking.tile.vectors * problem.lanes()) {}

  void build() {
    const Shape grid{element_count(form_.batch()), tiling_.blocks(), blocking_.column_blocks};
    const Coordinates point = spread_over_tasks(b_, grid);
    multiply(unflatten(point[0], form_.batch()), tiling_.tiles_of(point[1]), point[2],
             [&](const Index& row, const Index& column, Value value) {
               io_.result(form_.result_at(batch_, row, column), value);
             });
  }

 private:
  void multiply(const Coordinates& batch, const Range& tiles, const Index& column_block,
                const ProductSink& sink) {
    batch_ = batch;
    const Range panels = share(ceil_divide(form_.columns(), width_), blocking_.column_blocks, column_block);
    // An inner product's weights come first, in memory as in use.
    std::optional<LeftMatrix> left;
    if (problem_.inner) left = multiply_inner(tiles);
    const RightPanels right = right_.is_constant()
                                  ? pack_weights(b_, problem_, io_, blocking_, batch_)
                                  : stage_right(panels, blocking_.column_blocks == 1 ? tiling_.blocks() : 1);
    const Index next_row = flatten(batch_, form_.batch()) * form_.rows() + tiling_.rows_of(tiles).end;
    const Index all_rows = element_count(form_.batch()) * form_.rows();
    Lookahead ahead{parts_for_rows(problem_, io_, next_row, tiling_.most_rows_in_block(), all_rows),
                    blocking_.column_blocks, column_block};
    if (io_.later_weights.elements > 0) ahead.parts.push_back(share_of_later_weights(right));
    const auto result_at = [&](const Index& row, const Index& column) {
      return form_.result_at(batch_, row, column);
    };
    multiply_block(b_, problem_.target, blocking_, tiling_, tiles, panels,
                   left ? *left : read_left(tiling_.rows_of(tiles)), right, sink,
                   form_.columns().is_constant() ? start_from_bias(io_, result_at) : ProductStart{}, ahead);
  }

  // That of this task's block of rows.
  [[nodiscard]] DenseMemory share_of_later_weights(const RightPanels& own) const {
    const int64_t each =
        io_.later_weights.elements / planned(element_count(form_.batch()) * tiling_.blocks());
    return {own.buffer,
            own.packed_floats + io_.later_weights.distance + b_.task() / blocking_.column_blocks * each,
            each};
  }

  LeftMatrix rows_in_scratch(const Index& first) {
    const int64_t pitch = uncrowded_pitch(planned(form_.steps())) * elements_.in_step();
    return {b_.scratch(elements_.dtype(), tiling_.most_rows_in_block() * pitch),
            [first, pitch](const Index& row) { return (row - first) * pitch; },
            {{form_.steps(), elements_.in_step()}},
            elements_.in_step(),
            elements_.dot()};
  }

  LeftMatrix multiply_inner(const Range& tiles) {
    LeftMatrix left = rows_in_scratch(tiling_.rows_of(tiles).begin);
    Contraction inner(b_, *problem_.inner, *io_.inner, without_slabs(blocking_));
    inner.multiply(batch_, tiles, 0, [&](const Index& row, const Index& column, Value value) {
      const Coordinates at = inner.form_.result_at(batch_, row, column);
      store_vector(b_, left.buffer, left.offset(row) + column,
                   elements_.from(io_.inner->prepare_epilogue(at, value.type.lanes)(value)));
    });
    return left;
  }

  LeftMatrix read_left(const Range& rows) {
    switch (form_.access()) {
      case LeftAccess::in_place:
        if (!left_.view) break;
        return {left_.buffer(),
                [this, view = *left_.view](const Index& row) { return view.at(form_.left_at(batch_, row)); },
                form_.depth_loops(left_.view->strides)};
      case LeftAccess::staged_rows: return stage_rows(rows);
      case LeftAccess::staged_band: return stage_band(rows);
    }
    bug("a contraction cannot reach its left operand");
  }

  LeftMatrix stage_rows(const Range& rows) {
    LeftMatrix staged = rows_in_scratch(rows.begin);
    b_.when(enters_run(b_, blocking_.column_blocks), [&] {
      b_.loop(rows.begin, rows.end, [&](const Index& row) {
        for_pieces(b_, form_.depth(), elements_.lanes(), [&](const Index& k, int lanes) {
          Coordinates at = form_.left_at(batch_, row);
          at[form_.left_depth_axis()] += k + lane(lanes);
          b_.store(staged.buffer, staged.offset(row) + k, left_.load(at, lanes));
        });
      });
    });
    return staged;
  }

  // The whole lines of the image that the block's pixels lie over, padded.
  LeftMatrix stage_band(const Range& rows) {
    const graph::Window& window = std::get<graph::Convolution>(problem_.operation).window;
    const Shape pixels = spatial_part(problem_.type.shape);
    const Index line = element_count(Shape(pixels.begin() + 1, pixels.end()));
    const int64_t shortest_line = least_planned(line);
    // Short lines come with small blocks: a block has its share of the lines, and at most two tiles more.
    const int64_t shared_lines = ceil_divide(planned(pixels[0]), blocking_.row_blocks) +
                                 ceil_divide(int64_t{2} * blocking_.tile.rows, shortest_line);
    const Index most_lines = min(
        pixels[0], std::min(shared_lines, ceil_divide(tiling_.most_rows_in_block() - 1, shortest_line)) + 1);
    const Index first_line = rows.begin / line;

    Shape room{1, form_.band_channels()};
    for (size_t i = 0; i < window.size(); ++i)
      room.push_back(reach(window[i], i == 0 ? most_lines : pixels[i]));
    Shape extents = room;
    extents[1] = right_.type.shape[1];
    extents[first_spatial_axis] = reach(window[0], (rows.end - 1) / line - first_line + 1);
    Coordinates origin = form_.left_at(batch_, 0);
    origin[first_spatial_axis] += first_line * window[0].stride;

    const StagedBox band(b_, room, form_.left_order(), elements_);
    b_.when(enters_run(b_, blocking_.column_blocks), [&] { band.fill(left_, origin, extents); });
    const StridedView view = band.view_from(origin);
    return {band.buffer(), [this, view](const Index& row) { return view.at(form_.left_at(batch_, row)); },
            form_.depth_loops(view.strides), elements_.in_step(), elements_.dot()};
  }

  // `sharing` consecutive tasks use the same panels.
  RightPanels stage_right(const Range& panels, const Index& sharing) {
    const std::vector<size_t>& axes = form_.right_depth_axes();
    RightMatrix matrix{extents_along(right_.type.shape, axes), form_.columns(),
                       problem_.as<graph::MatMul>() != nullptr && lies_by_columns(right_),
                       [&](const Coordinates& k, const Index& column, int lanes) {
                         Coordinates at = form_.right_at(batch_, column);
                         set_along(at, axes, k);
                         return b_.cast(right_.load(at, lanes), form_.integers() ? DType::i32 : DType::f32);
                       }};
    if (form_.integers()) matrix = in_words(b_, form_, matrix);
    const int64_t most_panels =
        ceil_divide(planned(ceil_divide(form_.columns(), width_)), blocking_.column_blocks);
    return stage_panels(b_, matrix, blocking_.tile.vectors, problem_.lanes(), panels, most_panels,
                        enters_run(b_, sharing));
  }

  Builder& b_;
  const Problem& problem_;
  LeftElements elements_;
  Source left_;
  const Source& right_;
  const Callbacks& io_;
  Blocking blocking_;
  ProductForm form_;
  RowTiling tiling_;
  int width_;
  Coordinates batch_;
};

// Whether the outer product takes the inner one's result row for row.
bool takes_rows_of(const Problem& outer, const Problem& inner) {
  if (inner.inner || !ProductForm::applies_in_any_type(inner) || !inner.operands[1].is_constant() ||
      !outer.operands[1].is_constant())
    return false;
  const ProductForm first(inner);
  const ProductForm second(outer);
  const Index row = Index::variable("row", {0, planned(first.rows()) - 1});
  const Coordinates batch = graph::axis_variables(second.batch());
  return second.access() == LeftAccess::staged_rows && first.batch() == second.batch() &&
         first.rows() == second.rows() && first.columns() == second.depth() &&
         inner.operation.index() == outer.operation.index() &&
         first.result_at(batch, row, 0) == second.left_at(batch, row);
}

}  // namespace

void pack_slabs(const ConstantMatrix& matrix, const Blocking& blocking, int lanes, std::span<float> packed) {
  const int width = blocking.tile.vectors * lanes;
  if (blocking.slab_depth == 0) {
    pack_panels(matrix, width, lanes, packed);
    return;
  }
  for (int64_t block = 0; block < blocking.column_blocks; ++block) {
    const Range panels = share(ceil_divide(matrix.columns, width), blocking.column_blocks, block);
    const int64_t first = panels.begin.value() * width;
    ConstantMatrix slab{matrix.bytes,
                        {},
                        matrix.column_stride,
                        std::min(panels.end.value() * width, matrix.columns) - first,
                        matrix.dtype};
    for (const int64_t offset : matrix.row_offsets) {
      slab.row_offsets.push_back(offset + first * matrix.column_stride);
      if (slab.depth() < blocking.slab_depth) continue;
      pack_panels(slab, width, lanes, packed);
      packed = packed.subspan(static_cast<size_t>(packed_size(slab, lanes)));
      slab.row_offsets.clear();
    }
  }
}

RightPanels pack_weights(Builder& b, const Problem& problem, const Callbacks& io, const Blocking& blocking,
                         const Coordinates& batch) {
  const ProductForm form(problem);
  if (form.integers()) return pack_words(b, problem, io, blocking, batch);
  const Shape distinct = form.right_batch();
  std::vector<ConstantMatrix> matrices;
  for (int64_t i = 0; i < element_count(distinct).value(); ++i) {
    matrices.push_back(constant_matrix(io.operands[1], form.right_at(unflatten(i, distinct), 0),
                                       form.right_depth_axes(), form.right_column_axis(),
                                       form.columns().value()));
  }
  const int lanes = problem.lanes();
  const int64_t size = packed_size(matrices[0], lanes);
  const Buffer packed =
      io.pack(size * std::ssize(matrices), [matrices, size, lanes, blocking](std::span<float> out) {
        for (const ConstantMatrix& matrix : matrices) {
          pack_slabs(matrix, blocking, lanes, out);
          out = out.subspan(static_cast<size_t>(size));
        }
      });
  return {.buffer = packed,
          .offset = flatten(broadcast_to(distinct, batch), distinct) * size,
          .columns = form.columns(),
          .is_streamed = true,
          .packed_floats = size * std::ssize(matrices)};
}

ProductStart start_from_bias(const Callbacks& io, const ResultPlace& place) {
  const Loader bias = io.take_bias ? io.take_bias() : Loader{};
  if (!bias) return {};
  return [bias, place](const Index& row, const Index& column, int lanes) {
    return bias(place(row, column), lanes);
  };
}

std::vector<Candidate> contraction(const Problem& problem) {
  if (!ProductForm::applies_in_any_type(problem) ||
      (problem.inner && !takes_rows_of(problem, *problem.inner)))
    return {};
  const ProductForm form(problem);
  const bool has_plain_weights =
      !problem.inner && problem.operands[1].is_constant() && element_count(form.right_batch()) == 1;
  std::vector<Candidate> offers;
  for (const Priced& priced : cheapest_blockings(problem)) {
    offers.push_back({problem.inner ? "nested products" : "contraction", to_string(priced.blocking),
                      priced.cycles,
                      [blocking = priced.blocking](Builder& b, const Problem& p, const Callbacks& io) {
                        Contraction(b, p, io, blocking).build();
                      }});
    offers.back().fetches_later_weights = has_plain_weights && !priced.blocking.fills_blocks;
  }
  return offers;
}

}  // namespace strop::generate::cpu
