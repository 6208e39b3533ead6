// Reductions. Each task finishes its own results, and partial sums are combined in a fixed order, so the bits
// do not depend on the threads.
#include <algorithm>

#include "generate/cpu/generators.hpp"
#include "generate/cpu/loops.hpp"
#include "generate/cpu/shuffles.hpp"

namespace strop::generate::cpu {
namespace {

struct Unrolling {
  int vectors = 1;   // of results, side by side
  int partials = 1;  // independent totals for each, which hide the latency of combining
};

// The input's axes in memory order, split three ways.
struct ReducedAxes {
  size_t innermost = 0;
  bool innermost_is_reduced = false;
  std::vector<size_t> kept;     // without the innermost
  std::vector<size_t> reduced;  // without the innermost
};

ReducedAxes reduced_axes(const Problem& problem, const graph::Reduce& reduce) {
  const Operand& input = problem.operands[0];
  const auto is_reduced = [&](size_t axis) { return std::ranges::binary_search(reduce.axes, axis); };
  ReducedAxes axes{graph::innermost_axis(input.type.shape, input.order)};
  axes.innermost_is_reduced = is_reduced(axes.innermost);
  for (size_t axis : input.order) {
    if (axis != axes.innermost) (is_reduced(axis) ? axes.reduced : axes.kept).push_back(axis);
  }
  return axes;
}

double estimate(const Problem& problem, const Unrolling& configuration) {
  constexpr double combining_latency = 4;
  const double per_vector =
      std::max(1.0, combining_latency / (configuration.vectors * configuration.partials));
  return per_vector * static_cast<double>(planned(element_count(problem.operands[0].type.shape))) /
         problem.lanes();
}

class Reducer {
 public:
  Reducer(Builder& b, const Problem& problem, const Callbacks& io, Unrolling configuration)
      : b_(b),
        problem_(problem),
        io_(io),
        input_(io.operands[0]),
        reduction_(std::get<graph::Reduce>(problem.operation).reduction),
        axes_(reduced_axes(problem, std::get<graph::Reduce>(problem.operation))),
        configuration_(configuration),
        at_(input_.type.shape.size()) {}

  void build() {
    const int width = configuration_.vectors * problem_.lanes();
    const Index& length = input_.type.shape[axes_.innermost];
    const Index rows = count(axes_.kept);
    const Index pieces = axes_.innermost_is_reduced ? 1 : ceil_divide(length, width);
    const int64_t tasks = task_count(estimate(problem_, configuration_), planned(rows * pieces));
    const int64_t across = std::min(tasks, planned(pieces));
    const Shape grid{min(rows, tasks / across), min(pieces, across)};
    const Coordinates point = spread_over_tasks(b_, grid);

    const Range own = share(rows, grid[0], point[0]);
    b_.loop(own.begin, own.end, [&](const Index& row) {
      move_to(axes_.kept, row);
      if (axes_.innermost_is_reduced) {
        reduce_along();
      } else {
        for_pieces(b_, length, width, share(pieces, grid[1], point[1]),
                   [&](const Index& start, int size) { reduce_across(start, size); });
      }
    });
  }

 private:
  using Totals = std::vector<kernel::Register>;

  [[nodiscard]] Index count(const std::vector<size_t>& axes) const {
    return element_count(extents_along(input_.type.shape, axes));
  }

  void move_to(const std::vector<size_t>& axes, const Index& position) {
    set_along(at_, axes, unflatten(position, extents_along(input_.type.shape, axes)));
  }

  kernel::Register new_total(int lanes) {
    return b_.declare(
        b_.literal({problem_.type.dtype, lanes}, graph::identity_of(reduction_, problem_.type.dtype)));
  }

  Value combine(Value x, Value y) { return b_.apply(graph::combiner_of(reduction_), {x, y}); }

  void accumulate(kernel::Register total, const Index& start) {
    at_[axes_.innermost] = start + lane(total.type.lanes);
    const Value next = input_.load(at_, total.type.lanes);
    b_.assign(total, combine(b_.read(total), next));
  }

  Totals new_partials(int lanes) {
    Totals partials;
    for (int i = 0; i < configuration_.partials; ++i) partials.push_back(new_total(lanes));
    return partials;
  }

  Value merge(const Totals& partials) {
    Value total = b_.read(partials[0]);
    for (size_t i = 1; i < partials.size(); ++i) total = combine(total, b_.read(partials[i]));
    return total;
  }

  // Runs `body` on ranges of `steps` steps, with fresh partial totals for each width, and adds those to
  // `totals`. One f32 total that took every step would soon be too large for the next to count in full.
  void in_blocks(const Totals& totals, const Index& steps,
                 const std::function<void(const std::vector<Totals>&, const Index& first, int count)>& body) {
    constexpr int64_t pieces_per_block = 256;
    b_.loop(ceil_divide(steps, pieces_per_block * configuration_.partials), [&](const Index& block) {
      std::vector<Totals> partials;
      for (kernel::Register total : totals) partials.push_back(new_partials(total.type.lanes));
      for_pieces(b_, steps, configuration_.partials,
                 {block * pieces_per_block, (block + 1) * pieces_per_block},
                 [&](const Index& first, int count) { body(partials, first, count); });
      for (size_t v = 0; v < totals.size(); ++v) {
        const Value sum = merge(partials[v]);
        b_.assign(totals[v], combine(b_.read(totals[v]), sum));
      }
    });
  }

