#pragma once

#include "generate/generate.hpp"
#include "generate/weight_words.hpp"

namespace strop::generate::gpu {

/// A matrix product or a convolution, seen as a batch of products of rows × depth by depth × columns.
/// Images, and the batch of a product whose right operand is shared, count as more rows; a convolution's
/// batch is its groups. The depth runs over the taps and then the channels, in *steps* of one vector.
///
/// With dot products, a lane of a step is a *word* of four channels of a quantised layer. Both operands are
/// shifted into signed bytes, and the kernel takes the shifts out of its sums.
class Product {
 public:
  static bool applies(const Problem& problem);
  explicit Product(const Problem& problem);

  [[nodiscard]] DType accumulator() const { return accumulator_; }
  [[nodiscard]] Index batches() const { return element_count(batch_); }
  [[nodiscard]] Index rows() const { return element_count(row_shape_); }
  [[nodiscard]] const Index& columns() const { return columns_; }
  [[nodiscard]] Index steps() const { return element_count(taps_) * steps_per_tap(); }
  [[nodiscard]] Index steps_per_tap() const { return channels_ / step_lanes_; }
  [[nodiscard]] int step_lanes() const { return step_lanes_; }
  /// Of the right operand's vectors. Packed ones are padded to be whole.
  [[nodiscard]] int column_lanes() const;
  [[nodiscard]] bool is_packed() const { return is_packed_; }
  [[nodiscard]] bool is_in_words() const { return weight_shift_.has_value(); }
  [[nodiscard]] int64_t weight_shift() const { return weight_shift_.value_or(0); }
  /// What a packed operand holds; else the accumulator's type.
  [[nodiscard]] DType weight_type() const;
  [[nodiscard]] bool is_padded() const { return is_padded_; }
  /// About how many steps of neighbouring rows read the same element.
  [[nodiscard]] double overlap() const;

  // Batches, rows, steps and columns must lie inside the product. Values have the accumulator's type.

  [[nodiscard]] Coordinates result_at(const Index& batch, const Index& row, const Index& column) const;
  /// One step of one row.
  [[nodiscard]] Value left(Builder& b, const Callbacks& io, const Index& batch, const Index& row,
                           const Index& step) const;
  /// The same of the row whose first result is `at`.
  [[nodiscard]] Value left_at(Builder& b, const Callbacks& io, const Index& batch, const Coordinates& at,
                              const Index& step) const;
  /// A vector of columns for each lane of a step.
  [[nodiscard]] std::vector<Value> right(Builder& b, const Callbacks& io, const Index& batch,
                                         const Index& step, const Index& column) const;
  /// Stores those of the lanes that lie inside the product, which the row and the column need not.
  void store(Builder& b, const Callbacks& io, const Index& batch, const Index& row, const Index& column,
             Value sums) const;

  // Where the depth is divided among work-groups, each stores its sums, and a second launch adds them.
  [[nodiscard]] Buffer partial_sums(const Callbacks& io, int parts, kernel::Memory memory) const;
  void store_partial(Builder& b, Buffer partial, const Index& part, const Index& batch, const Index& row,
                     const Index& vector, Value sums) const;
  void add_parts(Builder& b, const Callbacks& io, int parts) const;

  /// One batch of a right operand that `is_packed`.
  [[nodiscard]] ConstantMatrix constants(int64_t batch) const {
    return matrix_of(problem_.operands[1], batch);
  }
  /// The same of one that `is_in_words`.
  [[nodiscard]] WeightWords words(int64_t batch) const;

 private:
  [[nodiscard]] ConstantMatrix matrix_of(const Operand& right, int64_t batch) const;
  /// A vector of one row's channels, at one tap.
  [[nodiscard]] Value left_elements(Builder& b, const Callbacks& io, const Index& batch, Coordinates at,
                                    const Index& tap, const Index& channel, int lanes) const;
  [[nodiscard]] Shape partial_shape() const;

  [[nodiscard]] Coordinates right_at(const Index& batch, const Index& step, const Index& part,
                                     const Index& column) const;

  const Problem& problem_;
  const graph::Convolution* convolution_;  // null for a matrix product
  DType accumulator_;
  Shape batch_;
  Shape row_shape_;  // the result's shape, with 1 for the columns and for what is in the batch
  Shape taps_;
  Index channels_;  // or words of them
  Index columns_;
  int step_lanes_ = 1;
  bool is_packed_ = false;
  bool is_padded_ = false;
  std::optional<int64_t> weight_shift_;
};

/// What brings the left operand of a product that is in words into signed bytes.
Value left_shift(Builder& b, const Callbacks& io, int lanes);

}  // namespace strop::generate::gpu
