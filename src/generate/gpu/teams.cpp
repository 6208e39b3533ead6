#include "generate/gpu/teams.hpp"

#include <bit>

#include "base/arithmetic.hpp"
#include "kernel/instructions.hpp"

namespace strop::generate::gpu {
namespace {

// How many of `count` values one item combines between two barriers.
int radix_for(int count) {
  if (count <= 16) return count;
  return count <= 64 ? 8 : 16;
}

// The vectors that hold `count` values of each team. A gap puts neighbouring teams in different banks.
int team_pitch(const TeamShape& shape, int count) { return shape.members_are_neighbours ? count + 1 : count; }

// How many neighbouring members combine by exchanges.
int members_in_warp(const TeamShape& shape, DType dtype) {
  if (shape.exchange_width == 0 || size_of(dtype) != 4) return 1;
  return std::clamp(shape.exchange_width / (shape.members_are_neighbours ? 1 : shape.teams), 1,
                    shape.members);
}

}  // namespace

int exchange_width(const Gpu& gpu, int group_size) {
  const int width = gpu.api == Api::cuda ? kernel::warp_size : gpu.limits.exchange_width;
  return width != 0 && group_size % width == 0 ? width : 0;
}

int largest_group(const Gpu& gpu) {
  // Without fast shared memory, large groups gain nothing and leave each item few registers.
  constexpr int small = 64;
  const int wanted = gpu.has_fast_shared ? std::max(gpu.items_per_unit / 2, small) : small;
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::min(wanted, gpu.limits.group_size))));
}

Index nearest_within(Builder& b, const Index& position, const Index& count) {
  const int64_t last = planned(count) - 1;
  return b.named(min(position, count - 1),
                 {std::clamp<int64_t>(std::min(position.bounds().min, count.bounds().min - 1), 0, last),
                  std::clamp<int64_t>(position.bounds().max, 0, last)});
}

// In pairs, which keeps both the rounding error and the chain of dependent instructions short.
Value Fold::of(Builder& b, std::vector<Value> values) const {
  for (size_t next = 0; next + 1 < values.size(); next += 2) {
    const Value x = values[next];
    const Value y = values[next + 1];
    values.push_back(is_lax ? b.apply(ScalarOp::select, {b.apply(ScalarOp::less, {x, y}), y, x})
                            : b.apply(graph::combiner_of(reduction), {x, y}));
  }
  return values.back();
}

Value Fold::of_lanes(Builder& b, Value vector) const {
  std::vector<Value> scalars;
  for (int which = 0; which < vector.type.lanes; ++which) scalars.push_back(b.part(vector, which, 1));
  return of(b, scalars);
}

std::vector<Step> Turns::steps(Builder& b, const Index& round) const {
  std::vector<Step> all;
  for (int slot = 0; slot < batch; ++slot) {
    const Index position = (round * batch + slot) * members + member;
    const kernel::Condition is_real = kernel::at_most(position + 1, count);
    if (is_real.never()) break;
    all.push_back({nearest_within(b, position, count), is_real, all.size()});
  }
  return all;
}

void Turns::sweep(Builder& b, const std::function<Value(const Step&)>& load,
                  const std::function<void(const Step&, Value)>& use) const {
  b.loop(rounds(), [&](const Index& round) {
    const std::vector<Step> all = steps(b, round);
    std::vector<Value> loaded;
    for (const Step& step : all) loaded.push_back(load(step));
    for (const Step& step : all) b.when(step.is_real, [&] { use(step, loaded[step.slot]); });
  });
}

