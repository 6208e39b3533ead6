#include "generate/cpu/contraction_cost.hpp"

#include <algorithm>
#include <optional>

#include "base/arithmetic.hpp"
#include "generate/window.hpp"

namespace strop::generate::cpu {
namespace {

constexpr size_t blockings_offered = 24;
constexpr size_t nested_blockings_offered = 8;

// What the price of one product depends on, worked out once.
struct ProductLoad {
  explicit ProductLoad(const Problem& problem) {
    const ProductForm form(problem);
    size = form.size();
    is_staged = form.access() != LeftAccess::in_place && !problem.inner;
    has_band = form.access() == LeftAccess::staged_band;
    has_constant_weights = problem.operands[1].is_constant();
    left_bytes = form.left_bytes() / static_cast<double>(planned(element_count(form.batch())));
    right_bytes = 4 * static_cast<double>(size.depth) * static_cast<double>(size.columns);
    if (form.integers()) result_element_bytes = static_cast<double>(size_of(problem.stored_as));
    if (!has_band) return;
    const graph::WindowAxis& down = std::get<graph::Convolution>(problem.operation).window[0];
    const auto lines = static_cast<double>(planned(problem.operands[0].type.shape[first_spatial_axis]));
    halo_bytes = static_cast<double>(reach(down, 1).value()) * left_bytes / lines;
  }

  void shorten(int64_t rows) {
    left_bytes *= static_cast<double>(rows) / static_cast<double>(size.rows);
    size.rows = rows;
  }

  // Of one item of the batch, where `other_bytes` of weights compete for the cache.
  [[nodiscard]] double cycles(const Target& target, const Blocking& blocking, double other_bytes) const {
    const auto row_blocks = static_cast<double>(blocking.row_blocks);
    const auto column_blocks = static_cast<double>(blocking.column_blocks);
    const double result_bytes =
        result_element_bytes * static_cast<double>(size.rows) * static_cast<double>(size.columns);

    double total = multiplying_cycles(target, size, blocking);
    total += traffic_cycles(target, right_bytes * (row_blocks - 1),
                            right_bytes + other_bytes + (left_bytes + result_bytes) / row_blocks);
    total += traffic_cycles(target, left_bytes * (column_blocks - 1),
                            left_bytes / row_blocks + right_bytes / column_blocks);
    // Threads that split the columns each need all of the left operand, which other cores have written.
    const double sharers = blocking.row_blocks == 1 ? std::min(column_blocks, 2.0) : 1;
    total += (sharers - 1) * left_bytes / target.l3_bytes_per_cycle / 2;
    // A panel at a time, the result is written in short pieces that the hardware does not fetch ahead.
    if (blocking.order == LoopOrder::panels_outermost)
      total += traffic_cycles(target, result_bytes, result_bytes);

    // What is not fetched ahead is waited for.
    double distant = 0;
    for (const double bytes : {left_bytes, result_bytes, result_bytes})
      distant += is_worth_fetching(target, bytes) ? bytes : 0;
    if (!has_room_to_fetch(target, distant / row_blocks))
      total += traffic_cycles(target, distant / 2, 2 * distant);

    double copied = is_staged ? sharers * (left_bytes + row_blocks * halo_bytes) : 0;
    if (!has_constant_weights) copied += right_bytes * (blocking.column_blocks == 1 ? 1 : row_blocks) * 4;
    total += cycles_to_copy_a_vector * copied / target.vector_bytes;
    if (is_staged) total += 2 * traffic_cycles(target, left_bytes, left_bytes / row_blocks + halo_bytes);
    return with_weights_streamed(target, total, right_bytes);
  }

  ProductSize size;
  bool is_staged = false;
  bool has_band = false;
  bool has_constant_weights = false;
  double left_bytes = 0;
  double right_bytes = 0;
  double result_element_bytes = 4;
  double halo_bytes = 0;  // what each band stages beyond its share
};

struct Pricing {
  Pricing(const Problem& problem, const Index& batch)
      : target(problem.target), own(problem), batches(planned(batch)), fewest_batches(least_planned(batch)) {
    if (problem.inner) inner.emplace(*problem.inner);
  }

