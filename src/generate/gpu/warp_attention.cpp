// Attention on tensor cores. As in the other kernel, a group has a block of one head's queries and meets the
// keys a tile at a time, with a running shift and total. The scores never leave the registers: the sums of
// the first product lie just as the second wants its left factor.
//
// Where there are few queries, the warps of a group also divide each tile's keys. In the end all leave their
// sums in shared memory, from where they are merged in a fixed order and stored in whole vectors.
#include <functional>
#include <limits>
#include <vector>

#include "generate/gpu/attention.hpp"
#include "generate/gpu/attention_operand.hpp"
#include "generate/gpu/head_rows.hpp"
#include "generate/gpu/quick_maths.hpp"
#include "generate/window.hpp"

namespace strop::generate::gpu {
namespace {

using kernel::Factor;
using kernel::Register;

class WarpAttention {
 public:
  WarpAttention(Builder& b, const Problem& problem, const Callbacks& io, const WarpTiling& tiling)
      : b_(b),
        problem_(problem),
        io_(io),
        attention_(std::get<graph::Attention>(problem.operation)),
        sizes_(attention_sizes(problem)),
        t_(tiling),
        item_(b.items(tiling.group_size())),
        seat_(b.named(item_ % kernel::warp_size)),
        key_warp_(b.named(item_ / kernel::warp_size % tiling.key_warps)),
        warp_row_(b.named(item_ / kernel::warp_size / tiling.key_warps) * tiling.row_tiles * 16),
        shared_(b.shared(DType::u32, tiling.shared_words())),
        is_async_(problem.gpu().limits.capability >= ampere) {
    const Shape grid{element_count(sizes_.heads), ceil_divide(sizes_.queries, t_.block_queries()),
                     ceil_divide(sizes_.columns, t_.columns)};
    const Coordinates point = spread_over_tasks(b, grid);
    for (const Index& coordinate : point_at(point[0], sizes_.heads)) head_.push_back(b.named(coordinate));
    first_query_ = b.named(point[1]) * t_.block_queries();
    first_column_ = b.named(point[2]) * t_.columns;
    for (int row = 0; row < 2 * t_.row_tiles; ++row) {
      shifts_.push_back(b.declare(b.literal({}, std::numeric_limits<float>::lowest())));
      totals_.push_back(b.declare(b.literal({}, 0)));
    }
    sums_ = zeros(t_.columns / 8);
  }

  void build() {
    const bool is_weighed = needs_real_weights(attention_);
    b_.when(kernel::at_most(1, sizes_.keys),
            [&] { copy({io_.operands[0], false, head_, first_query_, 0, t_.block_queries(), t_.depth}, 0); });
    for_each_tile(!is_weighed,
                  [&](const Scored& scored, const Index& /*first_key*/) { return gather(scored); });
    for (const Register total : totals_) b_.assign(total, across_row(summing, b_.read(total)));
    b_.barrier();
    if (is_weighed) {
      for_each_tile(true, std::bind_front(&WarpAttention::weigh, this));
      b_.barrier();
    }
    leave_sums();
    b_.barrier();
    merge(is_weighed);
  }

 private:
  // An item has two neighbouring columns out of each eight, in two rows of each row tile.
  using Fragments = std::vector<std::vector<Register>>;         // by row tile, and eight columns
  using Pairs = std::vector<std::vector<Value>>;                // by own row, and eight columns
  using Scored = std::vector<std::vector<std::vector<Value>>>;  // the same: the scores, and then the masks
  static constexpr kernel::Type pair{DType::f32, 2};
  static constexpr Fold maximum{graph::Reduction::max};

  Fragments zeros(int64_t count) {
    Fragments all(static_cast<size_t>(t_.row_tiles));
    for (std::vector<Register>& of_tile : all) {
      while (std::ssize(of_tile) < count) of_tile.push_back(b_.declare(b_.literal({DType::f32, 4}, 0)));
    }
    return all;
  }
  Value pair_of(const Fragments& all, size_t row, size_t eight) {
    return b_.part(b_.read(all[row / 2][eight]), row % 2 == 0 ? 0 : 2, 2);
  }
  // In the block.
  [[nodiscard]] Index own_row(size_t row) const {
    return warp_row_ + static_cast<int64_t>(row) * 8 + seat_ / 4;
  }
  [[nodiscard]] Index own_column(size_t eight) const {
    return static_cast<int64_t>(eight) * 8 + seat_ % 4 * 2;
  }

  Value across_row(Fold how, Value own) {
    for (const int distance : {1, 2}) own = how.of(b_, {own, exchange(b_, own, distance)});
    return own;
  }
  // The shift is taken away first, since a score of -3e38 would overflow.
  Value power(Value x, Value shift) { return exp_quickly(b_, b_.subtract(x, b_.splat(shift, x.type.lanes))); }

