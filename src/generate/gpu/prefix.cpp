#include "generate/gpu/prefix.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/arithmetic.hpp"
#include "generate/gpu/work.hpp"

namespace strop::generate::gpu {

Candidate nothing_to_do(std::string generator) {
  return {std::move(generator), "empty", 0,
          [](Builder& b, const Problem& /*problem*/, const Callbacks& /*io*/) {
            b.items(1);
            b.tasks(0);
          }};
}

int64_t likely_size(const Index& size) {
  constexpr double exponent = 0.75;
  const auto least = static_cast<double>(least_planned(size));
  return std::llround(least * std::pow(static_cast<double>(planned(size)) / least, exponent));
}

void Crew::share(Builder& b, const Index& count, const std::function<void(const Index&)>& body) const {
  const auto visit = [&](const Index& position) { body(known_below(b, position, count)); };
  if (planned(count) <= size) {
    b.when(kernel::at_most(item + 1, count), [&] { visit(item); });
  } else {
    b.loop(ceil_divide(count - item, size), [&](const Index& round) { visit(round * size + item); });
  }
}

int crew_size(const Gpu& gpu, int64_t count) {
  constexpr int64_t smallest = 32;
  constexpr int largest = 512;
  const auto most = std::bit_floor(static_cast<uint64_t>(std::min(gpu.limits.group_size, largest)));
  return static_cast<int>(std::min(std::bit_ceil(static_cast<uint64_t>(std::max(count, smallest))), most));
}

RunningTotal::RunningTotal(Builder& b, const Crew& crew, graph::Reduction reduction, DType dtype)
    : b_(b),
      crew_(crew),
      op_(combiner_of(reduction)),
      identity_(b.literal({dtype, 1}, identity_of(reduction, dtype))),
      parts_(b.shared(dtype, 3 * crew.size)),
      total_(b.declare(identity_)) {}

// Each step makes every item's part reach eight times as far back. The steps write two thirds of the shared
// memory in turn and the end has the last third, so one barrier is enough for each, from call to call too.
Value RunningTotal::add_parts(Value part) const {
  constexpr int radix = 8;
  const auto part_before = [&](int third, int distance) {
    const Value earlier = b_.load(parts_, third * crew_.size + max(crew_.item - distance, 0), 1);
    return b_.choose(kernel::at_most(distance, crew_.item), earlier, identity_);
  };
  const auto show = [&](int third) {
    b_.store(parts_, third * crew_.size + crew_.item, part);
    b_.barrier();
  };
  for (int reach = 1, third = 0; reach < crew_.size; reach *= radix, third = 1 - third) {
    show(third);
    for (int distance = reach; distance < std::min(reach * radix, crew_.size); distance += reach)
      part = combine(part_before(third, distance), part);
  }
  show(2);
  const Value before = combine(value(), part_before(2, 1));
  b_.assign(total_, combine(value(), b_.load(parts_, 3 * crew_.size - 1, 1)));
  return before;
}

void RunningTotal::take(const Index& begin, const Index& end, int each, const Element& element,
                        const Visit& visit) const {
  const int tile = crew_.size * each;
  b_.loop(ceil_divide(max(end - begin, 0), tile), [&](const Index& round) {
    const Index first = begin + round * tile + crew_.item * each;
    Coordinates positions;
    std::vector<Value> elements;
    Value part = identity_;
    for (int i = 0; i < each; ++i) {
      positions.push_back(known_below(b_, min(first + i, end - 1), end));
      elements.push_back(element(positions.back()));
      part = combine(part, b_.choose(kernel::at_most(first + i + 1, end), elements.back(), identity_));
    }
    Value total = add_parts(part);
    for (size_t i = 0; visit && i < elements.size(); ++i) {
      total = combine(total, elements[i]);
      b_.when(kernel::at_most(first + static_cast<int64_t>(i) + 1, end),
              [&] { visit(positions[i], elements[i], total); });
    }
  });
}

Index Segments::count(const Index& length) const {
  return most == 1 ? 1 : min(ceil_divide(length, group_size * each), most);
}

Index Segments::start(const Index& length, const Index& segment) const {
  if (most == 1) return segment * length;
  const int tile = group_size * each;
  return min(segment * ceil_divide(length, tile * most) * tile, length);
}

std::vector<Segments> ways_to_segment(const Gpu& gpu, const Index& rows, const Index& length) {
  constexpr int64_t most_rounds = 4096;
  constexpr int64_t groups_per_unit = 4;
  constexpr int neighbours = 4;
  std::vector<Segments> ways;
  const auto offer = [&](int size, int each, int64_t most) {
    const auto rounds = static_cast<double>(ceil_divide(likely_size(length), size * each * most));
    const int64_t groups = likely_size(rows) * std::min(most, ceil_divide(likely_size(length), size * each));
    const Work work{.groups = groups,
                    .group_size = size,
                    .instructions = rounds * (80 + 12 * each),
                    .loaded_bytes = rounds * (100 + 8 * each),
                    .waits = rounds + (most > 1 ? 1 : 0),
                    .barriers = 4 * rounds,
                    .group_bytes = rounds * size * each * 8};
    ways.push_back({size, each, most, estimate(gpu, work)});
  };
  const int each = planned(length) > crew_size(gpu, planned(length)) ? neighbours : 1;
  const int size = crew_size(gpu, ceil_divide(planned(length), each));
  const int64_t tiles = ceil_divide(planned(length), size * each);
  if (tiles <= most_rounds) offer(size, each, 1);
  const int64_t filling = ceil_divide(groups_per_unit * gpu.units, likely_size(rows));
  const int64_t most = std::max(std::min(tiles, filling), ceil_divide(tiles, most_rounds));
  if (most > 1) offer(size, each, most);
  return ways;
}

}  // namespace strop::generate::gpu
