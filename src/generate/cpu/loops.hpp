#pragma once

#include <functional>
#include <vector>

#include "generate/generate.hpp"

// The loop nests and the division into tasks that all the CPU generators use.
namespace strop::generate::cpu {

inline constexpr int floats_per_line = 16;

/// From `begin` up to, and without, `end`.
struct Range {
  Index begin;
  Index end;
};

/// Part `which` of `count` items that are divided as evenly as can be into `parts`.
Range share(const Index& count, const Index& parts, const Index& which);

/// Holds in a thread's first task, and when the task has left a run of `run` consecutive ones: what that run
/// shares in the scratch has to be made again.
kernel::Condition enters_run(const Builder& b, const Index& run);

/// Into how many tasks to divide `cycles` of work, at most `limit`: enough to keep many threads even, and
/// none so short that handing it out shows.
int64_t task_count(double cycles, int64_t limit);

/// What dividing `cycles` of work into `tasks` costs: handing them out, and waiting for the last.
double division_cycles(double cycles, int64_t tasks);

/// With that cost, for a batch of from `fewest` to `most` items that each have these `cycles` and `tasks`.
/// The threads must have work at the smallest size too, so the division is priced there.
double batch_cycles(double cycles, int64_t tasks, int64_t fewest, int64_t most);

using PieceBody = std::function<void(const Index& start, int size)>;

/// Covers [0, extent) with pieces of `size` and a smaller last one; with pieces of 1 at the end where the
/// remainder is not known. `pieces` selects among the `ceil(extent / size)` of them.
void for_pieces(Builder& b, const Index& extent, int size, const Range& pieces, const PieceBody& body);
void for_pieces(Builder& b, const Index& extent, int size, const PieceBody& body);

/// Loops over the rows of a window that meet the `input`: the taps along every axis but the last, where
/// `body` gets 0. `first` is the element under the window's first tap.
void for_window_rows(Builder& b, const graph::Window& window, const Shape& input, const Coordinates& first,
                     const std::function<void(const Coordinates& taps)>& body);

/// The widths of the vectors that cover `count` elements: full ones, then what remains.
std::vector<int> vector_widths(int count, int lanes);

}  // namespace strop::generate::cpu