  [[nodiscard]] Index keys_at(const Index& stage) const {
    return t_.block_queries() * t_.pitch(t_.depth) + stage * t_.stage_words();
  }
  [[nodiscard]] Index values_at(const Index& stage) const {
    return keys_at(stage) + t_.tile_keys() * t_.pitch(t_.depth);
  }

  void copy(const HeadRows& rows, const Index& to) {
    stage_rows(b_, t_, rows, item_, {shared_, to}, is_async_);
  }

  // The keys and the values are a batch each, so that the scores need not wait for the values.
  void fetch(const Index& tile, const Index& stage, bool with_values) {
    const Index first = tile * t_.tile_keys();
    const auto batch = [&](const HeadRows& rows, const Index& to, bool is_wanted) {
      if (is_wanted) {
        b_.when(kernel::at_most(first + 1, sizes_.keys), [&] { copy(rows, to); });
      }
      if (is_async_) commit_copies(b_);
    };
    batch({io_.operands[1], true, head_, first, 0, t_.tile_keys(), t_.depth}, keys_at(stage), true);
    batch({io_.operands[2], false, head_, first, first_column_, t_.tile_keys(), t_.columns}, values_at(stage),
          with_values);
  }
  void await(int pending) {
    if (is_async_) await_copies(b_, pending);
    b_.barrier();
  }

  void for_each_tile(bool mixes,
                     const std::function<Pairs(const Scored&, const Index& first_key)>& weights_of) {
    fetch(0, 0, mixes);
    // `(tile + 1) % 2` would become a complement, for which the kernel is compiled twice: see
    // `respell_complements`.
    const Register current = b_.declare(b_.literal({DType::i32}, 0));
    b_.loop(ceil_divide(sizes_.keys, t_.tile_keys()), [&](const Index& tile) {
      const Index first_key = tile * t_.tile_keys() + key_warp_ * t_.warp_keys;
      Scored scored = load_masks(first_key);
      await(1);
      Index stage = 0;
      if (t_.stages > 1) {
        const Value own = b_.read(current);
        const Value next = b_.subtract(b_.literal(own.type, 1), own);
        b_.assign(current, next);
        stage = b_.index_of(own, {0, 1});
        fetch(tile + 1, b_.index_of(next, {0, 1}), mixes);
      }
      score(scored, stage, first_key);
      const Pairs weights = weights_of(scored, first_key);
      if (!mixes) return;
      await(t_.stages > 1 ? 2 : 0);
      mix(weights, stage);
    });
  }

  Scored load_masks(const Index& first_key) {
    Scored scored(shifts_.size());
    for (size_t row = 0; row < scored.size(); ++row) {
      scored[row].resize(static_cast<size_t>(t_.warp_keys / 8), {Value{}});
      const Index query = nearest_within(b_, first_query_ + own_row(row), sizes_.queries);
      for (size_t eight = 0; eight < scored[row].size(); ++eight) {
        std::vector<Value>& operands = scored[row][eight];
        const Index key = first_key + own_column(eight);
        for (size_t position = first_attention_mask; position < io_.operands.size(); ++position) {
          const Source& mask = io_.operands[position];
          if (row > 0 && mask.type.shape.end()[-2] == 1) {
            operands.push_back(scored[0][eight][operands.size()]);
            continue;
          }
          const Index both = sizes_.keys % 2 == 0 ? nearest_within(b_, key / 2, sizes_.keys / 2) * 2 + lane(2)
                                                  : max(min(key + lane(2), sizes_.keys - 1), 0);
          operands.push_back(load_of_head(mask, head_, query, both, 2));
        }
      }
    }
    return scored;
  }

  Value where_real(const Index& key, Value both, double otherwise) {
    const auto one = [&](int which) {
      return b_.choose(kernel::at_most(key + which + 1, sizes_.keys), b_.part(both, which, 1),
                       b_.literal({}, otherwise));
    };
    return b_.pack({one(0), one(1)});
  }

  // Words of tf32 were copied as they were.
  Value rounded(Value words) {
    return t_.factor == Factor::f16 ? words : round_to_tf32(b_, b_.reinterpret(words, DType::f32));
  }
  void multiply(const std::vector<Value>& left, Value right, const Fragments& sums, size_t eight) {
    for (size_t tile = 0; tile < left.size(); ++tile)
      multiply_fragments(b_, t_.factor, left[tile], right, sums[tile][eight]);
  }

