// Small layers that each turn a row into a row, in one kernel: the mean and the two products of a
// squeeze-and-excite block, or a small perceptron.
//
// A group computes the whole of one row of each inner layer into shared memory, and then a span of the last
// layer's columns. Groups with the same row repeat the inner layers, which costs less than a launch.
#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "base/arithmetic.hpp"
#include "generate/gpu/generators.hpp"
#include "generate/gpu/product.hpp"
#include "generate/gpu/teams.hpp"
#include "generate/packing.hpp"

namespace strop::generate::gpu {
namespace {

// With more, a product that shares its weights among rows is better.
constexpr int64_t most_nested_rows = 32;

// One layer. A team has a vector of its columns, and its members take turns at the depth.
struct RowLayer {
  const Problem* problem = nullptr;
  Shape reduced;  // of a reduction: its operand's shape, with 1 along what is kept
  Index depth;
  int lanes = 1;
  int64_t vectors = 1;

  [[nodiscard]] const graph::Reduce* reduce() const { return problem->as<graph::Reduce>(); }
};

struct RowLayers {
  std::vector<RowLayer> layers;  // from the inside out
  size_t axis = 0;               // of the columns
  Shape rows;                    // the shape of each result, with 1 along the columns
};

Shape without_axis(Shape shape, size_t axis) {
  shape.at(axis) = 1;
  return shape;
}

size_t column_axis(const Problem& product) {
  return product.as<graph::Convolution>() != nullptr ? 1 : product.type.shape.size() - 1;
}

// Whether each row of the result is one row of the operand times constants.
bool multiplies_rows(const Problem& problem) {
  if (!Product::applies(problem)) return false;
  const auto is_point = [](const graph::WindowAxis& axis) { return axis == graph::WindowAxis{}; };
  const auto* convolution = problem.as<graph::Convolution>();
  const Product product(problem);
  const size_t axis = column_axis(problem);
  return product.is_packed() && product.accumulator() == DType::f32 && product.batches() == 1 &&
         (convolution == nullptr || std::ranges::all_of(convolution->window, is_point)) &&
         without_axis(problem.operands[0].type.shape, axis) == without_axis(problem.type.shape, axis);
}

std::optional<RowLayer> row_layer(const Problem& problem, size_t axis) {
  const Operand& operand = problem.operands.at(0);
  const Shape& shape = problem.type.shape;
  if (problem.type.dtype != DType::f32 || operand.type.dtype != DType::f32 || !shape[axis].is_constant())
    return std::nullopt;
  RowLayer layer{.problem = &problem, .lanes = lanes_dividing(shape[axis])};
  layer.vectors = shape[axis].value() / layer.lanes;
  if (const graph::Reduce* reduce = layer.reduce()) {
    layer.reduced = Shape(shape.size(), 1);
    for (const size_t each : reduce->axes) layer.reduced[each] = operand.type.shape[each];
    layer.depth = element_count(layer.reduced);
    const bool runs_along = graph::innermost_axis(operand.type.shape, operand.order) == axis;
    if (problem.inner || !runs_along || operand.is_gathered || layer.depth.bounds().min < 1)
      return std::nullopt;
    return layer;
  }
  if (!multiplies_rows(problem) || column_axis(problem) != axis) return std::nullopt;
  layer.depth = operand.type.shape[axis];
  return layer;
}

std::optional<RowLayers> row_layers(const Problem& outer) {
  if (!multiplies_rows(outer)) return std::nullopt;
  RowLayers all{.axis = column_axis(outer)};
  all.rows = without_axis(outer.type.shape, all.axis);
  for (const Problem* problem = &outer; problem != nullptr; problem = problem->inner.get()) {
    if (problem->inner && problem->inner->type != problem->operands[0].type) return std::nullopt;
    const std::optional<RowLayer> layer = row_layer(*problem, all.axis);
    if (!layer) return std::nullopt;
    all.layers.insert(all.layers.begin(), *layer);
  }
  if (planned(element_count(all.rows)) > most_nested_rows) return std::nullopt;
  return all;
}

struct RowSplit {
  int group_size = 1;
  int64_t span = 1;  // vectors of the last layer, for each group
  double cycles = 0;
};

struct LayerShare {
  TeamShape shape;
  int64_t turns = 1;
  int batch = 1;
};

LayerShare share_of_layer(const Gpu& gpu, const RowLayer& layer, const RowSplit& split, bool is_last) {
  constexpr int64_t fewest_turns = 4;
  constexpr int64_t most_in_one_sum = 16;  // by `Team::combine`, which needs a power of two for more
  const int64_t teams = is_last ? split.span : layer.vectors;
  int64_t members = std::min(split.group_size / teams, ceil_divide(planned(layer.depth), fewest_turns));
  if (members > most_in_one_sum)
    members = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(members)));
  const int64_t turns = ceil_divide(planned(layer.depth), members);
  const int registers = std::min(gpu.registers_per_item, gpu.registers_per_unit / split.group_size);
  const int longest = std::clamp(registers * 5 / 8 / (layer.lanes + 1), 2, 16);
  return {{static_cast<int>(members), static_cast<int>(teams), false},
          turns,
          static_cast<int>(evened(turns, longest))};
}

