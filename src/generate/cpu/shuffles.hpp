#pragma once

#include <optional>
#include <vector>

#include "generate/cpu/loops.hpp"

// Moving elements between lanes in registers, rather than through memory one at a time.
namespace strop::generate::cpu {

/// `value`, and then its last lane again in the rest of `lanes`.
Value stretched_to(Builder& b, Value value, int lanes);

/// `value`, and then `padding` in the rest of `lanes`.
Value padded_to(Builder& b, Value value, int lanes, double padding);

/// Of two rows of a matrix in registers, swaps the blocks of `distance` lanes that lie off the diagonal.
void swap_blocks(Builder& b, Value& low, Value& high, int distance);

/// Of as many vectors as they have lanes, which is a power of two.
void transpose(Builder& b, std::vector<Value>& square);

/// Adds up the lanes of each of `parts`, which are full vectors. The totals come in order, as the lanes of as
/// few vectors as hold them.
std::vector<Value> sum_lanes_of_each(Builder& b, std::vector<Value> parts);

/// The elements at an offset that depends on the lane, picked from a few vectors. Nothing unless they lie
/// close together, at known distances.
std::optional<Value> load_nearby(Builder& b, Buffer buffer, const Index& offset, int lanes);

/// Whether `source` is better read along its `crossing_axis`, for a result in `order`.
bool is_worth_transposing(const Operand& source, const graph::AxisOrder& order, int lanes);

/// Reads part `part` of `parts` of such a source, and gives it to `sink` in vectors that suit `order`.
void copy_transposing(Builder& b, const Source& source, const graph::AxisOrder& order, int lanes,
                      const Index& parts, const Index& part, const Sink& sink);

}  // namespace strop::generate::cpu
