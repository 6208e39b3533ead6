#include "generate/cpu/loops.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "generate/window.hpp"

namespace strop::generate::cpu {
namespace {

constexpr double cycles_to_start_a_task = 150;
// When a launch ends, a thread has waited for about this part of a task.
constexpr double wait_for_last_task = 0.5;
// Once a launch is shared at all, its data and its end must cross between cores.
constexpr double cycles_to_share = 2000;
constexpr int64_t most_tasks = 256;

}  // namespace

Range share(const Index& count, const Index& parts, const Index& which) {
  // Clamping tells the simplifier what it cannot see through a symbolic division.
  return {min(which * count / parts, count), min((which + 1) * count / parts, count)};
}

kernel::Condition enters_run(const Builder& b, const Index& run) {
  return run == 1 ? kernel::Condition{} : kernel::differ(b.previous_task() / run, b.task() / run);
}

int64_t task_count(double cycles, int64_t limit) {
  if (cycles < 2 * cycles_to_share) return 1;
  const double best = std::sqrt(wait_for_last_task * cycles / cycles_to_start_a_task);
  const auto count = std::bit_floor(static_cast<uint64_t>(std::clamp<double>(best, 1, most_tasks)));
  return std::min(static_cast<int64_t>(count), std::max<int64_t>(limit, 1));
}

double division_cycles(double cycles, int64_t tasks) {
  const auto count = static_cast<double>(tasks);
  // Threads mostly come in even numbers, and then an odd task is left to one of them.
  const double wait = tasks % 2 == 0 ? wait_for_last_task : 1;
  return (tasks > 1 ? cycles_to_share : 0) + count * cycles_to_start_a_task + wait * cycles / count;
}

double batch_cycles(double cycles, int64_t tasks, int64_t fewest, int64_t most) {
  cycles *= static_cast<double>(fewest);
  cycles += division_cycles(cycles, fewest * tasks);
  return cycles * static_cast<double>(most) / static_cast<double>(fewest);
}

void for_pieces(Builder& b, const Index& extent, int size, const Range& pieces, const PieceBody& body) {
  const Index whole = extent / size;
  const Index rest = extent % size;
  b.loop(pieces.begin, min(pieces.end, whole), [&](const Index& piece) { body(piece * size, size); });
  if (rest == 0) return;
  b.when(kernel::at_most(pieces.begin, whole) && kernel::at_most(whole + 1, pieces.end), [&] {
    if (rest.is_constant()) {
      body(whole * size, static_cast<int>(rest.value()));
    } else {
      b.loop(whole * size, extent, [&](const Index& element) { body(element, 1); });
    }
  });
}

void for_pieces(Builder& b, const Index& extent, int size, const PieceBody& body) {
  for_pieces(b, extent, size, {0, extent / size + 1}, body);
}

void for_window_rows(Builder& b, const graph::Window& window, const Shape& input, const Coordinates& first,
                     const std::function<void(const Coordinates&)>& body) {
  const std::function<void(const Coordinates&)> after = [&](const Coordinates& taps) {
    if (taps.size() + 1 == window.size()) {
      body(join_coordinates(taps, {0}));
      return;
    }
    const graph::WindowAxis& own = window[taps.size()];
    const size_t axis = first_spatial_axis + taps.size();
    b.loop(max(ceil_divide(-first[axis], own.dilation), 0),
           min(ceil_divide(input[axis] - first[axis], own.dilation), own.size),
           [&](const Index& tap) { after(join_coordinates(taps, {tap})); });
  };
  after({});
}

std::vector<int> vector_widths(int count, int lanes) {
  std::vector<int> widths(static_cast<size_t>(count / lanes), lanes);
  if (count % lanes != 0) widths.push_back(count % lanes);
  return widths;
}

}  // namespace strop::generate::cpu