// Nothing if it does not fit the device.
std::optional<double> estimate_split(const Gpu& gpu, const RowLayers& all, const RowSplit& split) {
  constexpr int addressing = 6;
  const int64_t groups =
      planned(element_count(all.rows)) * ceil_divide(all.layers.back().vectors, split.span);
  // A unit that has few rivals gets about twice its share of the second cache.
  const double rivalry = std::clamp(static_cast<double>(groups) / gpu.units, 0.5, 1.0);
  double cycles = gpu.launch_cycles;
  int64_t shared_bytes = 0;
  for (const RowLayer& layer : all.layers) {
    const bool is_last = &layer == &all.layers.back();
    if (!is_last && layer.vectors > split.group_size) return std::nullopt;
    const auto [shape, turns, batch] = share_of_layer(gpu, layer, split, is_last);
    const Combining joining = combining(shape, {DType::f32, layer.lanes});
    const int64_t bytes = layer.lanes * size_of(DType::f32);
    const int of_step = addressing + 2 * layer.lanes;
    shared_bytes += joining.shared_bytes + (is_last ? 0 : round_up(layer.vectors * bytes, 16));
    const Work work{
        .groups = groups,
        .group_size = shape.size(),
        .registers = std::min(gpu.registers_per_item, gpu.registers_per_unit / split.group_size),
        .instructions = static_cast<double>(turns * of_step + int64_t{joining.loads} * layer.lanes),
        .loaded_bytes = static_cast<double>(turns * (std::max(bytes, least_load_bytes) + 4)),
        .waits = static_cast<double>(ceil_divide(turns, batch)) +
                 fetching_waits(batch * of_step + joining.loads * layer.lanes),
        .barriers = joining.delay() + 1,
        .group_bytes = rivalry * static_cast<double>(shape.teams * bytes * planned(layer.depth)),
        .memory_bytes = static_cast<double>(layer.vectors * bytes * planned(layer.depth))};
    cycles += estimate(gpu, work) - gpu.launch_cycles;
  }
  return shared_bytes <= gpu.limits.shared_bytes ? std::optional(cycles) : std::nullopt;
}

class RowsKernel {
 public:
  RowsKernel(Builder& b, const RowLayers& all, const RowSplit& split)
      : b_(b), all_(all), split_(split), item_(b.items(split.group_size)) {
    const Coordinates task =
        spread_over_tasks(b, {element_count(all.rows), ceil_divide(all.layers.back().vectors, split.span)});
    row_ = point_at(b.named(task[0]), all.rows);
    first_vector_ = b.named(task[1]) * split.span;
  }

  void build(const Callbacks& outer) {
    std::vector<const Callbacks*> inside_out;
    for (const Callbacks* io = &outer; io != nullptr; io = io->inner.get())
      inside_out.insert(inside_out.begin(), io);
    for (size_t which = 0; which + 1 < inside_out.size(); ++which)
      keep_layer(all_.layers[which], *inside_out[which]);
    store_layer(all_.layers.back(), outer);
  }

 private:
  [[nodiscard]] Coordinates in_row(const Index& column) const {
    Coordinates at = row_;
    at[all_.axis] = column;
    return at;
  }

