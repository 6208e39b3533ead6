// The attention operators that ONNX Runtime's optimiser makes.
#include <algorithm>
#include <array>

#include "import/onnx/operators.hpp"
#include "import/onnx/operators/attention.hpp"

namespace strop::import::onnx {
namespace {

// A list has where each batch's keys end. One of twice that length goes on with where they start.
ValueId keys_in_ranges(Node& node, const Heads& heads, ValueId list) {
  const Index& batch = heads.scores[0];
  const Index length = node.shape(list)[0];
  const bool has_starts = length == 2 * batch;
  if (!has_starts && length != 3 * batch + 2) list = shaped(node, list, {batch}, "mask");
  const auto is_before = [&](const Index& first) {
    const ValueId bounds = per_batch(node, heads, node.builder().slice(list, 0, {first, batch}), "mask");
    return combine(node, ScalarOp::less, node.builder().positions(heads.scores, 3), bounds);
  };
  if (!has_starts) return is_before(0);
  return node.map({is_before(0), is_before(batch)}, [](const Scalars& x) { return x[0] & !x[1]; });
}

// Whether each key is seen, from any of the forms of ONNX Runtime's padding mask.
ValueId unpadded_keys(Node& node, const Heads& heads, ValueId mask) {
  graph::Builder& builder = node.builder();
  Shape shape = node.shape(mask);
  if (shape.empty() || shape.size() > 4) refuse(Fault::model, "a mask cannot have the shape {}", shape);
  if (shape.size() == 1) return keys_in_ranges(node, heads, mask);
  if (shape.size() == 4) {
    // This one is made for the longest sequence.
    const Index& keys = heads.scores[3];
    const Index covered = min(shape[2], shape[3]);
    const Index needed = max(heads.past + heads.scores[2], keys);
    builder.require(covered - needed, {{"its mask covers ", " positions, but there are ", ""}},
                    {covered, needed});
    mask = builder.slice(builder.slice(mask, 2, {heads.past, heads.scores[2]}), 3, {0, keys});
  } else {
    shape.insert(shape.begin() + 1, 4 - shape.size(), 1);
    mask = builder.reshape(mask, shape);
  }
  return node.map({mask}, [](const Scalars& x) { return less(graph::literal(0, x[0].dtype), x[0]); });
}

// Both of ONNX Runtime's operators have their bias of the scores as input 5. Gives the result and the scores.
std::array<ValueId, 2> attend_as_fused(Node& node, const Heads& heads, std::optional<ValueId> mask) {
  const DType dtype = working_type(node.dtype(heads.queries));
  Scoring scoring(node, heads, dtype);
  const std::optional<double> scale = node.real("scale");
  scoring.scale(scale == 0.0 ? std::nullopt : scale);
  if (const std::optional<ValueId> bias = node.optional_input(5)) scoring.mask(*bias);
  const double penalty = node.real("mask_filter_value").value_or(-10000);
  if (mask) {
    scoring.mask(node.map({unpadded_keys(node, heads, *mask)}, [&](const Scalars& x) {
      return select(x[0], graph::literal(0, dtype), graph::literal(penalty, dtype));
    }));
  }
  if (node.flag("unidirectional")) {
    node.builder().require_equal(heads.past + heads.scores[2], heads.scores[3],
                                 "the numbers of queries and keys in unidirectional attention");
    scoring.limit(query_positions(node, heads, 1));
  }
  return {merge_heads(node, scoring.result()), scoring.scores()};
}

Values projected_attention(Node& node) {
  graph::Builder& builder = node.builder();
  for (const std::string_view name : {"do_rotary", "past_present_share_buffer"}) {
    if (node.flag(name)) refuse(Fault::unsupported, "'{}' is not supported", name);
  }
  node.ignore("rotary_embedding_dim");
  shape_of_rank(node, node.input(0), 3, "input");
  const Index total = shape_of_rank(node, node.input(1), 2, "weights")[1];
  Shape widths(3, total / 3);
  if (const std::optional<Integers> stated = node.integers("qkv_hidden_sizes")) {
    if (stated->size() != 3 || std::ranges::min(*stated) < 1)
      refuse(Fault::model, "'qkv_hidden_sizes' must be 3 positive numbers, but is [{}]", join(*stated, ", "));
    widths = to_shape(*stated);
  }
  builder.require_equal(widths[0] + widths[1] + widths[2], total,
                        "the hidden sizes and the weights' columns");

  ValueId projected = builder.matmul(node.input(0), node.input(1));
  if (const std::optional<ValueId> bias = node.optional_input(2))
    projected = combine(node, ScalarOp::add, projected, shaped(node, *bias, {total}, "bias"));
  Values parts;
  for (Index start; const Index& width : widths) {
    parts.push_back(split_heads(node, builder.slice(projected, 2, {start, width}),
                                count_attribute(node, "num_heads"), "input"));
    start += width;
  }

  // The cache has the keys and the values in one tensor.
  const auto cached = [&](int64_t which) -> std::optional<ValueId> {
    const std::optional<ValueId> past = node.optional_input(4);
    if (!past) return std::nullopt;
    const Shape shape = shape_of_rank(node, *past, 5, "past");
    builder.require_equal(shape[0], 2, "the first size of its 'past' and the size it needs");
    return builder.reshape(builder.slice(*past, 0, {which, 1}), {shape.begin() + 1, shape.end()});
  };
  const Heads heads = join_heads(node, parts[0], parts[1], parts[2], cached(0), cached(1));
  const ValueId result = attend_as_fused(node, heads, node.optional_input(3))[0];
  if (widths[1] != widths[2]) return {result};
  return {result, split_axis(node, builder.concat({heads.keys, heads.values}, 0), 0, 2)};
}

Values multi_head_attention(Node& node) {
  graph::Builder& builder = node.builder();
  const int64_t count = count_attribute(node, "num_heads");
  const std::optional<ValueId> bias = node.optional_input(3);
  // Where there is no key or no value, the last operand has them all, as [batch, position, head, which,
  // width].
  size_t last = 0;
  while (last < 2 && node.optional_input(last + 1)) ++last;

  Values parts;
  Index start;
  for (const std::string_view role : {"query", "key", "value"}) {
    const size_t position = parts.size();
    ValueId value = node.input(std::min(position, last));
    if (last < 2 && position >= last) {
      const Shape shape = shape_of_rank(node, value, 5, role);
      value =
          shaped(node, value, {shape[0], shape[1], count, static_cast<int64_t>(3 - last), shape[4]}, role);
      value = merge_axes_from(node, builder.slice(value, 3, {static_cast<int64_t>(position - last), 1}), 2);
    }
    // Keys and values that come in heads were projected earlier, and have their bias already.
    const bool is_in_heads = position > 0 && node.shape(value).size() == 4;
    if (!is_in_heads && bias) {
      const Index width = shape_of_rank(node, value, 3, role)[2];
      const Index length = shape_of_rank(node, *bias, 1, "bias")[0];
      builder.require(length - start - width, {{"its 'bias' has ", " elements, but needs at least ", ""}},
                      {length, start + width});
      value = combine(node, ScalarOp::add, value, builder.slice(*bias, 0, {start, width}));
      start += width;
    }
    parts.push_back(is_in_heads ? value : split_heads(node, value, count, role));
  }
  const Heads heads =
      join_heads(node, parts[0], parts[1], parts[2], node.optional_input(6), node.optional_input(7));
  const auto [result, scores] = attend_as_fused(node, heads, node.optional_input(4));
  return {result, heads.keys, heads.values, scores};
}

}  // namespace

std::vector<Operator> fused_attention_operators() {
  return {
      {"com.microsoft.Attention", projected_attention, "No `do_rotary`, and no shared buffer for the cache."},
      {"com.microsoft.MultiHeadAttention", multi_head_attention, "No shared buffer for the cache."},
  };
}

}  // namespace strop::import::onnx
