// Attention. A task is one block of queries of one head. It multiplies them by all the keys into the scratch,
// takes the softmax of each row there, and multiplies that by the values. A head's keys and values are laid
// out as panels once for a thread's run of blocks.
//
// Whole rows are held, rather than a running maximum and sum, so `Attention::weight` sees the real weights
// and a row of -inf gives what the decomposition gives.
#include <algorithm>
#include <vector>

#include "base/arithmetic.hpp"
#include "generate/cpu/block_product.hpp"
#include "generate/cpu/generators.hpp"
#include "generate/cpu/held_rows.hpp"
#include "generate/cpu/panels.hpp"
#include "generate/cpu/staging.hpp"
#include "generate/window.hpp"

namespace strop::generate::cpu {
namespace {

constexpr int64_t tallest_tile = 6;
constexpr size_t first_mask = 3;

// Enough to use each panel of keys several times, and few enough for long rows of scores to stay in the
// cache. A head with few scores is one block, if there are enough heads to share out.
int64_t tiles_of_queries(const Problem& problem, int64_t tiles) {
  constexpr int64_t usual = 4;
  constexpr int64_t many_heads = 8;
  const Shape& shape = problem.type.shape;
  const int64_t bytes = 4 * tiles * tallest_tile * planned(problem.operands[1].type.shape.back());
  const int64_t heads = element_count(Shape(shape.begin(), shape.end() - 2)).bounds().min;
  return heads >= many_heads && bytes <= problem.target.l1_bytes * 2 / 3 ? tiles : usual;
}

// Both products cut the queries alike, and differ only in the width of their tiles.
Blocking blocking_for(const Problem& problem, const Index& columns) {
  const Index& queries = problem.type.shape.end()[-2];
  const int64_t tiles = ceil_divide(planned(queries), tallest_tile);
  const int64_t height =
      queries.is_constant() ? ceil_divide(planned(queries), tiles) : std::min(tallest_tile, planned(queries));
  const int64_t fitting = (problem.target.vector_registers - 2) / (tallest_tile + 1);
  const int64_t vectors = ceil_divide(planned(columns), int64_t{problem.lanes()});
  return {.tile = {static_cast<int>(height), static_cast<int>(evened(vectors, fitting))},
          .row_blocks = ceil_divide(tiles, tiles_of_queries(problem, tiles)),
          .fills_blocks = true};
}

class Attender {
 public:
  Attender(Builder& b, const Problem& problem, const Callbacks& io)
      : b_(b),
        problem_(problem),
        io_(io),
        attention_(std::get<graph::Attention>(problem.operation)),
        depth_(io.operands[0].type.shape.back()),
        keys_(max(io.operands[1].type.shape.back(), 0)),
        scoring_(blocking_for(problem, keys_)),
        mixing_(blocking_for(problem, problem.type.shape.back())),
        tiling_(problem.type.shape.end()[-2], scoring_),
        scores_(b, tiling_.most_rows_in_block() + 1, keys_, problem.lanes(), LaneUse::along_rows) {}

  void build() {
    const Shape heads(problem_.type.shape.begin(), problem_.type.shape.end() - 2);
    const Coordinates point = spread_over_tasks(b_, {element_count(heads), tiling_.blocks()});
    head_ = unflatten(point[0], heads);
    tiles_ = tiling_.tiles_of(point[1]);
    rows_ = tiling_.rows_of(tiles_);
    const Index count = clamp(rows_.end - rows_.begin, 0, tiling_.most_rows_in_block());

    // Products go one row further down than scores, which can then be made by vectors that overlap.
    RightPanels keys = stage(io_.operands[1], scoring_);
    keys.columns = ceil_divide(keys_, problem_.lanes()) * problem_.lanes();
    multiply(scoring_, read_queries(), keys, [&](const Index& query, const Index& key, Value products) {
      store_vector(b_, scores_.buffer(), scores_.offset(query - rows_.begin + 1, key), products);
    });
    HeldRows::Elements scores;
    if (scores_.takes_source()) {
      scores = [&](const Index& row, const Index& key, int lanes) {
        const Index query = clamp(rows_.begin + row, 0, planned(problem_.type.shape.end()[-2]) - 1);
        return with_masks(attention_.score, scores_.load(row + 1, key, lanes), query, key);
      };
    } else {
      rewrite(attention_.score, 1, 0, nullptr);
    }

    // A total is at least 1, unless there is no key. Then the result is 0.
    const RowNumbers factors = scores_.exponentiate(count, scores_.greatest(count, scores), [&](Value total) {
      const Value one = b_.literal(total.type, 1);
      return b_.apply(ScalarOp::divide, {one, b_.apply(ScalarOp::max, {total, one})});
    });
    const int64_t first_weights = attention_.weight ? 1 : 0;
    if (attention_.weight) rewrite(*attention_.weight, 0, first_weights, &factors);

    const LeftMatrix weights{
        scores_.buffer(),
        [&](const Index& query) { return scores_.offset(query - rows_.begin + first_weights, 0); },
        {{keys_, 1}}};
    multiply(mixing_, weights, stage(io_.operands[2], mixing_),
             [&](const Index& query, const Index& column, Value value) {
               if (!attention_.weight)
                 value = b_.multiply(value, factors.at(query - rows_.begin, value.type.lanes));
               io_.result(join_coordinates(head_, {query, column}), value);
             });
  }

