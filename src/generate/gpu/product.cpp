#include "generate/gpu/product.hpp"

#include <algorithm>
#include <utility>

#include "generate/gpu/work.hpp"
#include "generate/window.hpp"

namespace strop::generate::gpu {
namespace {

bool runs_along(const Operand& operand, size_t axis) {
  return graph::innermost_axis(operand.type.shape, operand.order) == axis && !operand.is_gathered;
}

constexpr int bytes_in_word = 4;

Index with_lane(const Index& start, int lanes) { return lanes == 1 ? start : start + lane(lanes); }

}  // namespace

bool Product::applies(const Problem& problem) {
  const auto* convolution = problem.as<graph::Convolution>();
  if (convolution == nullptr) return problem.as<graph::MatMul>() != nullptr;
  return convolution->groups == 1 || problem.operands[1].type.shape[1] != 1;
}

Product::Product(const Problem& problem)
    : problem_(problem),
      convolution_(problem.as<graph::Convolution>()),
      accumulator_(convolution_ != nullptr ? convolution_->accumulator
                                           : std::get<graph::MatMul>(problem.operation).accumulator),
      row_shape_(problem.type.shape) {
  const Operand& left = problem.operands[0];
  const Operand& right = problem.operands[1];
  const size_t last = row_shape_.size() - 1;
  if (convolution_ != nullptr) {
    batch_ = {convolution_->groups};
    taps_ = taps_of(convolution_->window);
    channels_ = right.type.shape[1];
    columns_ = std::exchange(row_shape_[1], 1) / convolution_->groups;
    is_padded_ = reaches_padding(convolution_->window, left.type.shape, problem.type.shape);
  } else {
    batch_ = Shape(last - 1, 1);
    for (size_t axis = 0; axis < batch_.size(); ++axis) {
      if (right.type.shape[axis] != 1) std::swap(batch_[axis], row_shape_[axis]);
    }
    channels_ = left.type.shape[last];
    columns_ = max(std::exchange(row_shape_[last], 1), 0);
  }
  const bool is_known = channels_.is_constant() && columns_.is_constant() && is_static(batch_);
  if (problem.gpu().limits.has_dot_products && accumulator_ == DType::i32 && is_known &&
      channels_ % bytes_in_word == 0)
    weight_shift_ = shift_into_bytes(left, right);
  if (is_in_words()) channels_ = channels_ / bytes_in_word;
  if (runs_along(left, convolution_ != nullptr ? 1 : last)) step_lanes_ = lanes_dividing(channels_);
  is_packed_ = is_in_words() || (is_known && right.constant && accumulator_ == DType::f32 &&
                                 working_type(right.constant->dtype) == DType::f32);
}

int Product::column_lanes() const { return is_packed_ ? most_lanes : lanes_dividing(columns_); }

DType Product::weight_type() const {
  return is_packed_ && !is_in_words() && problem_.gpu().precision == Precision::f16 ? DType::f16
                                                                                    : accumulator_;
}

double Product::overlap() const {
  if (convolution_ == nullptr || convolution_->window.empty()) return 1;
  const graph::WindowAxis& innermost = convolution_->window.back();
  return std::max(1.0, static_cast<double>(innermost.size) / static_cast<double>(innermost.stride));
}

Coordinates Product::result_at(const Index& batch, const Index& row, const Index& column) const {
  Coordinates at = point_at(row, row_shape_);
  if (convolution_ != nullptr) {
    at[1] = batch * columns_ + column;
    return at;
  }
  for (size_t axis = 0; const Index& coordinate : point_at(batch, batch_)) at[axis++] += coordinate;
  at.back() = column;
  return at;
}

Coordinates Product::right_at(const Index& batch, const Index& step, const Index& part,
                              const Index& column) const {
  if (convolution_ == nullptr) {
    return broadcast_to(problem_.operands[1].type.shape,
                        join_coordinates(point_at(batch, batch_), {step * step_lanes_ + part, column}));
  }
  return join_coordinates({batch * columns_ + column, step % steps_per_tap() * step_lanes_ + part},
                          point_at(step / steps_per_tap(), taps_));
}

Value Product::left_elements(Builder& b, const Callbacks& io, const Index& batch, Coordinates at,
                             const Index& tap, const Index& channel, int lanes) const {
  const Source& source = io.operands[0];
  if (convolution_ == nullptr) {
    at.back() = with_lane(channel, lanes);
    return b.cast(source.load(broadcast_to(source.type.shape, at), lanes), accumulator_);
  }
  at = under_window(convolution_->window, at, point_at(tap, taps_));
  at[1] = with_lane(batch * problem_.operands[1].type.shape[1] + channel, lanes);
  if (!is_padded_) return b.cast(source.load(at, lanes), accumulator_);
  return b.cast(load_padded(b, source, at, lanes, spatial_axes(convolution_->window), 0), accumulator_);
}

Value Product::left(Builder& b, const Callbacks& io, const Index& batch, const Index& row,
                    const Index& step) const {
  return left_at(b, io, batch, result_at(batch, row, 0), step);
}

Value Product::left_at(Builder& b, const Callbacks& io, const Index& batch, const Coordinates& at,
                       const Index& step) const {
  const Index tap = convolution_ != nullptr ? step / steps_per_tap() : 0;
  const Index first = (convolution_ != nullptr ? step % steps_per_tap() : step) * step_lanes_;
  if (!is_in_words()) return left_elements(b, io, batch, at, tap, first, step_lanes_);

  std::vector<Value> words;
  for (int part = 0; part < step_lanes_; ++part) {
    const Value centred = left_elements(b, io, batch, at, tap, (first + part) * bytes_in_word, bytes_in_word);
    const Value bytes = b.apply(
        ScalarOp::bit_and, {b.add(centred, left_shift(b, io, bytes_in_word)), b.literal(centred.type, 255)});
    Value word = b.part(bytes, 0, 1);
    for (int i = 1; i < bytes_in_word; ++i)
      word = b.apply(ScalarOp::bit_or, {word, b.shift_left(b.part(bytes, i, 1), 8 * i)});
    words.push_back(word);
  }
  return b.pack(std::move(words));
}

std::vector<Value> Product::right(Builder& b, const Callbacks& io, const Index& batch, const Index& step,
                                  const Index& column) const {
  const Source& source = io.operands[1];
  const int lanes = column_lanes();
  const auto load = [&](const Index& part, const Index& at, int count) {
    return b.cast(source.load(right_at(batch, step, part, at), count), accumulator_);
  };
  std::vector<Value> vectors;
  const size_t depth_axis = convolution_ != nullptr ? 1 : source.type.shape.size() - 2;
  if (step_lanes_ == 1 || !runs_along(source, depth_axis)) {
    for (int part = 0; part < step_lanes_; ++part)
      vectors.push_back(load(part, with_lane(column, lanes), lanes));
    return vectors;
  }
  // It is read the way it lies, and transposed in registers.
  std::vector<Value> of_column;
  for (int which = 0; which < lanes; ++which)
    of_column.push_back(load(lane(step_lanes_), column + which, step_lanes_));
  for (int part = 0; part < step_lanes_; ++part) {
    std::vector<Value> scalars;
    for (const Value each : of_column) scalars.push_back(b.part(each, part, 1));
    vectors.push_back(b.pack(std::move(scalars)));
  }
  return vectors;
}

void Product::store(Builder& b, const Callbacks& io, const Index& batch, const Index& row,
                    const Index& column, Value sums) const {
  const int lanes = std::min(sums.type.lanes, lanes_dividing(columns_));
  for (int first = 0; first < sums.type.lanes; first += lanes) {
    const Index vector = (column + first) / lanes;
    b.when(kernel::at_most(row + 1, rows()) && kernel::at_most(vector + 1, columns_ / lanes), [&] {
      const Index inside_row = known_below(b, row, rows());
      const Index inside_column = known_below(b, vector, columns_ / lanes) * lanes;
      io.result(result_at(batch, inside_row, with_lane(inside_column, lanes)),
                b.cast(b.part(sums, first, lanes), problem_.type.dtype));
    });
  }
}

Shape Product::partial_shape() const { return {batches(), rows(), ceil_divide(columns_, column_lanes())}; }

Buffer Product::partial_sums(const Callbacks& io, int parts, kernel::Memory memory) const {
  return io.temporary(0, memory, accumulator_,
                      planned(element_count(partial_shape())) * parts * column_lanes());
}

void Product::store_partial(Builder& b, Buffer partial, const Index& part, const Index& batch,
                            const Index& row, const Index& vector, Value sums) const {
  const Shape shape = partial_shape();
  b.when(kernel::at_most(row + 1, shape[1]) && kernel::at_most(vector + 1, shape[2]), [&] {
    b.store(partial, (part * element_count(shape) + flatten({batch, row, vector}, shape)) * column_lanes(),
            sums);
  });
}

void Product::add_parts(Builder& b, const Callbacks& io, int parts) const {
  const Buffer partial = partial_sums(io, parts, kernel::Memory::input);
  const Shape shape = partial_shape();
  const int lanes = column_lanes();
  for_each_item(b, problem_.gpu(), shape, [&](const Coordinates& at) {
    const auto of_part = [&](int part) {
      return b.load(partial, (part * element_count(shape) + flatten(at, shape)) * lanes, lanes);
    };
    Value total = of_part(0);
    for (int part = 1; part < parts; ++part) total = b.add(total, of_part(part));
    store(b, io, at[0], at[1], at[2] * lanes, total);
  });
}

WeightWords Product::words(int64_t batch) const {
  WeightWords words(problem_.operands[1].integers.value(),
                    [&](const Operand& part) { return matrix_of(part, batch); });
  words.shift = weight_shift();
  return words;
}

ConstantMatrix Product::matrix_of(const Operand& right, int64_t batch) const {
  const size_t last = right.type.shape.size() - 1;
  std::vector<size_t> depth_axes{last - 1};
  if (convolution_ != nullptr) {
    depth_axes = spatial_axes(convolution_->window);
    depth_axes.push_back(1);
  }
  return constant_matrix(right, right_at(batch, 0, 0, 0), depth_axes, convolution_ != nullptr ? 0 : last,
                         columns_.value());
}

Value left_shift(Builder& b, const Callbacks& io, int lanes) {
  const Value to_unsigned = io.operands[0].shift();
  return b.splat(b.add(to_unsigned, b.literal(to_unsigned.type, -128)), lanes);
}

}  // namespace strop::generate::gpu
