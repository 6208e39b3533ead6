// Attention. A work-group has a block of one head's queries, and meets the keys a tile at a time. It keeps
// each query's greatest score so far and the sum of the powers, and scales what it has gathered of the values
// when the greatest rises. So no more scores exist than one tile's. The lanes of scores are a team's queries.
//
// `Attention::weight` must see the real weights, so with one the keys are met twice: first only for the
// greatest and the sum. Where there are too few queries to fill the device, the keys are cut into parts, and
// a second launch merges those.
#include "generate/gpu/attention.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <vector>

#include "base/arithmetic.hpp"
#include "generate/gpu/attention_operand.hpp"
#include "generate/gpu/generators.hpp"
#include "generate/window.hpp"

namespace strop::generate::gpu {
namespace {

// What turns powers of one shift into those of a shift that is no smaller. It is 1, not NaN, where both are
// infinite, which has already spoilt the total.
Value rescaling(Builder& b, Value from, Value to) {
  const Value power = b.apply(ScalarOp::exp, {b.subtract(from, to)});
  return b.apply(ScalarOp::select, {b.apply(ScalarOp::less, {from, to}), power, b.literal(from.type, 1)});
}

// What each part of the keys leaves for each row of the result: its sums of values, its shift and its total.
struct KeyParts {
  KeyParts(const Problem& problem, const Callbacks& io, int64_t count)
      : parts(count), columns(planned(problem.type.shape.back())) {
    const Shape& shape = problem.type.shape;
    const int64_t rows = planned(element_count(Shape(shape.begin(), shape.end() - 1)));
    const auto memory = io.launch == 0 ? kernel::Memory::output : kernel::Memory::input;
    sums = io.temporary(0, memory, DType::f32, rows * parts * columns);
    statistics = io.temporary(1, memory, DType::f32, rows * parts * 2);
  }
  [[nodiscard]] Index sums_at(const Index& row, const Index& part) const {
    return (row * parts + part) * columns;
  }
  [[nodiscard]] Index statistics_at(const Index& row, const Index& part) const {
    return (row * parts + part) * 2;
  }

  int64_t parts;
  int64_t columns;
  Buffer sums;
  Buffer statistics;
};

void merge_key_parts(Builder& b, const Problem& problem, const Callbacks& io, int64_t count) {
  const KeyParts parts(problem, io, count);
  const Shape& shape = problem.type.shape;
  const Shape rows(shape.begin(), shape.end() - 1);
  const int lanes = lanes_dividing(shape.back());
  const Turns turns{0, 1, count, static_cast<int>(std::min<int64_t>(count, 8))};
  for_each_item(b, problem.gpu(), {element_count(rows), shape.back() / lanes}, [&](const Coordinates& point) {
    const auto statistic = [&](const Step& part, int which) {
      return b.part(b.load(parts.statistics, parts.statistics_at(point[0], part.position), 2), which, 1);
    };
    const Value shift =
        turns.accumulate(b, lax_maximum, {}, [&](const Step& part) { return statistic(part, 0); });
    const kernel::Register total = b.declare(b.literal({}, 0));
    const Value sum = turns.accumulate(b, summing, {DType::f32, lanes}, [&](const Step& part) {
      const Value scale = rescaling(b, statistic(part, 0), shift);
      b.assign(total, b.multiply_add(statistic(part, 1), scale, b.read(total)));
      const Value sums = b.load(parts.sums, parts.sums_at(point[0], part.position) + point[1] * lanes, lanes);
      return b.multiply(sums, b.splat(scale, lanes));
    });
    io.result(join_coordinates(point_at(point[0], rows), {point[1] * lanes + lane(lanes)}),
              b.multiply(sum, b.splat(inverse_total(b, problem, b.read(total)), lanes)));
  });
}

// One work-group's share.
struct AttentionTask {
  AttentionTask(Builder& b, const AttentionSizes& sizes, const AttentionTiling& tiling) {
    const Shape grid{element_count(sizes.heads), tiling.parts,
                     ceil_divide(sizes.queries, tiling.block_queries()),
                     ceil_divide(sizes.columns / tiling.lanes, tiling.block_vectors())};
    Coordinates point = spread_over_tasks(b, grid);
    for (Index& coordinate : point) coordinate = b.named(coordinate);
    head = point_at(point[0], sizes.heads);
    first_row = point[0] * sizes.queries;
    part = point[1];
    first_query = point[2] * tiling.block_queries();
    first_vector = point[3] * tiling.block_vectors();
    const Index tiles = ceil_divide(sizes.keys, tiling.tile_keys());
    first_tile = tiles * part / tiling.parts;
    end_tile = tiles * (part + 1) / tiling.parts;
  }