  [[nodiscard]] Coordinates at_vector(const RowLayer& layer, const Index& vector) const {
    return in_row(vector * layer.lanes + lane(layer.lanes));
  }

  Value fold(const RowLayer& layer, const Callbacks& io, const Team& team, int batch, const Index& vector) {
    const kernel::Type type{DType::f32, layer.lanes};
    if (const graph::Reduce* reduce = layer.reduce()) {
      return team.fold_in_turns({reduce->reduction}, type, layer.depth, batch, [&](const Index& step) {
        Coordinates at = at_vector(layer, vector);
        const Coordinates along = point_at(step, layer.reduced);
        for (const size_t axis : reduce->axes) at[axis] = along[axis];
        return io.operands[0].load(at, layer.lanes);
      });
    }
    const ConstantMatrix matrix = Product(*layer.problem).constants(0);
    const Buffer weights = io.pack(packed_size(matrix, 1), [matrix](std::span<float> packed) {
      pack_panels(matrix, static_cast<int>(matrix.columns), 1, packed);
    });
    return team.fold_in_turns(summing, type, layer.depth, batch, [&](const Index& step) {
      const Value factor = kept_ ? b_.load(*kept_, step, 1) : io.operands[0].load(in_row(step), 1);
      return b_.multiply(b_.splat(factor, layer.lanes),
                         b_.load(weights, step * matrix.columns + vector * layer.lanes, layer.lanes));
    });
  }

  void keep_layer(const RowLayer& layer, const Callbacks& io) {
    const LayerShare share = share_of_layer(layer.problem->gpu(), layer, split_, false);
    const Team team(b_, share.shape, item_);
    const Index vector = b_.named(team.number());
    const auto finish = io.prepare_epilogue(at_vector(layer, vector), layer.lanes);
    const Value total = fold(layer, io, team, share.batch, vector);
    const Buffer row = b_.shared(DType::f32, layer.vectors * layer.lanes);
    b_.when(team.is_first_member(), [&] { b_.store(row, vector * layer.lanes, finish(total)); });
    b_.barrier();
    kept_ = row;
  }

  void store_layer(const RowLayer& layer, const Callbacks& io) {
    const LayerShare share = share_of_layer(layer.problem->gpu(), layer, split_, true);
    const Team team(b_, share.shape, item_);
    const Index own = first_vector_ + team.number();
    const Index vector = nearest_within(b_, own, layer.vectors);
    const auto store = io.prepare_result(at_vector(layer, vector), layer.lanes);
    const Value total = fold(layer, io, team, share.batch, vector);
    b_.when(team.is_first_member() && kernel::inside(own, layer.vectors), [&] { store(total); });
  }

  Builder& b_;
  const RowLayers& all_;
  const RowSplit& split_;
  Index item_;
  Coordinates row_;
  Index first_vector_;
  std::optional<Buffer> kept_;  // the row of the layer before
};

}  // namespace

std::vector<Candidate> nested_rows(const Problem& problem) {
  const Gpu& gpu = problem.gpu();
  const std::optional<RowLayers> all = gpu.api == Api::cuda ? std::nullopt : row_layers(problem);
  if (!all) return {};
  std::vector<RowSplit> splits;
  for (int size = largest_group(gpu); size >= std::min(largest_group(gpu), 64); size /= 2) {
    for (const int most : {8, 16, 32, 64}) {
      RowSplit split{size, evened(all->layers.back().vectors, std::min(most, size))};
      if (const std::optional<double> cycles = estimate_split(gpu, *all, split)) {
        split.cycles = *cycles;
        splits.push_back(split);
      }
    }
  }
  std::vector<Candidate> offers;
  for (const RowSplit& split :
       best_of_each_kind(splits, [](const RowSplit& one) { return one.group_size; })) {
    const auto build = [split](Builder& b, const Problem& p, const Callbacks& io) {
      RowsKernel(b, row_layers(p).value(), split).build(io);
    };
    offers.push_back(
        {"nested rows", format("{} items, {} vectors", split.group_size, split.span), split.cycles, build});
  }
  return offers;
}

}  // namespace strop::generate::gpu
