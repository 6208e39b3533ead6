// Softmax and Normalize. A row is the elements that share their statistics. It is read once, into the
// scratch, and one task does all of it, so the bits do not depend on the threads.
#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "base/arithmetic.hpp"
#include "generate/cpu/generators.hpp"
#include "generate/cpu/held_rows.hpp"

namespace strop::generate::cpu {
namespace {

// The axes in memory order. The lanes run along one more, which belongs to the rows or lies across them.
struct Axes {
  LaneUse use = LaneUse::along_rows;
  size_t of_lanes = 0;
  std::vector<size_t> kept;
  std::vector<size_t> reduced;
};

std::optional<Axes> split_axes(const Problem& problem, LaneUse use) {
  const auto* softmax = problem.as<graph::Softmax>();
  const std::vector<size_t> reduced =
      softmax != nullptr ? std::vector{softmax->axis} : std::get<graph::Normalize>(problem.operation).axes;
  Axes axes{use};
  for (size_t axis : problem.order)
    (std::ranges::binary_search(reduced, axis) ? axes.reduced : axes.kept).push_back(axis);
  std::vector<size_t>& own = use == LaneUse::along_rows ? axes.reduced : axes.kept;
  if (own.empty()) return std::nullopt;
  axes.of_lanes = graph::innermost_axis(problem.type.shape, own);
  std::erase(own, axes.of_lanes);
  return axes;
}

double estimate(const Problem& problem, const Axes& axes) {
  constexpr double cycles_to_move_an_element = 3;
  constexpr double cycles_for_a_row = 30;
  const Shape& shape = problem.type.shape;
  const int64_t extent = planned(shape[axes.of_lanes]);
  const auto vectors = static_cast<double>(ceil_divide(extent, int64_t{problem.lanes()}));
  double line = vectors * (problem.as<graph::Softmax>() != nullptr ? 14 : 5);
  if (axes.of_lanes != graph::innermost_axis(shape, problem.order))
    line += cycles_to_move_an_element * static_cast<double>(extent);
  const auto count = [&](const std::vector<size_t>& of) {
    return static_cast<double>(planned(element_count(extents_along(shape, of))));
  };
  return count(axes.kept) *
         (count(axes.reduced) * line + cycles_for_a_row * (axes.use == LaneUse::along_rows ? 1 : vectors));
}

class Normalizer {
 public:
  Normalizer(Builder& b, const Problem& problem, const Callbacks& io, const Axes& axes)
      : b_(b),
        problem_(problem),
        io_(io),
        axes_(axes),
        extent_(max(problem.type.shape[axes.of_lanes], 0)),
        kept_(element_count(extents_along(problem.type.shape, axes.kept))),
        lines_(element_count(extents_along(problem.type.shape, axes.reduced))),
        at_(problem.type.shape.size()) {}

  void along_rows() {
    constexpr int64_t rows_to_overlap = 8;
    const Index length = lines_ * extent_;
    const int64_t fitting = problem_.target.l1_bytes / 2 / (4 * planned(length));
    const int64_t held = std::clamp<int64_t>(fitting, 1, std::min(rows_to_overlap, planned(kept_)));
    const Index rounds = ceil_divide(kept_, held);
    const Index tasks = min(rounds, task_count(estimate(problem_, axes_), planned(kept_)));
    const Range own = share(rounds, tasks, b_.tasks(tasks));

    const HeldRows rows(b_, held, length, problem_.lanes(), LaneUse::along_rows);
    b_.loop(own.begin, own.end, [&](const Index& round) {
      const Index first = round * held;
      const Index count = kept_ % held == 0 ? held : min(kept_ - first, held);
      const auto move_to_row = [&](const Index& row) {
        move_to(axes_.kept, clamp(first + row, 0, planned(kept_) - 1));
      };
      HeldRows::Elements source;
      if (lines_ == 1 && rows.takes_source()) {
        source = [&](const Index& row, const Index& position, int lanes) {
          move_to_row(row);
          move_to(axes_.reduced, 0);
          at_[axes_.of_lanes] = position + lane(lanes);
          return io_.operands[0].load(at_, lanes);
        };
      }
      normalize(rows, count, source, [&](const Visitor& visit) {
        b_.loop(count, [&](const Index& row) {
          move_to_row(row);
          b_.loop(lines_, [&](const Index& line) {
            move_to(axes_.reduced, line);
            for_covering_vectors(b_, extent_, problem_.lanes(), [&](const Index& start, int lanes) {
              at_[axes_.of_lanes] = start + lane(lanes);
              visit(row, line * extent_ + start, lanes);
            });
          });
        });
      });
    });
  }