  Coordinates head;
  Index first_row;  // of the head, among all heads' queries
  Index part;
  Index first_query;
  Index first_vector;
  Index first_tile;
  Index end_tile;
};

class TiledAttention {
 public:
  TiledAttention(Builder& b, const Problem& problem, const Callbacks& io, const AttentionTiling& tiling)
      : b_(b),
        problem_(problem),
        io_(io),
        attention_(std::get<graph::Attention>(problem.operation)),
        sizes_(attention_sizes(problem)),
        tiling_(tiling),
        team_(b, tiling.shape),
        task_(b, sizes_, tiling),
        scores_{DType::f32, tiling.queries},
        queries_(operand(AttentionOperand::Role::queries)),
        keys_(operand(AttentionOperand::Role::keys)),
        values_(operand(AttentionOperand::Role::values)),
        weights_(b.shared(DType::f32, tiling.block_queries() * odd_pitch(tiling.tile_keys()))),
        shift_(b.declare(b.literal(scores_, std::numeric_limits<float>::lowest()))),
        total_(b.declare(b.literal(scores_, 0))) {
    for (int i = 0; i < tiling.queries * tiling.vectors; ++i)
      sums_.push_back(b.declare(b.literal({DType::f32, tiling.lanes}, 0)));
  }

  void build() {
    const bool is_weighed = needs_real_weights(attention_);
    queries_.fetch(task_.first_query, {});
    fetch_tile(task_.first_tile, !is_weighed);
    queries_.advance(task_.first_query);
    for_each_tile(!is_weighed, [&](const Index& first_key) { gather(first_key, !is_weighed); });
    const Value total = team_.combine(summing, b_.read(total_), Audience::all_members);
    if (tiling_.parts > 1) {
      leave_part(total);
      return;
    }
    const Value inverse = inverse_total(b_, problem_, total);
    if (is_weighed) {
      fetch_tile(task_.first_tile, true);
      for_each_tile(true, [&](const Index& first_key) { weigh(first_key, inverse); });
    } else {
      scale_sums(inverse);
    }
    for_each_sum([&](const Index& query, const Index& column, Value sum) {
      io_.result(join_coordinates(task_.head, {query, column + lane(tiling_.lanes)}), sum);
    });
  }

 private:
  static constexpr double lowest = -std::numeric_limits<double>::infinity();

  [[nodiscard]] AttentionOperand operand(AttentionOperand::Role role) const {
    return {b_, io_, role, sizes_, tiling_, {task_.head, task_.first_vector, team_.item()}};
  }

  void fetch_tile(const Index& tile, bool with_values) {
    const kernel::Condition exists = kernel::at_most(tile + 1, task_.end_tile);
    keys_.fetch(tile * tiling_.tile_keys(), exists);
    if (with_values) values_.fetch(tile * tiling_.tile_keys(), exists);
  }

  // The first must have been fetched.
  void for_each_tile(bool with_values, const std::function<void(const Index& first_key)>& body) {
    b_.loop(task_.first_tile, task_.end_tile, [&](const Index& tile) {
      keys_.advance(tile * tiling_.tile_keys());
      if (with_values) values_.advance(tile * tiling_.tile_keys());
      fetch_tile(tile + 1, with_values);
      body(tile * tiling_.tile_keys());
    });
  }

  // In the tile.
  [[nodiscard]] Index own_key(size_t turn) const {
    return static_cast<int64_t>(turn) * tiling_.shape.members + team_.member();
  }
  [[nodiscard]] Index own_query(const Index& which) const { return team_.number() * tiling_.queries + which; }
  [[nodiscard]] Index weights_at(const Index& key) const {
    return (team_.number() * odd_pitch(tiling_.tile_keys()) + key) * tiling_.queries;
  }

  // For each of this item's keys in a tile: its scores, and then its masks.
  using Scored = std::vector<std::vector<Value>>;