 private:
  [[nodiscard]] Value load(const Source& source, const Index& row, const Index& column, int lanes) const {
    return source.load(broadcast_to(source.type.shape, join_coordinates(head_, {row, column})), lanes);
  }

  LeftMatrix read_queries() {
    const Source& queries = io_.operands[0];
    if (queries.view && queries.view->strides.back() == 1) {
      const auto offset = [this, &queries](const Index& query) {
        return queries.view->at(broadcast_to(queries.type.shape, join_coordinates(head_, {query, 0})));
      };
      return {queries.buffer(), offset, {{depth_, 1}}};
    }
    const int64_t pitch = uncrowded_pitch(planned(depth_));
    const Buffer staged = b_.scratch(DType::f32, tiling_.most_rows_in_block() * pitch);
    const auto offset = [first = rows_.begin, pitch](const Index& query) { return (query - first) * pitch; };
    b_.loop(rows_.begin, rows_.end, [&](const Index& query) {
      for_pieces(b_, depth_, problem_.lanes(), [&](const Index& k, int lanes) {
        b_.store(staged, offset(query) + k, load(io_.operands[0], query, k + lane(lanes), lanes));
      });
    });
    return {staged, offset, {{depth_, 1}}};
  }

  RightPanels stage(const Source& source, const Blocking& blocking) {
    const Shape& shape = source.type.shape;
    const RightMatrix matrix{{max(shape.end()[-2], 0)},
                             max(shape.back(), 0),
                             lies_by_columns(source),
                             [&](const Coordinates& k, const Index& column, int lanes) {
                               return load(source, k[0], column, lanes);
                             }};
    const int64_t panels =
        ceil_divide(planned(matrix.columns), int64_t{blocking.tile.vectors} * problem_.lanes());
    return stage_panels(b_, matrix, blocking.tile.vectors, problem_.lanes(), {0, panels}, panels,
                        enters_run(b_, tiling_.blocks()));
  }

  void multiply(const Blocking& blocking, const LeftMatrix& left, const RightPanels& right,
                const ProductSink& sink) {
    const int64_t panels =
        ceil_divide(planned(right.columns), int64_t{blocking.tile.vectors} * problem_.lanes());
    multiply_block(b_, problem_.target, blocking, tiling_, tiles_, {0, panels}, left, right, sink);
  }

  Value with_masks(const graph::Scalar& expression, Value value, const Index& query, const Index& key) {
    const int lanes = value.type.lanes;
    std::vector<Value> operands{value};
    for (size_t mask = first_mask; mask < io_.operands.size(); ++mask)
      operands.push_back(load(io_.operands[mask], query, key + lane(lanes), lanes));
    return evaluate(b_, expression, operands, lanes, io_.fail);
  }

  // Applies an expression of the masks to the rows from `from` on, times `factors` where that is not null.
  // The rows move by one, to `to`, in the order that overwrites only those that have been read.
  void rewrite(const graph::Scalar& expression, int64_t from, int64_t to, const RowNumbers* factors) {
    b_.loop(rows_.begin, rows_.end, [&](const Index& turn) {
      const Index query = to < from ? turn : clamp(rows_.begin + rows_.end - 1 - turn, 0, turn.bounds().max);
      const Index row = query - rows_.begin;
      for_covering_vectors(b_, keys_, problem_.lanes(), [&](const Index& key, int lanes) {
        Value value = scores_.load(row + from, key, lanes);
        if (factors != nullptr) value = b_.multiply(value, factors->at(row, lanes));
        scores_.store(row + to, key, with_masks(expression, value, query, key));
      });
    });
  }

  Builder& b_;
  const Problem& problem_;
  const Callbacks& io_;
  const graph::Attention& attention_;
  Index depth_;
  Index keys_;
  Blocking scoring_;
  Blocking mixing_;
  RowTiling tiling_;
  HeldRows scores_;
  Coordinates head_;
  Range tiles_;
  Range rows_;
};

}  // namespace

std::vector<Candidate> attention(const Problem& problem) {
  if (problem.as<graph::Attention>() == nullptr) return {};
  const Shape& shape = problem.type.shape;
  const Index& keys = problem.operands[1].type.shape.back();
  const auto rows = static_cast<double>(planned(element_count(Shape(shape.begin(), shape.end() - 1))));
  const auto depths = static_cast<double>(planned(problem.operands[0].type.shape.back() + shape.back()));
  const double cycles = rows * static_cast<double>(planned(keys)) * depths / problem.lanes() /
                        problem.target.multiplies_per_cycle;
  const Blocking scoring = blocking_for(problem, keys);
  return {{"attention",
           format("{}x{} tile, blocks of {} queries", scoring.tile.rows, scoring.tile.vectors,
                  RowTiling(shape.end()[-2], scoring).most_rows_in_block()),
           cycles, [](Builder& b, const Problem& p, const Callbacks& io) { Attender(b, p, io).build(); }}};
}

}  // namespace strop::generate::cpu
