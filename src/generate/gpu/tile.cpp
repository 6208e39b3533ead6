#include "generate/gpu/tile.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "generate/gpu/work.hpp"

namespace strop::generate::gpu {
namespace {

template <class Element>
void fill_panels(const std::vector<ConstantMatrix>& matrices, const Panels& panels, Element (*convert)(float),
                 Element* packed) {
  const int64_t columns = int64_t{panels.vectors} * most_lanes;
  for (int64_t panel = 0; const ConstantMatrix& matrix : matrices) {
    for (int64_t first = 0; first < matrix.columns; first += columns, ++panel) {
      for (int64_t column = first; column < std::min(first + columns, matrix.columns); column += most_lanes) {
        const int64_t lanes = std::min<int64_t>(most_lanes, matrix.columns - column);
        const int64_t vector = (column - first) / most_lanes;
        for (int64_t step = 0, row = 0; row < matrix.depth(); ++step) {
          Element* out = packed + panels.vector_at<int64_t>(panel, step, 0, vector) * most_lanes;
          for (int part = 0; part < panels.depth; ++part, ++row, out += panels.turns * columns) {
            for (int64_t i = 0; i < lanes; ++i) out[i] = convert(matrix.at(row, column + i));
          }
        }
      }
    }
  }
}

float unchanged(float weight) { return weight; }

int64_t padded_columns(const Product& product, const Panels& panels) {
  return round_up(product.columns().value(), int64_t{panels.vectors} * most_lanes);
}

int64_t elements_in_panels(const Product& product, const Panels& panels) {
  return product.batches().value() * padded_columns(product, panels) * panels.steps * panels.depth;
}

// The sums of the columns follow the panels.
Buffer pack_right_words(const Product& product, const Callbacks& io, const Panels& panels) {
  std::vector<WeightWords> weights;
  for (int64_t batch = 0; batch < product.batches().value(); ++batch) weights.push_back(product.words(batch));
  const int64_t columns = padded_columns(product, panels);
  const int64_t elements = elements_in_panels(product, panels);
  return io.pack_as(DType::i32, elements + std::ssize(weights) * columns, [=](std::span<float> packed) {
    std::vector<ConstantMatrix> matrices;
    for (const WeightWords& each : weights) {
      WeightWords::Made made = each.make();
      std::memcpy(packed.data() + elements + std::ssize(matrices) * columns, made.column_sums.data(),
                  made.column_sums.size() * sizeof(uint32_t));
      matrices.push_back(std::move(made.words));
    }
    fill_panels(matrices, panels, unchanged, packed.data());
  });
}

Buffer pack_right(const Product& product, const Callbacks& io, const Panels& panels, DType dtype) {
  if (product.is_in_words()) return pack_right_words(product, io, panels);
  std::vector<ConstantMatrix> matrices;
  for (int64_t batch = 0; batch < product.batches().value(); ++batch)
    matrices.push_back(product.constants(batch));
  const int64_t elements = elements_in_panels(product, panels);
  return io.pack_as(dtype, dtype == DType::u32 ? elements / 2 : elements, [=](std::span<float> packed) {
    if (dtype == DType::f32) {
      fill_panels(matrices, panels, unchanged, packed.data());
    } else {
      fill_panels(matrices, panels, narrow_f16, reinterpret_cast<uint16_t*>(packed.data()));
    }
  });
}

}  // namespace

Tile::Tile(Builder& b, const Callbacks& io, const Product& product, const Tiling& tiling)
    : b_(b),
      io_(io),
      product_(product),
      t_(tiling),
      width_(product.column_lanes()),
      steps_(tiling.part_steps(product.steps())),
      item_(b.items(tiling.group_size())) {
  const Index worker = item_ / t_.team;
  across_ = worker % t_.across;
  // Unstaged, neighbouring slices read neighbouring steps of a row, so they are neighbouring items.
  down_ = t_.is_staged ? worker / t_.across % t_.down : worker / (int64_t{t_.across} * t_.slices);
  slice_ = t_.is_staged ? worker / (int64_t{t_.across} * t_.down) : worker / t_.across % t_.slices;

  const Index panels = ceil_divide(product.columns(), int64_t{t_.tile_vectors()} * width_);
  const Shape grid{product.batches(), t_.parts, ceil_divide(product.rows(), t_.tile_rows()), panels};
  const Coordinates tile = spread_over_tasks(b, grid);
  batch_ = b.named(tile[0]);
  part_ = b.named(tile[1]);
  first_row_ = b.named(tile[2]) * t_.tile_rows();
  const Index panel = b.named(tile[3]);
  first_vector_ = panel * t_.tile_vectors();
  if (!product.is_packed()) return;
  panels_ = {steps_.value() * t_.parts, product.step_lanes(), t_.tile_vectors(), t_.is_staged ? 1 : t_.slices,
             t_.is_staged ? t_.tile_vectors() : t_.across};
  panel_ = batch_ * panels + panel;
  packed_ = pack_right(product, io, panels_, t_.has_matrices() ? DType::u32 : product.weight_type());
}

Index Tile::nearest_step(const Index& step) const {
  return max(min(part_ * steps_ + step, product_.steps() - 1), 0);
}

Value Tile::unless_beyond(const Index& step, Value value) const {
  const kernel::Condition is_inside = kernel::at_most(part_ * steps_ + step + 1, product_.steps());
  return is_inside.always() ? value : b_.choose(is_inside, value, b_.literal(value.type, 0));
}

std::function<Value(const Index&)> Tile::left_row(const Index& row) const {
  return [this, nearest = b_.named(max(min(first_row_ + row, product_.rows() - 1), 0))](const Index& step) {
    return unless_beyond(step, product_.left(b_, io_, batch_, nearest, nearest_step(step)));
  };
}

Value Tile::packed(const Index& step, const Index& part, const Index& vector) const {
  const Index place = panels_.vector_at(panel_, part_ * steps_ + step, part, vector);
  if (t_.has_matrices()) return b_.load(packed_, place * 2, most_lanes);
  return b_.cast_quickly(b_.load(packed_, place * width_, width_), product_.accumulator());
}

Value Tile::first_sums(const Index& vector) const {
  const Value zeros = b_.literal({product_.accumulator(), width_}, 0);
  if (!product_.is_in_words()) return zeros;
  const Index place = elements_in_panels(product_, panels_) + (panel_ * t_.tile_vectors() + vector) * width_;
  const Value added = b_.multiply(b_.load(packed_, place, width_), left_shift(b_, io_, width_));
  return b_.choose(kernel::at_most(part_ + slice_, 0), b_.subtract(zeros, added), zeros);
}

std::vector<Value> Tile::right(const Index& step, const Index& vector) const {
  std::vector<Value> values;
  if (product_.is_packed()) {
    for (int part = 0; part < product_.step_lanes(); ++part) values.push_back(packed(step, part, vector));
    return values;
  }
  const Index column = max(min(first_vector_ + vector, product_.columns() / width_ - 1), 0) * width_;
  for (const Value value : product_.right(b_, io_, batch_, nearest_step(step), column))
    values.push_back(unless_beyond(step, value));
  return values;
}

void Tile::deal(const Shape& shape, std::vector<Share>& shares,
                const std::function<Share(const Coordinates&)>& share_at) const {
  const int64_t count = element_count(shape).value();
  for (int64_t first = 0; first < count; first += t_.group_size()) {
    shares.push_back(share_at(unflatten(min(item_ + first, count - 1), shape)));
    shares.back().exists = kernel::at_most(item_ + first, count - 1);
  }
}

void Tile::for_each_stage(Buffer shared, const std::vector<Share>& shares,
                          const std::function<void()>& multiply) const {
  const Index stages = steps_ / t_.stage_steps();
  const auto fetch = [&](const Index& stage) {
    std::vector<Value> values;
    for (const Share& share : shares)
      std::ranges::copy(share.load(stage * t_.stage_steps()), std::back_inserter(values));
    return values;
  };
  std::vector<kernel::Register> fetched;
  for (const Value value : fetch(0)) fetched.push_back(b_.declare(value));

  b_.loop(stages, [&](const Index& stage) {
    auto next = fetched.begin();
    for (const Share& share : shares) {
      for (const Index& place : share.places) {
        const Value value = b_.read(*next++);
        b_.when(share.exists, [&] { b_.store(shared, place, value); });
      }
    }
    b_.barrier();
    b_.when(kernel::at_most(stage + 2, stages), [&] {
      next = fetched.begin();
      for (const Value value : fetch(known_below(b_, stage + 1, stages))) b_.assign(*next++, value);
    });
    multiply();
    b_.barrier();
  });
}

Index Tile::place_of_sums(const Index& row, const Index& vector) const {
  return ((slice_ * t_.tile_rows() + row) * t_.tile_vectors() + vector) * width_;
}

// Every item takes part, and the order of each sum is fixed.
void Tile::add_slices(Buffer shared) {
  constexpr int most_at_once = 16;
  constexpr int fold = 8;
  const auto as = [&](DType dtype, Value value) {
    return value.type.dtype == dtype ? value : b_.reinterpret(value, dtype);
  };
  const auto load = [&](const Index& vector) {
    return as(product_.accumulator(), b_.load(shared, vector * width_, width_));
  };
  // Adds each of `count` vectors to the `terms` − 1 that follow it at that distance.
  const auto add = [&](int64_t count, int terms, const std::function<void(const Index&, Value)>& use) {
    b_.barrier();
    b_.loop(ceil_divide(count, t_.group_size()), [&](const Index& round) {
      const Index position = round * t_.group_size() + item_;
      b_.when(kernel::at_most(position + 1, count), [&] {
        const Index vector = known_below(b_, position, count);
        Value total = load(vector);
        for (int term = 1; term < terms; ++term) total = b_.add(total, load(vector + term * count));
        use(vector, total);
      });
    });
  };
  const int64_t vectors = int64_t{t_.tile_rows()} * t_.tile_vectors();
  int slices = t_.slices;
  for (; slices > most_at_once; slices /= fold) {
    add(vectors * slices / fold, fold, [&](const Index& vector, Value total) {
      b_.store(shared, vector * width_, as(shared.dtype, total));
    });
  }
  add(vectors, slices, [&](const Index& vector, Value total) {
    store(vector / t_.tile_vectors(), vector % t_.tile_vectors(), total);
  });
}

void Tile::store(const Index& row, const Index& vector, Value sums) {
  if (t_.parts == 1) {
    product_.store(b_, io_, batch_, first_row_ + row, (first_vector_ + vector) * width_, sums);
    return;
  }
  if (!partial_) partial_ = product_.partial_sums(io_, t_.parts, kernel::Memory::output);
  product_.store_partial(b_, *partial_, part_, batch_, first_row_ + row, first_vector_ + vector, sums);
}

}  // namespace strop::generate::gpu