  [[nodiscard]] double weight_bytes() const { return own.right_bytes + (inner ? inner->right_bytes : 0); }

  double operator()(const Blocking& blocking) const {
    double cycles = own.cycles(target, blocking, weight_bytes() - own.right_bytes);
    if (inner) {
      cycles += inner->cycles(target, without_slabs(blocking), own.right_bytes);
      const double block_bytes = own.left_bytes / static_cast<double>(blocking.row_blocks);
      cycles += traffic_cycles(target, 2 * own.left_bytes, block_bytes + inner->right_bytes);
    }
    return batch_cycles(cycles, blocking.row_blocks * blocking.column_blocks, fewest_batches, batches);
  }

  const Target& target;
  ProductLoad own;
  std::optional<ProductLoad> inner;
  int64_t batches;
  int64_t fewest_batches;
};

// A short sequence is as likely as a long one. So the price of a blocking is the mean over sizes from the
// whole range, of its time there as a multiple of the best that the processor could do.
class RangePricing {
 public:
  RangePricing(const Pricing& largest, int64_t fewest_rows) {
    constexpr int64_t ratio = 3;  // not 2, which would favour tiles that divide the powers of two
    for (int64_t rows = largest.own.size.rows; rows >= std::max<int64_t>(fewest_rows, 1); rows /= ratio) {
      Pricing& sample = samples_.emplace_back(largest);
      sample.own.shorten(rows);
      if (sample.inner) sample.inner->shorten(rows);
    }
  }

  double operator()(Blocking blocking) const {
    const auto tiles = [&](const Pricing& at) {
      return ceil_divide(at.own.size.rows, int64_t{blocking.tile.rows});
    };
    const int64_t tiles_in_block = ceil_divide(tiles(samples_[0]), blocking.row_blocks);
    double total = 0;
    for (const Pricing& sample : samples_) {
      blocking.row_blocks = ceil_divide(tiles(sample), tiles_in_block);
      total += (sample(blocking) + prefetching_cycles(sample, blocking)) / least_cycles(sample);
    }
    return total / static_cast<double>(samples_.size()) * least_cycles(samples_[0]);
  }

 private:
  // Every block of rows asks for all the weights, from a loop whose length only the run knows.
  static double prefetching_cycles(const Pricing& at, const Blocking& blocking) {
    constexpr double cycles_for_a_line = 1.5;
    if (!at.own.has_constant_weights) return 0;
    const double lines = at.weight_bytes() / (4 * floats_per_line);
    return cycles_for_a_line * lines * static_cast<double>(blocking.row_blocks * at.batches);
  }

  static double least_cycles(const Pricing& at) {
    const double bytes = at.weight_bytes();
    const double multiplies = static_cast<double>(at.own.size.rows) * bytes / at.target.vector_bytes;
    return with_weights_streamed(at.target, multiplies / at.target.multiplies_per_cycle, bytes);
  }

  std::vector<Pricing> samples_;
};

}  // namespace

std::vector<Priced> cheapest_blockings(const Problem& problem) {
  const ProductForm form(problem);
  const Pricing pricing(problem, element_count(form.batch()));
  const ProductLoad& first = pricing.inner ? *pricing.inner : pricing.own;
  // The tile must suit the rows of both.
  ProductSize size = pricing.own.size;
  size.run = first.size.run;
  std::vector<Blocking> all = blockings(problem.target, size);
  if (pricing.inner) std::erase_if(all, [](const Blocking& blocking) { return blocking.column_blocks > 1; });
  const size_t count = pricing.inner ? nested_blockings_offered : blockings_offered;
  // The scratch of a band counts on its blocks shrinking with the image.
  if (first.has_band || size.rows_are_known) return cheapest_of_each_kind(all, pricing, count);
  for (Blocking& blocking : all) blocking.fills_blocks = true;
  return cheapest_of_each_kind(all, RangePricing(pricing, form.rows().bounds().min), count);
}

}  // namespace strop::generate::cpu