  Scored score(const Index& first_key) {
    Scored scored(static_cast<size_t>(tiling_.keys), {Value{}});
    const Index query = min(task_.first_query + own_query(lane(tiling_.queries)), sizes_.queries - 1);
    for (size_t turn = 0; turn < scored.size(); ++turn) {
      const Index key = nearest_within(b_, first_key + own_key(turn), sizes_.keys);
      for (size_t mask = first_attention_mask; mask < io_.operands.size(); ++mask)
        scored[turn].push_back(
            load_of_head(io_.operands[mask], task_.head, max(query, 0), key, tiling_.queries));
    }
    if (tiling_.is_staged) b_.barrier();

    std::vector<std::vector<kernel::Register>> products(scored.size());
    for (std::vector<kernel::Register>& of_key : products) {
      for (int which = 0; which < tiling_.queries; ++which)
        of_key.push_back(b_.declare(b_.literal({DType::f32, tiling_.depth_lanes}, 0)));
    }
    const auto add_products = [&](const Index& step) {
      std::vector<Value> left;
      for (int which = 0; which < tiling_.queries; ++which)
        left.push_back(queries_.at(own_query(which), step));
      for (size_t turn = 0; turn < scored.size(); ++turn) {
        const Value right = keys_.at(own_key(turn), step);
        for (size_t which = 0; const kernel::Register product : products[turn])
          b_.assign(product, b_.multiply_add(left[which++], right, b_.read(product)));
      }
    };
    b_.loop(0, sizes_.depth / tiling_.depth_lanes, add_products, 4);

    for (size_t turn = 0; turn < scored.size(); ++turn) {
      std::vector<Value> dots;
      for (const kernel::Register product : products[turn])
        dots.push_back(summing.of_lanes(b_, b_.read(product)));
      scored[turn][0] = b_.pack(dots);
      scored[turn][0] = where_real(first_key, turn, apply(attention_.score, scored[turn]), lowest);
    }
    return scored;
  }

  Value apply(const graph::Scalar& expression, const std::vector<Value>& operands) {
    return evaluate(b_, expression, operands, tiling_.queries, io_.fail);
  }
  Value where_real(const Index& first_key, size_t turn, Value value, double otherwise) {
    return b_.choose(kernel::inside(first_key + own_key(turn), sizes_.keys), value,
                     b_.literal(scores_, otherwise));
  }
  Value power(Value scores) { return b_.apply(ScalarOp::exp, {b_.subtract(scores, b_.read(shift_))}); }

  // Moves the shift and this item's total on by a tile, and with `mixes` the sums too.
  void gather(const Index& first_key, bool mixes) {
    const Scored scored = score(first_key);
    const Value before = b_.read(shift_);
    Value greatest = before;
    for (const std::vector<Value>& of_key : scored) greatest = lax_maximum.of(b_, {greatest, of_key[0]});
    b_.assign(shift_, team_.combine(lax_maximum, greatest, Audience::all_members));

    const Value scale = rescaling(b_, before, b_.read(shift_));
    Value total = b_.multiply(b_.read(total_), scale);
    for (size_t turn = 0; turn < scored.size(); ++turn) {
      std::vector<Value> operands = scored[turn];
      operands[0] = power(operands[0]);
      total = b_.add(total, operands[0]);
      if (!mixes) continue;
      b_.store(weights_, weights_at(own_key(turn)),
               attention_.weight ? apply(*attention_.weight, operands) : operands[0]);
    }
    b_.assign(total_, total);
    b_.barrier();
    if (!mixes) return;
    scale_sums(scale);
    mix(first_key);
  }

  void weigh(const Index& first_key, Value inverse) {
    Scored scored = score(first_key);
    for (size_t turn = 0; turn < scored.size(); ++turn) {
      scored[turn][0] = b_.multiply(power(scored[turn][0]), inverse);
      b_.store(weights_, weights_at(own_key(turn)),
               where_real(first_key, turn, apply(*attention_.weight, scored[turn]), 0));
    }
    b_.barrier();
    mix(first_key);
  }

  [[nodiscard]] kernel::Register sum_of(int query, int vector) const {
    return sums_[static_cast<size_t>(query) * static_cast<size_t>(tiling_.vectors) +
                 static_cast<size_t>(vector)];
  }
  Value for_columns(Value of_queries, int query) {
    return b_.splat(b_.part(of_queries, query, 1), tiling_.lanes);
  }

  void scale_sums(Value scale) {
    for (int query = 0; query < tiling_.queries; ++query) {
      for (int vector = 0; vector < tiling_.vectors; ++vector)
        b_.assign(sum_of(query, vector),
                  b_.multiply(b_.read(sum_of(query, vector)), for_columns(scale, query)));
    }
  }

  void mix(const Index& first_key) {
    const int together = std::min(tiling_.shape.members, tiling_.vectors * tiling_.queries > 4 ? 4 : 8);
    const Index count = min(sizes_.keys - first_key, tiling_.tile_keys());
    b_.loop(ceil_divide(count, together), [&](const Index& round) {
      for (int turn = 0; turn < together; ++turn) {
        const Value weights = b_.load(weights_, weights_at(round * together + turn), tiling_.queries);
        for (int vector = 0; vector < tiling_.vectors; ++vector) {
          const Value value =
              values_.at(round * together + turn, vector * tiling_.shape.members + team_.member());
          for (int query = 0; query < tiling_.queries; ++query) {
            const kernel::Register sum = sum_of(query, vector);
            b_.assign(sum, b_.multiply_add(for_columns(weights, query), value, b_.read(sum)));
          }
        }
      }
    });
    b_.barrier();
  }

