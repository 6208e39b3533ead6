// Matrix products with so few rows or columns that each element of the large operand is used only a few
// times. It is then read once, where it lies: packing it, or filling vectors with columns that do not exist,
// would cost more than the arithmetic.
#include <algorithm>
#include <span>
#include <vector>

#include "base/arithmetic.hpp"
#include "generate/cpu/generators.hpp"
#include "generate/cpu/product_cost.hpp"
#include "generate/cpu/product_form.hpp"
#include "generate/cpu/shuffles.hpp"
#include "generate/cpu/staging.hpp"
#include "generate/window.hpp"

namespace strop::generate::cpu {
namespace {

// A product as `few` vectors by `many` vectors, all along the depth: rows by columns, or columns by rows.
struct ThinForm {
  ThinForm(const Problem& problem, size_t large_operand)
      : large(large_operand),
        batch(problem.type.shape.begin(), problem.type.shape.end() - 2),
        many(problem.type.shape[batch.size() + large]),
        few(planned(problem.type.shape[batch.size() + 1 - large])),
        depth(problem.operands[0].type.shape.back()) {
    const Operand& operand = problem.operands[large];
    const size_t axis = batch.size() + 1 - large;
    lies_along_depth = operand.view ? operand.view->strides[axis] == 1
                                    : graph::innermost_axis(operand.type.shape, operand.order) == axis;
  }

  size_t large;  // which operand has the many
  Shape batch;
  Index many;
  int64_t few;
  Index depth;
  bool lies_along_depth;
};

class ThinProduct {
 public:
  ThinProduct(Builder& b, const Problem& problem, const Callbacks& io, size_t large, double cycles)
      : b_(b),
        io_(io),
        target_(problem.target),
        form_(problem, large),
        lanes_(problem.lanes()),
        few_(static_cast<int>(form_.few)),
        pitch_(uncrowded_pitch(planned(form_.depth))),
        cycles_(cycles) {}

  void build() {
    if (form_.lies_along_depth) {
      // Each of a tile's vectors is a stream of its own, and the hardware follows only so many.
      constexpr int most_streams = 8;
      const int height = std::clamp((target_.vector_registers - few_ - 2) / few_, 1, most_streams);
      for_pieces(b_, form_.many, height, spread(height),
                 [&](const Index& first, int count) { sum_along_lanes(first, count); });
      return;
    }
    // Long runs of each line are read, and their totals stay in the first cache.
    const int64_t vectors = std::max<int64_t>(target_.l1_bytes / 4 / target_.vector_bytes / few_, 1);
    const int64_t tasks = task_count(cycles_ / static_cast<double>(planned(element_count(form_.batch))), 4);
    const int64_t width =
        std::min(vectors * lanes_, round_up(ceil_divide(planned(form_.many), tasks), lanes_));
    const Range own = spread(width);
    const Buffer totals = b_.scratch(DType::f32, few_ * width);
    b_.loop(own.begin, own.end, [&](const Index& piece) {
      const Index count = form_.many % width == 0 ? width : clamp(form_.many - piece * width, 0, width);
      sum_across_lines(totals, width, piece * width, count);
    });
  }

 private:
  // Gives the task its pieces of the many, and copies the small operand for it.
  Range spread(int64_t piece) {
    const Index pieces = ceil_divide(max(form_.many, 0), piece);
    const auto items = static_cast<double>(planned(element_count(form_.batch)));
    const Index cuts = min(pieces, task_count(cycles_ / items, planned(pieces)));
    Coordinates point = spread_over_tasks(b_, join_coordinates(form_.batch, {cuts}));
    item_ = Coordinates(point.begin(), point.end() - 1);
    small_ = b_.scratch(DType::f32, few_ * pitch_);
    b_.when(enters_run(b_, cuts), [&] {
      b_.loop(few_, [&](const Index& which) {
        for_pieces(b_, form_.depth, lanes_, [&](const Index& k, int lanes) {
          b_.store(small_, which * pitch_ + k, load(1 - form_.large, which, k + lane(lanes), lanes));
        });
      });
    });
    return share(pieces, cuts, point.back());
  }

  Value load(size_t operand, const Index& which, const Index& k, int lanes) {
    const Source& source = io_.operands[operand];
    const Coordinates at =
        join_coordinates(item_, operand == 0 ? Coordinates{which, k} : Coordinates{k, which});
    return b_.cast(source.load(broadcast_to(source.type.shape, at), lanes), DType::f32);
  }

  void give(const Index& of_many, const Index& of_few, Value value) {
    io_.result(join_coordinates(
                   item_, form_.large == 0 ? Coordinates{of_many, of_few} : Coordinates{of_few, of_many}),
               value);
  }

  // The same lanes, and zeros after them.
  Value filled(Value some) { return some.type.lanes == lanes_ ? some : padded_to(b_, some, lanes_, 0); }

