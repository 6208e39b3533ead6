#include "generate/cpu/product_form.hpp"

#include <algorithm>

#include "generate/window.hpp"

namespace strop::generate::cpu {
namespace {

// With this many rows in each item, the weights are well used, and a dynamic batch is better left out of the
// rows so that the tiles are known.
constexpr int64_t rows_enough = 32;

// Rows that lie whole pages apart share one set of the first cache, which limits a tile to a few of them.
// With enough columns, a copy at another pitch costs less than that does.
bool is_worth_spreading(const Index& row_stride, const Shape& result) {
  constexpr int64_t columns_enough = 128;
  return row_stride.is_constant() && row_stride != 0 && row_stride.value() % floats_per_page == 0 &&
         planned(result.end()[-2]) > free_ways && planned(result.back()) >= columns_enough;
}

bool joins_rows(const Index& batch, const Index& rows) {
  return batch.is_constant() || !rows.is_constant() || rows.value() < rows_enough;
}

}  // namespace

bool ProductForm::applies(const Problem& problem) {
  const auto* convolution = problem.as<graph::Convolution>();
  const auto* matmul = problem.as<graph::MatMul>();
  if (convolution == nullptr && matmul == nullptr) return false;
  // The right operand is f32 too, or half-precision weights, which are widened as they are packed or staged.
  return problem.operands[0].type.dtype == DType::f32 &&
         (convolution != nullptr ? convolution->accumulator == DType::f32 && !convolution->window.empty()
                                 : matmul->accumulator == DType::f32);
}

ProductForm::ProductForm(const Problem& problem)
    : problem_(problem),
      left_(problem.operands[0]),
      right_(problem.operands[1]),
      convolution_(problem.as<graph::Convolution>()),
      integers_(integer_form(problem)),
      row_shape_(problem.type.shape),
      left_order_(left_.order) {
  if (convolution_ != nullptr) {
    describe_convolution();
  } else {
    describe_matmul();
  }
}

void ProductForm::describe_convolution() {
  const Shape& shape = problem_.type.shape;
  const bool is_padded = reaches_padding(convolution_->window, left_.type.shape, shape);
  if (is_padded || !left_.view || integers_) {
    const bool is_pointwise = !is_padded && element_count(taps_of(convolution_->window)) == 1;
    access_ = is_pointwise ? LeftAccess::staged_rows : LeftAccess::staged_band;
    const graph::WindowAxis& across = convolution_->window.back();
    const bool has_planes = graph::innermost_axis(left_.type.shape, left_.order) != 1 &&
                            (!integers_ || (across.size > 1 && across.dilation == 1));
    left_order_ = has_planes ? graph::row_major(shape.size()) : graph::channels_last(shape.size());
  }

  batch_ = {1, convolution_->groups};
  row_shape_[1] = 1;
  if (access_ == LeftAccess::staged_band || !joins_rows(shape[0], element_count(spatial_part(shape)))) {
    std::swap(batch_[0], row_shape_[0]);
  }
  columns_ = shape[1].value() / convolution_->groups;
  right_depth_axes_ = left_order_;
  std::erase(right_depth_axes_, 0);
}

void ProductForm::describe_matmul() {
  const size_t rows_axis = row_shape_.size() - 2;
  const bool is_staged =
      !left_.view || integers_ || is_worth_spreading(left_.view->strides[rows_axis], row_shape_);
  access_ = is_staged ? LeftAccess::staged_rows : LeftAccess::in_place;
  batch_ = Shape(rows_axis, 1);
  columns_ = max(row_shape_.back(), 0);
  row_shape_.back() = 1;
  for (size_t axis = 0; axis < rows_axis; ++axis) {
    if (right_.type.shape[axis] != 1 || !joins_rows(row_shape_[axis], row_shape_[rows_axis])) {
      std::swap(batch_[axis], row_shape_[axis]);
    }
  }
  right_depth_axes_ = {rows_axis};
}

Index ProductForm::depth() const {
  Index depth = 1;
  for (size_t axis : right_depth_axes_) depth *= right_.type.shape[axis];
  return depth;
}

bool ProductForm::runs_across_pixels() const {
  return integers_ && convolution_ != nullptr && left_order_.back() == 1 &&
         convolution_->window.back().dilation == 1 && right_.type.shape[1] % elements_in_step() != 0;
}

Index ProductForm::run() const {
  const Shape& weights = right_.type.shape;
  return weights[right_depth_axes_.back()] * (runs_across_pixels() ? weights.back() : 1);
}

Index ProductForm::steps() const {
  return integers_ ? runs() * ceil_divide(run(), elements_in_step()) : depth();
}

double ProductForm::left_bytes() const {
  return static_cast<double>(largest_byte_count(left_.type)) / elements_in_step();
}

ProductSize ProductForm::size() const {
  ProductSize size{planned(rows()), planned(columns_), planned(steps()), rows().is_constant(),
                   planned(rows())};
  if (integers_) {
    size.dot = integers_->dot;
    size.adds_up_rows = integers_->weight_shift != 0;
  }
  const bool has_slabs = right_.is_constant();
  if (access_ == LeftAccess::staged_rows) {
    if (has_slabs) size.divisible_depth = size.depth;
    return size;
  }

  const Shape strides = access_ == LeftAccess::in_place && left_.view
                            ? left_.view->strides
                            : graph::strides_of(left_.type.shape, left_order_);
  const auto offset = [&](const Index& row) {
    return graph::offset_of(left_at(Coordinates(batch_.size()), row), strides);
  };
  const Index row = Index::variable("row", {0, size.rows - 1});
  const Index step = offset(1) - offset(0);
  size.row_stride = planned(step);
  Shape read = strides;
  if (access_ == LeftAccess::staged_band) {
    Shape band = left_.type.shape;
    band[1] = band_channels();
    for (size_t i = 0; const size_t axis : spatial_axes(convolution_->window))
      band[axis] = reach(convolution_->window[i++], problem_.type.shape[axis]);
    read = graph::strides_of(band, left_order_);
    size.row_stride = planned(read.back() * convolution_->window.back().stride / elements_in_step());
  }
  const DepthLoop innermost = merged(depth_loops(read)).back();
  size.is_depth_contiguous = innermost.stride == elements_in_step();
  if (has_slabs) size.divisible_depth = innermost.extent.value();
  for (size_t i = 0; convolution_ != nullptr && i < convolution_->window.size(); ++i) {
    const graph::WindowAxis& axis = convolution_->window[i];
    size.overlap *= std::max(static_cast<double>(axis.size) / static_cast<double>(axis.stride), 1.0);
  }
  if (access_ == LeftAccess::staged_band || offset(row) != offset(0) + row * step) {
    const Index& line = row_shape_[graph::innermost_axis(row_shape_, graph::row_major(row_shape_.size()))];
    size.run = line.is_constant() ? line.value() : 1;
  }
  return size;
}

Coordinates ProductForm::result_at(const Coordinates& batch, const Index& row, const Index& column) const {
  Coordinates at = unflatten(row, row_shape_);
  if (convolution_ != nullptr) {
    at[0] += batch[0];
    at[1] = batch[1] * columns_ + column;
  } else {
    for (size_t axis = 0; axis < batch.size(); ++axis) at[axis] += batch[axis];
    at.back() = column;
  }
  return at;
}

Coordinates ProductForm::left_at(const Coordinates& batch, const Index& row) const {
  Coordinates at = result_at(batch, row, 0);
  if (convolution_ == nullptr) return broadcast_to(left_.type.shape, at);
  at[1] = batch[1] * right_.type.shape[1];
  return under_window(convolution_->window, at, Coordinates(convolution_->window.size()));
}

Coordinates ProductForm::right_at(const Coordinates& batch, const Index& column) const {
  if (convolution_ == nullptr) return broadcast_to(right_.type.shape, join_coordinates(batch, {0, column}));
  Coordinates at(right_.type.shape.size());
  at[0] = batch[1] * columns_ + column;
  return at;
}

Index ProductForm::band_channels() const {
  const Index& channels = right_.type.shape[1];
  const bool is_crowded =
      left_order_.back() == 1 && !runs_across_pixels() &&
      channels * convolution_->window.back().stride % (floats_per_page * elements_in_step()) == 0;
  return is_crowded ? channels + floats_per_line * elements_in_step() : channels;
}

size_t ProductForm::left_depth_axis() const {
  return convolution_ != nullptr ? 1 : left_.type.shape.size() - 1;
}

std::vector<DepthLoop> ProductForm::depth_loops(const Shape& left_strides) const {
  if (convolution_ == nullptr) return {{depth(), left_strides.back()}};
  std::vector<DepthLoop> loops;
  for (size_t axis : right_depth_axes_) {
    const int64_t step =
        axis < first_spatial_axis ? 1 : convolution_->window[axis - first_spatial_axis].dilation;
    loops.push_back({right_.type.shape[axis], left_strides[axis] * step});
  }
  if (runs_across_pixels()) loops.pop_back();
  if (integers_) loops.back() = {ceil_divide(run(), elements_in_step()), elements_in_step()};
  return loops;
}

size_t ProductForm::right_column_axis() const {
  return convolution_ != nullptr ? 0 : right_.type.shape.size() - 1;
}

Shape ProductForm::right_batch() const {
  if (convolution_ != nullptr) return {1, convolution_->groups};
  return {right_.type.shape.begin(), right_.type.shape.end() - 2};
}

}  // namespace strop::generate::cpu