  void score(Scored& scored, const Index& stage, const Index& first_key) {
    const int64_t pitch = t_.pitch(t_.depth);
    const Index queries = (warp_row_ + seat_ % 16) * pitch + seat_ / 16 * 4;
    const Index keys =
        keys_at(stage) + (key_warp_ * t_.warp_keys + seat_ % 8 + seat_ / 16 * 8) * pitch + seat_ / 8 % 2 * 4;
    const Fragments products = zeros(t_.warp_keys / 8);
    const auto add_products = [&](const Index& step) {
      std::vector<Value> left;
      for (int row = 0; row < t_.row_tiles * 16; row += 16)
        left.push_back(rounded(load_fragments(b_, {shared_, queries + row * pitch + step * 8})));
      for (int key = 0; key < t_.warp_keys; key += 16) {
        const Value right = rounded(load_fragments(b_, {shared_, keys + key * pitch + step * 8}));
        const auto eight = static_cast<size_t>(key / 8);
        multiply(left, b_.part(right, 0, 2), products, eight);
        multiply(left, b_.part(right, 2, 2), products, eight + 1);
      }
    };
    b_.loop(0, t_.depth / t_.per_word() / 8, add_products, 4);

    for (size_t row = 0; row < scored.size(); ++row) {
      for (size_t eight = 0; std::vector<Value>& operands : scored[row]) {
        operands[0] = pair_of(products, row, eight);
        operands[0] =
            where_real(first_key + own_column(eight++), evaluate(b_, attention_.score, operands, 2, io_.fail),
                       -std::numeric_limits<double>::infinity());
      }
    }
  }

  // Moves the shifts, this item's totals and the sums on to a tile, and gives its powers.
  Pairs gather(const Scored& scored) {
    Pairs powers(scored.size());
    std::vector<Value> scales;
    for (size_t row = 0; row < scored.size(); ++row) {
      for (const std::vector<Value>& operands : scored[row]) powers[row].push_back(operands[0]);
      const Value before = b_.read(shifts_[row]);
      const Value own = maximum.of_lanes(b_, maximum.of(b_, powers[row]));
      const Value shift = across_row(maximum, maximum.of(b_, {own, before}));
      for (Value& x : powers[row]) x = power(x, shift);
      Value total = summing.of_lanes(b_, summing.of(b_, powers[row]));
      if (t_.stages > 1) {
        scales.push_back(power(before, shift));
        total = b_.multiply_add(b_.read(totals_[row]), scales.back(), total);
      }
      b_.assign(shifts_[row], shift);
      b_.assign(totals_[row], total);
    }
    for (size_t row = 0; row < scales.size() && !needs_real_weights(attention_); row += 2) {
      const Value scale = b_.pack({scales[row], scales[row], scales[row + 1], scales[row + 1]});
      for (const Register sum : sums_[row / 2]) b_.assign(sum, b_.multiply(b_.read(sum), scale));
    }
    return powers;
  }

  Pairs weigh(const Scored& scored, const Index& first_key) {
    Pairs weights(scored.size());
    for (size_t row = 0; row < scored.size(); ++row) {
      const Value inverse = b_.splat(inverse_total(b_, problem_, b_.read(totals_[row])), 2);
      for (std::vector<Value> operands : scored[row]) {
        operands[0] = b_.multiply(power(operands[0], b_.read(shifts_[row])), inverse);
        weights[row].push_back(where_real(first_key + own_column(weights[row].size()),
                                          evaluate(b_, *attention_.weight, operands, 2, io_.fail), 0));
      }
    }
    return weights;
  }

  void mix(const Pairs& weights, const Index& stage) {
    const int64_t pitch = t_.pitch(t_.columns);
    const auto step = static_cast<size_t>(t_.per_word());
    for (size_t keys = 0; keys < weights[0].size(); keys += step) {
      std::vector<Value> left;
      for (size_t row = 0; row < weights.size(); row += 2) {
        const auto word = [&](size_t down, size_t along) {
          return t_.factor == Factor::f16
                     ? pack_halves(b_, weights[row + down][keys + along])
                     : round_to_tf32(b_, b_.part(weights[row + down][keys], static_cast<int>(along), 1));
        };
        left.push_back(b_.pack({word(0, 0), word(1, 0), word(0, 1), word(1, 1)}));
      }
      const Index first =
          values_at(stage) + (key_warp_ * t_.warp_keys + static_cast<int64_t>(keys) * 8) * pitch;
      for (size_t eight = 0; eight < sums_[0].size(); eight += step) {
        const auto column = static_cast<int64_t>(eight) * 8;
        if (t_.factor == Factor::f16) {
          const Value right =
              load_fragments(b_, {shared_, first + seat_ % 16 * pitch + seat_ / 16 * 4 + column / 2}, true);
          multiply(left, b_.part(right, 0, 2), sums_, eight);
          multiply(left, b_.part(right, 2, 2), sums_, eight + 1);
        } else {
          // The order of a sum's terms is free, so the item's two keys stand for the words t and t + 4.
          const Index own = first + own_column(0) * pitch + column + seat_ / 4;
          multiply(left, rounded(b_.pack({b_.load(shared_, own, 1), b_.load(shared_, own + pitch, 1)})),
                   sums_, eight);
        }
      }
    }
  }