  void sum_along_lanes(const Index& first, int count) {
    std::vector<kernel::Register> sums;
    while (std::ssize(sums) < int64_t{few_} * count)
      sums.push_back(b_.declare(b_.literal({DType::f32, lanes_}, 0)));
    for_pieces(b_, form_.depth, lanes_, [&](const Index& k, int lanes) {
      std::vector<Value> held;
      for (int j = 0; j < few_; ++j) held.push_back(filled(b_.load(small_, j * pitch_ + k, lanes)));
      for (int i = 0; i < count; ++i) {
        const Value x = filled(load(form_.large, first + i, k + lane(lanes), lanes));
        for (auto place = static_cast<size_t>(i); const Value factor : held) {
          b_.assign(sums[place], b_.multiply_add(x, factor, b_.read(sums[place])));
          place += static_cast<size_t>(count);
        }
      }
    });
    for (int j = 0; j < few_; ++j) {
      std::vector<Value> parts;
      for (const kernel::Register sum : std::span(sums).subspan(static_cast<size_t>(j) * count, count))
        parts.push_back(b_.read(sum));
      for (Index next = first; const Value totals : sum_lanes_of_each(b_, parts)) {
        give(next + lane(totals.type.lanes), j, totals);
        next += totals.type.lanes;
      }
    }
  }

  void sum_across_lines(Buffer totals, int64_t pitch, const Index& first, const Index& count) {
    b_.loop(few_ * pitch / lanes_, [&](const Index& vector) {
      b_.store(totals, vector * lanes_, b_.literal({DType::f32, lanes_}, 0));
    });
    constexpr int lines_at_once = 8;
    for_pieces(b_, form_.depth, lines_at_once, [&](const Index& k, int lines) {
      for_pieces(b_, count, lanes_, [&](const Index& within, int lanes) {
        std::vector<Value> xs;
        for (int i = 0; i < lines; ++i)
          xs.push_back(load(form_.large, first + within + lane(lanes), k + i, lanes));
        for (int j = 0; j < few_; ++j) {
          Value total = b_.load(totals, j * pitch + within, lanes);
          for (Index place = j * pitch_ + k; const Value x : xs) {
            total = b_.multiply_add(x, b_.splat(b_.load(small_, place, 1), lanes), total);
            place += 1;
          }
          b_.store(totals, j * pitch + within, total);
        }
      });
    });
    b_.loop(few_, [&](const Index& j) {
      for_pieces(b_, count, lanes_, [&](const Index& within, int lanes) {
        give(first + within + lane(lanes), j, b_.load(totals, j * pitch + within, lanes));
      });
    });
  }

  Builder& b_;
  const Callbacks& io_;
  const Target& target_;
  ThinForm form_;
  int lanes_;
  int few_;
  int64_t pitch_;
  double cycles_;
  Coordinates item_;  // of the batch
  Buffer small_;
};

double thin_cycles(const Problem& problem, const ThinForm& form) {
  const Target& target = problem.target;
  const auto few = static_cast<double>(form.few);
  const int64_t many = planned(form.many);
  const int64_t depth = planned(form.depth);
  const int64_t lanes = problem.lanes();
  const auto vectors = static_cast<double>(form.lies_along_depth ? many * ceil_divide(depth, lanes)
                                                                 : depth * ceil_divide(many, lanes));
  const double multiplies = few * (target.has_fma ? 1 : 1.5) / target.multiplies_per_cycle;
  const double loads = (1 + few * (form.lies_along_depth ? 0.25 : 1.25)) / target.loads_per_cycle;
  double cycles = vectors * 1.15 * std::max(multiplies, loads) + few * static_cast<double>(depth);
  if (form.lies_along_depth) cycles += 3 * few * static_cast<double>(many);
  // The contraction counts the right operand as coming from memory, whatever it is.
  if (form.large == 1) cycles = with_weights_streamed(target, cycles, vectors * target.vector_bytes);
  cycles *= static_cast<double>(planned(element_count(form.batch)));
  return cycles + division_cycles(cycles, task_count(cycles, many));
}

}  // namespace

std::vector<Candidate> thin_product(const Problem& problem) {
  if (problem.as<graph::MatMul>() == nullptr || !ProductForm::applies(problem)) return {};
  constexpr int64_t most_few = 6;
  std::vector<Candidate> offers;
  for (const size_t large : {0, 1}) {
    const ThinForm form(problem, large);
    // Constant columns are better packed, and a shared operand is better passed over once for a whole batch.
    const Operand& operand = problem.operands[large];
    const bool is_shared = !std::equal(form.batch.begin(), form.batch.end(), operand.type.shape.begin());
    if ((large == 1 && operand.constant) || is_shared || operand.is_gathered || form.few > most_few ||
        !problem.type.shape[form.batch.size() + 1 - large].is_constant())
      continue;
    const double cycles = thin_cycles(problem, form);
    offers.push_back({"thin_product",
                      format("few {}, lanes {} the depth", large == 0 ? "columns" : "rows",
                             form.lies_along_depth ? "along" : "across"),
                      cycles, [large, cycles](Builder& b, const Problem& p, const Callbacks& io) {
                        ThinProduct(b, p, io, large, cycles).build();
                      }});
  }
  return offers;
}

}  // namespace strop::generate::cpu