// A total starts afresh in each block, since one that took every term would soon be too large for the next
// to count in full.
Value Turns::accumulate(Builder& b, Fold how, kernel::Type type,
                        const std::function<Value(const Step&)>& term) const {
  constexpr int64_t block_rounds = 128;
  const Value identity = b.literal(type, graph::identity_of(how.reduction, type.dtype));
  const auto total_over = [&](const Index& length, const std::function<Value(const Index&)>& piece) {
    if (length == 1) return piece(0);
    const kernel::Register total = b.declare(identity);
    b.loop(length, [&](const Index& turn) {
      const Value next = piece(turn);
      b.assign(total, how.of(b, {b.read(total), next}));
    });
    return b.read(total);
  };
  const auto round_total = [&](const Index& round) {
    std::vector<Value> terms;
    for (const Step& step : steps(b, round)) terms.push_back(b.choose(step.is_real, term(step), identity));
    return terms.empty() ? identity : how.of(b, terms);
  };
  if (planned(rounds()) <= block_rounds) return total_over(rounds(), round_total);
  return total_over(ceil_divide(rounds(), block_rounds), [&](const Index& block) {
    return total_over(min(rounds() - block * block_rounds, block_rounds),
                      [&](const Index& round) { return round_total(block * block_rounds + round); });
  });
}

Combining combining(const TeamShape& shape, kernel::Type type) {
  constexpr int64_t alignment = 16;
  const int64_t bytes = type.lanes * std::max<int64_t>(size_of(type.dtype), 4);
  const int together = members_in_warp(shape, type.dtype);
  Combining cost{.exchanges = std::countr_zero(static_cast<unsigned>(together))};
  cost.loads = cost.exchanges;
  for (int count = shape.members / together; count > 1; count /= radix_for(count)) {
    ++cost.barriers;
    cost.loads += radix_for(count);
    cost.shared_bytes += round_up(bytes * shape.teams * team_pitch(shape, count), alignment);
  }
  return cost;
}

Team::Team(Builder& b, const TeamShape& shape) : b_(b), shape_(shape), item_(b.items(shape.size())) {}

Value Team::fold_in_turns(Fold how, kernel::Type type, const Index& count, int batch,
                          const std::function<Value(const Index& step)>& term) const {
  const kernel::Register own = b_.declare(b_.literal(type, 0));
  b_.when(kernel::inside(member(), shape_.members), [&] {
    const Turns turns{known_below(b_, member(), shape_.members), shape_.members, count, batch};
    b_.assign(own, turns.accumulate(b_, how, type, [&](const Step& step) { return term(step.position); }));
  });
  return combine(how, b_.read(own), Audience::first_member);
}

Value Team::combine(Fold how, Value own, Audience audience) const {
  const int lanes = own.type.lanes;
  const int together = members_in_warp(shape_, own.type.dtype);
  for (int distance = 1; distance < together; distance *= 2)
    own = how.of(b_, {own, exchange(b_, own, distance * (shape_.members_are_neighbours ? 1 : shape_.teams))});

  // The first member of each warp goes on for it.
  const Index speaker = member() / together;
  const auto is_among = [&](int count) {
    return kernel::inside(speaker, count) && kernel::at_most(member() % together, 0);
  };
  const kernel::Register total = b_.declare(own);
  for (int count = shape_.members / together; count > 1; count /= radix_for(count)) {
    const int pitch = team_pitch(shape_, count);
    const Buffer posted = b_.shared(own.type.dtype, int64_t{shape_.teams} * pitch * lanes);
    const auto place = [&](const Index& of) {
      return (shape_.members_are_neighbours ? number() * pitch + of : of * shape_.teams + number()) * lanes;
    };
    b_.when(is_among(count), [&] { b_.store(posted, place(speaker), b_.read(total)); });
    b_.barrier();

    const int left = count / radix_for(count);
    const bool all_read = left == 1 && audience == Audience::all_members;
    b_.when(all_read ? kernel::Condition{} : is_among(left), [&] {
      std::vector<Value> values;
      for (int first = 0; first < count; first += left)
        values.push_back(b_.load(posted, place(left == 1 ? Index(first) : speaker + first), lanes));
      b_.assign(total, how.of(b_, values));
    });
  }
  return b_.read(total);
}

}  // namespace strop::generate::gpu