  void across_rows() {
    const Index pieces = ceil_divide(extent_, problem_.lanes());
    const int64_t tasks = task_count(estimate(problem_, axes_), planned(kept_ * pieces));
    const int64_t outer = std::min(tasks, planned(kept_));
    const Shape grid{min(kept_, outer), min(pieces, tasks / outer)};
    const Coordinates point = spread_over_tasks(b_, grid);
    const Range own = share(kept_, grid[0], point[0]);

    b_.loop(own.begin, own.end, [&](const Index& position) {
      move_to(axes_.kept, position);
      for_pieces(b_, extent_, problem_.lanes(), share(pieces, grid[1], point[1]),
                 [&](const Index& start, int lanes) {
                   at_[axes_.of_lanes] = start + lane(lanes);
                   normalize(HeldRows(b_, 1, lines_, lanes, LaneUse::across_rows), 1, {},
                             [&](const Visitor& visit) {
                               b_.loop(lines_, [&](const Index& line) {
                                 move_to(axes_.reduced, line);
                                 visit(0, line, lanes);
                               });
                             });
                 });
    });
  }

 private:
  // Is called for each vector of the held rows, with `at_` at its place in the tensor.
  using Visitor = std::function<void(const Index& row, const Index& position, int lanes)>;

  void move_to(const std::vector<size_t>& axes, const Index& position) {
    set_along(at_, axes, unflatten(position, extents_along(problem_.type.shape, axes)));
  }

  // Where there is a `source`, the first pass may read the operand through it.
  void normalize(const HeldRows& rows, const Index& count, const HeldRows::Elements& source,
                 const std::function<void(const Visitor&)>& sweep) {
    const auto* norm = problem_.as<graph::Normalize>();
    if (!source || (norm != nullptr && !norm->centred)) {
      sweep([&](const Index& row, const Index& position, int lanes) {
        rows.store(row, position, io_.operands[0].load(at_, lanes));
      });
    }
    // Stores (element − shift) `op` number.
    const auto finish = [&](const RowNumbers* shifts, ScalarOp op, const RowNumbers& numbers) {
      sweep([&](const Index& row, const Index& position, int lanes) {
        Value value = rows.load(row, position, lanes);
        if (shifts != nullptr) value = b_.subtract(value, shifts->at(row, lanes));
        io_.result(at_, b_.apply(op, {value, numbers.at(row, lanes)}));
      });
    };

    if (norm != nullptr) {
      const std::optional<RowNumbers> means =
          norm->centred ? std::optional(rows.means(count, source)) : std::nullopt;
      const RowNumbers* centres = means ? &*means : nullptr;
      finish(centres, ScalarOp::multiply, rows.inverse_deviations(count, centres, norm->epsilon));
      return;
    }
    const RowNumbers greatest = rows.greatest(count, source);
    if (std::get<graph::Softmax>(problem_.operation).logarithm) {
      finish(&greatest, ScalarOp::subtract, rows.log_totals(count, greatest));
    } else {
      const auto inverse = [&](Value total) {
        return b_.apply(ScalarOp::divide, {b_.literal(total.type, 1), total});
      };
      finish(nullptr, ScalarOp::multiply, rows.exponentiate(count, greatest, inverse));
    }
  }

  Builder& b_;
  const Problem& problem_;
  const Callbacks& io_;
  const Axes& axes_;
  Index extent_;  // of the lanes' axis
  Index kept_;    // the positions along the other kept axes
  Index lines_;   // and along the other reduced axes
  Coordinates at_;
};

}  // namespace

std::vector<Candidate> normalization(const Problem& problem) {
  if (problem.as<graph::Softmax>() == nullptr && problem.as<graph::Normalize>() == nullptr) return {};
  std::vector<Candidate> offers;
  for (const LaneUse use : {LaneUse::along_rows, LaneUse::across_rows}) {
    const std::optional<Axes> axes = split_axes(problem, use);
    if (!axes) continue;
    const bool along = use == LaneUse::along_rows;
    offers.push_back({"normalization", along ? "lanes along the rows" : "lanes across the rows",
                      estimate(problem, *axes),
                      [along, axes = *axes](Builder& b, const Problem& p, const Callbacks& io) {
                        Normalizer normalizer(b, p, io, axes);
                        along ? normalizer.along_rows() : normalizer.across_rows();
                      }});
  }
  std::ranges::stable_sort(offers, {}, &Candidate::cycles);
  return offers;
}

}  // namespace strop::generate::cpu
