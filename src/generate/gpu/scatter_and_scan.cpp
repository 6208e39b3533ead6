// The operations whose elements must be visited in order along some axes, and are free along the others.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"
#include "generate/gpu/generators.hpp"
#include "generate/gpu/prefix.hpp"
#include "generate/gpu/scatter.hpp"
#include "generate/gpu/work.hpp"

namespace strop::generate::gpu {
namespace {

Shape rows_of_scan(const Problem& problem) {
  Shape rows = problem.type.shape;
  rows[std::get<graph::Scan>(problem.operation).axis] = 1;
  return rows;
}

void scan_by_items(Builder& b, const Problem& problem, const Callbacks& io) {
  const auto& scan = std::get<graph::Scan>(problem.operation);
  const DType dtype = problem.type.dtype;
  for_each_vector(b, problem.gpu(), rows_of_scan(problem), problem.order, 1, [&](Coordinates at) {
    const kernel::Register total = b.declare(b.literal({dtype, 1}, identity_of(scan.reduction, dtype)));
    const auto take = [&](const Index& position) {
      at[scan.axis] = position;
      const Value next = b.apply(combiner_of(scan.reduction), {b.read(total), io.operands[0].load(at, 1)});
      b.assign(total, next);
      io.result(at, next);
    };
    b.loop(0, problem.type.shape[scan.axis], take, loads_in_flight);
  });
}

void scan_by_groups(Builder& b, const Problem& problem, const Callbacks& io, const Segments& segments) {
  const auto& scan = std::get<graph::Scan>(problem.operation);
  const Index& length = problem.type.shape[scan.axis];
  const Shape rows = rows_of_scan(problem);
  const Crew crew(b, segments.group_size);
  const Shape grid{element_count(rows), segments.count(length)};
  const Coordinates task = spread_over_tasks(b, grid);
  const auto along = [&](const Index& position) {
    Coordinates at = vector_at(task[0], rows, problem.order, 1);
    at[scan.axis] = position;
    return at;
  };
  const auto totals_as = [&](kernel::Memory memory) {
    return io.temporary(0, memory, problem.type.dtype, planned(grid[0]) * segments.most);
  };
  const Index first_total = task[0] * segments.most;

  const RunningTotal running(b, crew, scan.reduction, problem.type.dtype);
  if (io.launch == 1) {
    const Buffer totals = totals_as(kernel::Memory::input);
    running.take(0, task[1], 1,
                 [&](const Index& earlier) { return b.load(totals, first_total + earlier, 1); }, {});
  }
  const bool only_totals = segments.most > 1 && io.launch == 0;
  const RunningTotal::Visit write = [&](const Index& position, Value /*element*/, Value total) {
    io.result(along(position), total);
  };
  running.take(
      segments.start(length, task[1]), segments.start(length, task[1] + 1), segments.each,
      [&](const Index& position) { return io.operands[0].load(along(position), 1); },
      only_totals ? nullptr : write);
  if (!only_totals) return;
  b.when(kernel::at_most(crew.item, 0),
         [&] { b.store(totals_as(kernel::Memory::output), first_total + task[1], running.value()); });
}

std::vector<Candidate> ways_to_scan(const Problem& problem) {
  constexpr double instructions_per_element = 8;
  if (largest_byte_count(problem.type) == 0) return {nothing_to_do("scan")};
  const Gpu& gpu = problem.gpu();
  const Index rows = element_count(rows_of_scan(problem));
  const size_t axis = std::get<graph::Scan>(problem.operation).axis;
  const Index& length = problem.type.shape[axis];
  std::vector<Candidate> offers;
  if (planned(length) <= longest_walk) {
    // Where the rows lie apart, each load and store moves a whole sector.
    const double bytes = graph::innermost_axis(problem.type.shape, problem.order) == axis ? 32 : 8;
    const auto steps = static_cast<double>(likely_size(length));
    const int size = plain_group_size(gpu, planned(rows));
    offers.push_back({"scan", "an item for each row",
                      estimate(gpu, {.groups = ceil_divide(likely_size(rows), size),
                                     .group_size = size,
                                     .instructions = steps * instructions_per_element,
                                     .waits = std::ceil(steps / loads_in_flight),
                                     .group_bytes = steps * size * bytes}),
                      scan_by_items});
  }
  for (const Segments& segments : ways_to_segment(gpu, rows, length)) {
    const int launches = segments.most == 1 ? 1 : 2;
    offers.push_back({"scan", format("{} groups for each row", segments.most), launches * segments.cycles,
                      [segments](Builder& b, const Problem& p, const Callbacks& io) {
                        scan_by_groups(b, p, io, segments);
                      },
                      1, launches});
  }
  return offers;
}

}  // namespace

std::vector<Candidate> scatter_and_scan(const Problem& problem) {
  std::vector<Candidate> offers;
  if (problem.as<graph::Scatter>() != nullptr) offers = ways_to_scatter(problem);
  if (problem.as<graph::Scan>() != nullptr) offers = ways_to_scan(problem);
  std::ranges::stable_sort(offers, {}, &Candidate::cycles);
  // Trying every index can be so slow that a driver would end the launch.
  constexpr double far_behind = 16;
  const double slowest = offers.empty() ? 0 : far_behind * offers.front().cycles;
  std::erase_if(offers, [&](const Candidate& offer) { return offer.cycles > slowest; });
  return offers;
}

}  // namespace strop::generate::gpu
