// The generator of last resort: a work-item computes one vector of the result, as the operation defines it.
#include "base/arithmetic.hpp"
#include "generate/definition.hpp"
#include "generate/gpu/generators.hpp"
#include "generate/gpu/work.hpp"

namespace strop::generate::gpu {
namespace {

int widest_lanes(const Shape& shape, const graph::AxisOrder& order, int most) {
  return shape.empty() ? 1 : lanes_dividing(shape[graph::innermost_axis(shape, order)], most);
}

// The pieces lie side by side among the work-groups, so a group takes one branch.
void join_pieces(Builder& b, const Problem& problem, const Callbacks& io, size_t axis, int widest) {
  const Gpu& gpu = problem.gpu();
  const int size = plain_group_size(gpu, planned(element_count(problem.type.shape)) / widest);
  const Index item = b.items(size);
  const auto lanes_of = [&](const Source& piece) {
    return piece.is_gathered ? 1 : widest_lanes(piece.type.shape, problem.order, widest);
  };
  const auto vectors_of = [&](const Source& piece) {
    return element_count(piece.type.shape) / lanes_of(piece);
  };
  Index groups = 0;
  for (const Source& piece : io.operands) groups += ceil_divide(vectors_of(piece), size);
  const Index task = b.tasks(groups);

  // Each running sum is named, or the code would grow with the square of the pieces.
  Index first_group = 0;
  Index start = 0;
  for (const Source& piece : io.operands) {
    const Index vectors = vectors_of(piece);
    const Index position = (task - first_group) * size + item;
    if (vectors.bounds().max < 1) continue;
    b.when(kernel::inside(position, vectors), [&] {
      Coordinates at = vector_at(b.named(position, {0, planned(vectors) - 1}), piece.type.shape,
                                 problem.order, lanes_of(piece));
      const Value value = piece.load(at, lanes_of(piece));
      at[axis] += start;
      io.result(at, value);
    });
    first_group = b.named(first_group + ceil_divide(vectors, size));
    start = b.named(start + piece.type.shape[axis]);
  }
}

void build_by_definition(Builder& b, const Problem& problem, const Callbacks& io, int lanes) {
  if (largest_byte_count(problem.type) == 0) {
    b.items(1);
    b.tasks(0);
  } else if (const auto* concat = problem.as<graph::Concat>()) {
    join_pieces(b, problem, io, concat->axis, lanes);
  } else {
    for_each_vector(b, problem.gpu(), problem.type.shape, problem.order, lanes, [&](const Coordinates& at) {
      io.result(at, element_by_definition(b, problem, io, at, lanes));
    });
  }
}

double estimate_by_definition(const Problem& problem, int lanes) {
  constexpr int addressing = 12;
  const auto steps = static_cast<double>(planned(element_count(domain_of(problem))));
  const int64_t items = planned(element_count(problem.type.shape) / lanes);
  const int size = plain_group_size(problem.gpu(), items);
  const auto bytes = static_cast<double>(lanes * size_of(problem.type.dtype));
  return estimate(problem.gpu(), {.groups = ceil_divide(items, size),
                                  .group_size = size,
                                  .instructions = steps * (addressing + lanes),
                                  .loaded_bytes = 2 * steps * bytes,
                                  .waits = steps,
                                  .group_bytes = size * (1 + steps) * bytes});
}

}  // namespace

std::vector<Candidate> generic(const Problem& problem) {
  const bool is_concat = problem.as<graph::Concat>() != nullptr;
  // A small launch is over sooner with more items.
  const Gpu& gpu = problem.gpu();
  const bool is_large = planned(element_count(problem.type.shape)) >= int64_t{gpu.units} * gpu.items_per_unit;
  const int most = is_large ? widest_lanes_for(problem) : most_lanes;
  const int widest = is_concat ? most : widest_lanes(problem.type.shape, problem.order, most);
  std::vector<Candidate> offers;
  for (const int lanes : {widest, 1}) {
    offers.push_back({"generic", format("{} lanes", lanes), estimate_by_definition(problem, lanes),
                      [lanes](Builder& b, const Problem& p, const Callbacks& io) {
                        build_by_definition(b, p, io, lanes);
                      }});
    if (lanes == 1) break;
  }
  if (problem.as<graph::Gather>() != nullptr && problem.operands[0].is_gathered)
    std::swap(offers.front(), offers.back());
  return offers;
}

}  // namespace strop::generate::gpu
