#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace strop::runtime::opencl {

/// Not every driver times markers, so a mark is read from the event of the command before it.
struct Mark {
  size_t event = 0;
  size_t commands = 0;  ///< since the mark before
};

/// Gives each mark its time since the first event's start. `start_of` and `end_of` tell an event's, in
/// nanoseconds.
///
/// The host is slow to issue commands that are timed. So a lone one counts from its own start, or the
/// device's wait for it would pass for work.
template <class Start, class End>
void read_marks(std::span<const Mark> marks, Start start_of, End end_of, std::span<double> seconds) {
  int64_t elapsed = 0;
  const Mark* previous = nullptr;
  for (size_t number = 0; number < seconds.size(); ++number) {
    if (const Mark& mark = marks[number]; mark.commands > 0) {
      const int64_t start = mark.commands == 1    ? start_of(mark.event)
                            : previous != nullptr ? end_of(previous->event)
                                                  : start_of(0);
      elapsed += end_of(mark.event) - start;
      previous = &mark;
    }
    seconds[number] = static_cast<double>(elapsed) * 1e-9;
  }
}

}  // namespace strop::runtime::opencl
