// Reductions, and pooling whose windows are large enough to share among items. Where few results have long
// rows, a first launch reduces parts of them and a second joins those.
#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "base/arithmetic.hpp"
#include "generate/gpu/generators.hpp"
#include "generate/gpu/rows.hpp"
#include "generate/window.hpp"

namespace strop::generate::gpu {
namespace {

graph::Reduction reduction_of(const Problem& problem) {
  const auto* pool = problem.as<graph::WindowReduce>();
  return pool != nullptr ? pool->reduction : std::get<graph::Reduce>(problem.operation).reduction;
}

std::vector<Rows> reduced_rows(const Problem& problem) {
  constexpr int64_t fewest_shared_taps = 32;
  if (problem.type.shape.empty()) return {};
  if (const auto* reduce = problem.as<graph::Reduce>())
    return rows_to_try(problem, problem.operands[0], reduce->axes);
  const auto* pool = problem.as<graph::WindowReduce>();
  if (pool == nullptr || planned(element_count(taps_of(pool->window))) < fewest_shared_taps) return {};
  std::vector<Rows> all = rows_to_try(problem, {problem.type, problem.order}, {});
  for (Rows& rows : all) rows.steps = element_count(taps_of(pool->window));
  return all;
}

Value reduced_element(Builder& b, const Problem& problem, const Source& input, const Rows& rows,
                      const Index& row, const Index& step) {
  const auto* pool = problem.as<graph::WindowReduce>();
  if (pool == nullptr) return input.load(rows.element_at(row, step), rows.type.lanes);
  return load_padded(
      b, input, under_window(pool->window, rows.row_at(row), unflatten(step, taps_of(pool->window))),
      rows.type.lanes, spatial_axes(pool->window), graph::identity_of(pool->reduction, rows.type.dtype));
}

void reduce_rows(Builder& b, const Problem& problem, const Callbacks& io, const Rows& rows,
                 const RowDivision& division) {
  const Rows partials = partial_rows(rows, division);
  const bool joins = io.launch == 1;
  const bool leaves_parts = division.parts > 1 && !joins;
  const Rows& own = joins ? partials : rows;
  const RowShare share(b, own, joins ? row_divisions(problem.gpu(), own, {}, false).front() : division,
                       false);
  Buffer between;
  if (division.parts > 1) {
    between = io.temporary(0, joins ? kernel::Memory::input : kernel::Memory::output, rows.type.dtype,
                           partial_size(partials));
  }

  const Value total = share.fold(
      share.turns, {reduction_of(problem)}, own.type.lanes, Audience::first_member, [&](const Step& step) {
        if (joins) return b.load(between, partial_offset(partials, share.row, step.position), own.type.lanes);
        return reduced_element(b, problem, io.operands[0], rows, share.row, share.step_in_row(step));
      });
  b.when(share.leads(), [&] {
    if (leaves_parts) {
      b.store(between, partial_offset(partials, share.row, share.part), total);
    } else {
      io.result(rows.row_at(share.row), total);
    }
  });
}

// A small mean over an image, on CUDA, waits mostly for its instructions and its scattered loads. One lane
// makes the shortest code, and a warp's loads one stretch of memory. Measured, that saves a fifth or more.
std::optional<Rows> in_single_lanes(const Problem& problem) {
  constexpr int64_t most_steps = 64;
  const Gpu& gpu = problem.gpu();
  const auto* reduce = problem.as<graph::Reduce>();
  if (reduce == nullptr || gpu.api != Api::cuda || problem.type.shape.empty()) return std::nullopt;
  Rows rows = rows_of(problem.operands[0], reduce->axes, 1);
  rows.element_bytes = bytes_moved(gpu, problem.operands[0]);
  if (rows.lanes_lie_along || planned(rows.steps) > most_steps ||
      planned(rows.count) > int64_t{gpu.subgroup} * gpu.units)
    return std::nullopt;
  return rows;
}

}  // namespace

std::vector<Candidate> row_reduction(const Problem& problem) {
  const RowWork work{.instructions = problem.as<graph::Reduce>() != nullptr ? 1.0 : 5.0};
  std::vector<Candidate> offers;
  const auto offer = [&](const Rows& rows, const RowDivision& division, std::string_view remark) {
    offers.push_back(
        {.generator = "row_reduction",
         .configuration = format("{}{}", to_string(rows, division), remark),
         .cycles = division.cycles,
         .build = [rows, division](Builder& b, const Problem& p,
                                   const Callbacks& io) { reduce_rows(b, p, io, rows, division); },
         .launches = division.parts > 1 ? 2 : 1});
  };
  for (const Rows& rows : reduced_rows(problem)) {
    for (const RowDivision& division : row_divisions(problem.gpu(), rows, work, true))
      offer(rows, division, "");
  }
  if (const std::optional<Rows> rows = in_single_lanes(problem)) {
    constexpr int64_t most_loads = 8;
    const int64_t steps = planned(rows->steps);
    const auto members =
        static_cast<int>(std::bit_ceil(static_cast<uint64_t>(ceil_divide(steps, most_loads))));
    const int warp = problem.gpu().subgroup;
    const int64_t loads = ceil_divide(steps, int64_t{members});
    RowDivision division{{members, warp, false, warp}, static_cast<int>(loads), loads * members};
    division.cycles = 0.8 * std::ranges::min(offers, {}, &Candidate::cycles).cycles;
    offer(*rows, division, ", one lane");
  }
  return offers;
}

}  // namespace strop::generate::gpu