  // The lanes are different results: a global pool over channels last.
  void reduce_across(const Index& start, int size) {
    Totals totals;
    for (int lanes : vector_widths(size, problem_.lanes())) totals.push_back(new_total(lanes));
    const auto start_of = [&](size_t vector) {
      return start + static_cast<int64_t>(vector) * problem_.lanes();
    };

    in_blocks(totals, count(axes_.reduced),
              [&](const std::vector<Totals>& partials, const Index& first, int steps) {
                for (int step = 0; step < steps; ++step) {
                  move_to(axes_.reduced, first + step);
                  for (size_t v = 0; v < totals.size(); ++v)
                    accumulate(partials[v][static_cast<size_t>(step)], start_of(v));
                }
              });
    move_to(axes_.reduced, 0);
    for (size_t v = 0; v < totals.size(); ++v) {
      at_[axes_.innermost] = start_of(v) + lane(totals[v].type.lanes);
      io_.result(at_, b_.read(totals[v]));
    }
  }

  // The lanes are parts of one result: a softmax's row.
  void reduce_along() {
    const int lanes = problem_.lanes();
    const Index& length = input_.type.shape[axes_.innermost];
    const Index rest = length % lanes;
    const kernel::Register vectors = new_total(lanes);
    const kernel::Register tail = new_total(1);

    b_.loop(count(axes_.reduced), [&](const Index& position) {
      move_to(axes_.reduced, position);
      in_blocks({vectors}, length / lanes,
                [&](const std::vector<Totals>& partials, const Index& first, int steps) {
                  for (int step = 0; step < steps; ++step)
                    accumulate(partials[0][static_cast<size_t>(step)], (first + step) * lanes);
                });
      if (!rest.is_constant()) {
        b_.loop(length / lanes * lanes, length, [&](const Index& element) { accumulate(tail, element); });
      } else if (const auto last = static_cast<int>(rest.value()); last > 0) {
        at_[axes_.innermost] = length - last + lane(last);
        const Value next =
            padded_to(b_, input_.load(at_, last), lanes, graph::identity_of(reduction_, problem_.type.dtype));
        b_.assign(vectors, combine(b_.read(vectors), next));
      }
    });

    Value total = b_.read(vectors);
    for (int half = lanes / 2; half >= 1; half /= 2) {
      const Value low = b_.part(total, 0, half);
      total = combine(low, b_.part(total, half, half));
    }
    move_to(axes_.reduced, 0);
    at_[axes_.innermost] = 0;
    io_.result(at_, rest.is_constant() ? total : combine(total, b_.read(tail)));
  }

  Builder& b_;
  const Problem& problem_;
  const Callbacks& io_;
  const Source& input_;
  graph::Reduction reduction_;
  ReducedAxes axes_;
  Unrolling configuration_;
  Coordinates at_;
};

}  // namespace

std::vector<Candidate> row_reduction(const Problem& problem) {
  const auto* reduce = problem.as<graph::Reduce>();
  if (reduce == nullptr || problem.type.shape.empty()) return {};
  const ReducedAxes axes = reduced_axes(problem, *reduce);
  const int64_t length = planned(problem.operands[0].type.shape[axes.innermost]);

  std::vector<Candidate> offers;
  std::vector<Unrolling> configurations{{1, 4}, {1, 8}, {2, 4}, {4, 2}, {8, 1}};
  // A short row would spend its time on merging partial totals.
  if (axes.innermost_is_reduced && length < 4 * problem.lanes()) configurations = {Unrolling{1, 1}};
  for (const Unrolling configuration : configurations) {
    const int64_t width = int64_t{configuration.vectors} * problem.lanes();
    if (configuration.vectors > 1 && (axes.innermost_is_reduced || width > length)) continue;
    double cycles = estimate(problem, configuration);
    if (!axes.innermost_is_reduced) {
      // Each step starts on a new cache line: the more of it is used, the fewer lines are waited for.
      cycles *= 1 + 2.0 * floats_per_line / static_cast<double>(width);
      const Index results = element_count(problem.type.shape);
      cycles += 2 * division_cycles(cycles, task_count(cycles, planned(ceil_divide(results, width))));
    }
    offers.push_back({"row_reduction",
                      format("{} vectors, {} partial totals", configuration.vectors, configuration.partials),
                      cycles, [configuration](Builder& b, const Problem& p, const Callbacks& io) {
                        Reducer(b, p, io, configuration).build();
                      }});
  }
  return offers;
}

}  // namespace strop::generate::cpu
