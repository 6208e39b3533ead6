#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/tensor.hpp"

// The elements of a tensor of any type and alignment, as one of two wide types: `double` for the
// floating-point types, and `Word` for integers and booleans.
namespace strop::graph {

/// An integer extended by its own signedness. It is unsigned so that arithmetic wraps.
using Word = uint64_t;

void read_elements(const Tensor& tensor, size_t first, std::span<double> values);
void read_elements(const Tensor& tensor, size_t first, std::span<Word> values);
/// Rounds or wraps to the tensor's type.
void write_elements(const Tensor& tensor, size_t first, std::span<const double> values);
void write_elements(const Tensor& tensor, size_t first, std::span<const Word> values);

template <class Wide>
std::vector<Wide> widen(const Tensor& tensor) {
  std::vector<Wide> values(static_cast<size_t>(element_count(tensor.extents)));
  read_elements(tensor, 0, std::span(values));
  return values;
}

/// Rounds or wraps in place to what `dtype` can hold.
void narrow(DType dtype, std::span<double> values);
void narrow(DType dtype, std::span<Word> values);

/// Rounds towards zero and saturates, and NaN gives 0. For a boolean, anything but 0 is true.
Word to_word(double value, DType integer);
double to_double(Word value, DType integer);

/// The elements of any type. Integers beyond 2^53 are rounded.
std::vector<double> to_doubles(const Tensor& tensor);
Tensor from_doubles(DType dtype, Extents extents, const std::vector<double>& values);

}  // namespace strop::graph