  void for_each_sum(const std::function<void(const Index& query, const Index& column, Value)>& body) {
    const Index vectors = sizes_.columns / tiling_.lanes;
    for (int which = 0; which < tiling_.queries; ++which) {
      for (int vector = 0; vector < tiling_.vectors; ++vector) {
        const Index query = task_.first_query + own_query(which);
        const Index place = task_.first_vector + vector * tiling_.shape.members + team_.member();
        b_.when(kernel::inside(query, sizes_.queries) && kernel::inside(place, vectors),
                [&] { body(query, place * tiling_.lanes, b_.read(sum_of(which, vector))); });
      }
    }
  }

  void leave_part(Value total) {
    const KeyParts parts(problem_, io_, tiling_.parts);
    for_each_sum([&](const Index& query, const Index& column, Value sum) {
      b_.store(parts.sums, parts.sums_at(task_.first_row + query, task_.part) + column, sum);
    });
    for (int which = 0; which < tiling_.queries; ++which) {
      const Index query = task_.first_query + own_query(which);
      b_.when(
          kernel::inside(query, sizes_.queries) && kernel::at_most(task_.first_vector + team_.member(), 0),
          [&] {
            b_.store(parts.statistics, parts.statistics_at(task_.first_row + query, task_.part),
                     b_.pack({b_.part(b_.read(shift_), which, 1), b_.part(total, which, 1)}));
          });
    }
  }

  Builder& b_;
  const Problem& problem_;
  const Callbacks& io_;
  const graph::Attention& attention_;
  AttentionSizes sizes_;
  const AttentionTiling& tiling_;
  Team team_;
  AttentionTask task_;
  kernel::Type scores_;
  AttentionOperand queries_;
  AttentionOperand keys_;
  AttentionOperand values_;
  Buffer weights_;          // of the tile, for each team
  kernel::Register shift_;  // never -inf, so that the powers of a wholly masked tile are 0
  kernel::Register total_;
  std::vector<kernel::Register> sums_;
};

}  // namespace

bool only_clears_nan(const graph::Attention& attention) {
  const graph::Scalar weight = graph::operand(0, DType::f32);
  const graph::Scalar zero = graph::literal(0, DType::f32);
  return attention.weight == select(equal(weight, weight), weight, zero) ||
         attention.weight == select(!equal(weight, weight), zero, weight);
}

bool needs_real_weights(const graph::Attention& attention) {
  return attention.weight && !only_clears_nan(attention);
}

Value inverse_total(Builder& b, const Problem& problem, Value total) {
  const Value zero = b.literal(total.type, 0);
  const Value spoilt = only_clears_nan(std::get<graph::Attention>(problem.operation))
                           ? zero
                           : b.choose(kernel::at_most(1, attention_sizes(problem).keys),
                                      b.literal(total.type, std::numeric_limits<double>::quiet_NaN()), zero);
  const Value inverse = b.apply(ScalarOp::divide, {b.literal(total.type, 1), total});
  return b.apply(ScalarOp::select, {b.apply(ScalarOp::less, {zero, total}), inverse, spoilt});
}

std::vector<Candidate> attention(const Problem& problem) {
  const auto* operation = problem.as<graph::Attention>();
  if (operation == nullptr) return {};
  if (largest_byte_count(problem.type) == 0) return generic(problem);
  std::vector<Candidate> offers;
  for (const AttentionTiling& tiling : attention_tilings(problem, needs_real_weights(*operation))) {
    const auto build = [tiling](Builder& b, const Problem& p, const Callbacks& io) {
      io.launch == 0 ? TiledAttention(b, p, io, tiling).build() : merge_key_parts(b, p, io, tiling.parts);
    };
    offers.push_back({"attention", to_string(tiling), tiling.cycles, build, 1, tiling.parts > 1 ? 2 : 1});
  }
  for (const WarpTiling& tiling : warp_tilings(problem)) {
    const auto build = [tiling](Builder& b, const Problem& p, const Callbacks& io) {
      attend_on_tensor_cores(b, p, io, tiling);
    };
    offers.push_back({"tensor_attention", to_string(tiling), tiling.cycles, build});
  }
  std::ranges::stable_sort(offers, {}, &Candidate::cycles);
  return offers;
}

}  // namespace strop::generate::gpu