  [[nodiscard]] Index sums_at(const Index& key_warp, const Index& row) const {
    return (key_warp * t_.block_queries() + row) * t_.sums_pitch();
  }

  void leave_sums() {
    for (size_t row = 0; row < shifts_.size(); ++row) {
      const Index first = sums_at(key_warp_, own_row(row));
      for (size_t eight = 0; eight < sums_[0].size(); ++eight)
        b_.store(shared_, first + own_column(eight), b_.reinterpret(pair_of(sums_, row, eight), DType::u32));
      const Value statistics = b_.pack({b_.read(shifts_[row]), b_.read(totals_[row])});
      b_.store(shared_, first + t_.columns + own_column(0), b_.reinterpret(statistics, DType::u32));
    }
  }

  Value merged(const Index& row, const Index& column, int lanes, bool is_weighed) {
    const auto number = [&](int warp, const Index& at, int count) {
      return b_.reinterpret(b_.load(shared_, sums_at(warp, row) + at, count), DType::f32);
    };
    if (is_weighed) return number(0, column, lanes);
    std::vector<Value> shifts;
    std::vector<Value> totals;
    for (int warp = 0; warp < t_.key_warps; ++warp) {
      const Value statistics = number(warp, t_.columns, 2);
      shifts.push_back(b_.part(statistics, 0, 1));
      totals.push_back(b_.part(statistics, 1, 1));
    }
    const Value shift = maximum.of(b_, shifts);
    Value sum;
    for (int warp = 0; warp < t_.key_warps; ++warp) {
      const auto which = static_cast<size_t>(warp);
      const Value scale = t_.key_warps > 1 ? power(shifts[which], shift) : b_.literal({}, 1);
      const Value own = number(warp, column, lanes);
      totals[which] = b_.multiply(totals[which], scale);
      sum = warp == 0 ? b_.multiply(own, b_.splat(scale, lanes))
                      : b_.multiply_add(own, b_.splat(scale, lanes), sum);
    }
    const Value total = summing.of(b_, totals);
    const Value result = b_.multiply(sum, b_.splat(inverse_total(b_, problem_, total), lanes));
    if (!only_clears_nan(attention_)) return result;
    const Value is_number = b_.splat(b_.apply(ScalarOp::equal, {total, total}), lanes);
    return b_.apply(ScalarOp::select, {is_number, result, b_.literal(result.type, 0)});
  }

  void merge(bool is_weighed) {
    const int lanes = lanes_dividing(sizes_.columns, 4 * t_.per_word());
    const int64_t vectors = t_.columns / lanes;
    const Turns turns{item_, t_.group_size(), t_.block_queries() * vectors, t_.key_warps > 1 ? 1 : 2};
    turns.sweep(
        b_,
        [&](const Step& step) {
          return merged(step.position / vectors, step.position % vectors * lanes, lanes, is_weighed);
        },
        [&](const Step& step, Value result) {
          const Index query = first_query_ + step.position / vectors;
          const Index vector = first_column_ / lanes + step.position % vectors;
          b_.when(
              kernel::inside(query, sizes_.queries) && kernel::inside(vector, sizes_.columns / lanes), [&] {
                const Index column = known_below(b_, vector, sizes_.columns / lanes) * lanes + lane(lanes);
                io_.result(join_coordinates(head_, {known_below(b_, query, sizes_.queries), column}), result);
              });
        });
  }

  Builder& b_;
  const Problem& problem_;
  const Callbacks& io_;
  const graph::Attention& attention_;
  AttentionSizes sizes_;
  const WarpTiling& t_;
  Index item_;
  Index seat_;  // in the warp
  Index key_warp_;
  Index warp_row_;  // the warp's first, in the block
  Buffer shared_;
  bool is_async_;
  Coordinates head_;
  Index first_query_;
  Index first_column_;
  std::vector<Register> shifts_;  // never -inf, so that the powers of a wholly masked tile are 0
  std::vector<Register> totals_;
  Fragments sums_;
};

}  // namespace

void attend_on_tensor_cores(Builder& b, const Problem& problem, const Callbacks& io,
                            const WarpTiling& tiling) {
  WarpAttention(b, problem, io, tiling).build();
}

}  // namespace strop::generate::gpu
