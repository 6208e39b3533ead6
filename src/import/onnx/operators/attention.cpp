// Scaled dot-product attention.
#include "import/onnx/operators/attention.hpp"

#include <algorithm>
#include <array>

#include "import/onnx/operators.hpp"

namespace strop::import::onnx {

ValueId split_heads(Node& node, ValueId value, int64_t heads, std::string_view role) {
  shape_of_rank(node, value, 3, role);
  return node.builder().move_axis(split_axis(node, value, 2, heads), 2, 1);
}

ValueId merge_heads(Node& node, ValueId value) {
  return merge_axes_from(node, node.builder().move_axis(value, 1, 2), 2);
}

Heads join_heads(Node& node, ValueId queries, ValueId keys, ValueId values, std::optional<ValueId> past_keys,
                 std::optional<ValueId> past_values) {
  const Shape q = shape_of_rank(node, queries, 4, "query");
  const Shape k = shape_of_rank(node, keys, 4, "key");
  const Index value_width = shape_of_rank(node, values, 4, "value")[3];
  if (past_keys.has_value() != past_values.has_value())
    refuse(Fault::model, "'past_key' and 'past_value' must be given together");
  const Index past = past_keys ? shape_of_rank(node, *past_keys, 4, "past_key")[2] : 0;
  const auto joined = [&](std::optional<ValueId> old, ValueId fresh, const Index& width,
                          std::string_view role) {
    fresh = shaped(node, fresh, {q[0], k[1], k[2], width}, role);
    if (!old) return fresh;
    return node.builder().concat(
        {shaped(node, *old, {q[0], k[1], past, width}, format("past_{}", role)), fresh}, 2);
  };
  return {queries, joined(past_keys, keys, q[3], "key"), joined(past_values, values, value_width, "value"),
          past, Shape{q[0], q[1], q[2], past + k[2]}};
}

ValueId query_positions(Node& node, const Heads& heads, const Index& shift) {
  return node.builder().iota({1, 1, heads.scores[2], 1},
                             [&](const Coordinates& at) { return heads.past + at[2] + shift; });
}

ValueId per_batch(Node& node, const Heads& heads, ValueId numbers, std::string_view role) {
  const Index& batch = heads.scores[0];
  return node.builder().reshape(node.cast(shaped(node, numbers, {batch}, role), DType::i64),
                                {batch, 1, 1, 1});
}

namespace {

// Since opset 24, the keys beyond the end of a mask are hidden.
ValueId mask_of_full_length(Node& node, ValueId mask, const Index& keys, DType dtype) {
  const Shape shape = node.shape(mask);
  if (node.opset() < 24 || shape.empty()) return mask;
  node.builder().require(keys - shape.back(), {{"its 'attn_mask' covers ", " keys, but there are ", ""}},
                         {shape.back(), keys});
  const Shape before(shape.size(), 0);
  Shape after = before;
  after.back() = keys - shape.back();
  if (node.dtype(mask) == DType::boolean) return node.builder().pad(mask, before, after, 0);
  return node.builder().pad(node.cast(mask, dtype), before, after, hidden_score);
}

// Nothing for a side that is open.
std::optional<int64_t> window_side(Node& node, std::string_view name) {
  constexpr int64_t beyond_any_size = int64_t{1} << 48U;
  const int64_t size = node.integer(name).value_or(-1);
  if (size < -1) refuse(Fault::model, "'{}' must be -1 or more, but is {}", name, size);
  return size == -1 ? std::nullopt : std::optional(std::min(size, beyond_any_size));
}

void hide_keys(Node& node, const Heads& heads, Scoring& scoring, DType dtype) {
  const std::optional<ValueId> mask = node.optional_input(3);
  if (mask) scoring.mask(mask_of_full_length(node, *mask, heads.scores[3], dtype));
  std::optional<ValueId> lengths = node.optional_input(6);
  if (lengths) {
    if (node.optional_input(4)) refuse(Fault::model, "'nonpad_kv_seqlen' cannot be given with 'past_key'");
    lengths = per_batch(node, heads, *lengths, "nonpad_kv_seqlen");
    scoring.limit(*lengths);
  }
  // In a padded cache, the queries stand at the last positions that are in use.
  const auto beside_queries = [&](int64_t shift) {
    if (!lengths) return query_positions(node, heads, shift);
    return combine(node, ScalarOp::add, query_positions(node, heads, shift - heads.scores[2]), *lengths);
  };
  const std::optional<int64_t> left = window_side(node, "left_window_size");
  std::optional<int64_t> right = window_side(node, "right_window_size");
  if (node.flag("is_causal")) right = 0;
  if (left) scoring.limit(beside_queries(-*left), true);
  if (right) scoring.limit(beside_queries(*right + 1));
  if (mask || lengths || left) scoring.guard_empty_rows();
}

Values attention(Node& node) {
  const bool is_packed = node.shape(node.input(0)).size() == 3;
  const auto operand = [&](size_t position, std::string_view count, std::string_view role) {
    const ValueId value = node.input(position);
    if (is_packed) return split_heads(node, value, count_attribute(node, count), role);
    const Index own = shape_of_rank(node, value, 4, role)[1];
    if (const std::optional<int64_t> stated = node.integer(count))
      node.builder().require_equal(*stated, own, format("'{}' and the heads of its '{}'", count, role));
    return value;
  };
  const std::array operands{operand(0, "q_num_heads", "Q"), operand(1, "kv_num_heads", "K"),
                            operand(2, "kv_num_heads", "V")};
  const Heads heads =
      join_heads(node, operands[0], operands[1], operands[2], node.optional_input(4), node.optional_input(5));
  const bool asks_for_f64 =
      dtype_of(node.integer("softmax_precision").value_or(1), "its softmax_precision") == DType::f64;
  const DType dtype = asks_for_f64 ? DType::f64 : working_type(node.dtype(heads.queries));

  const int64_t stage = node.integer("qk_matmul_output_mode").value_or(0);
  if (stage < 0 || stage > 3)
    refuse(Fault::model, "'qk_matmul_output_mode' must be 0 to 3, but is {}", stage);
  Scoring scoring(node, heads, dtype);
  ValueId matrix = 0;
  scoring.scale(node.real("scale"));
  if (stage == 0) matrix = scoring.scores();
  if (const double limit = node.real("softcap").value_or(0); limit != 0) scoring.cap(limit);
  if (stage == 1) matrix = scoring.scores();
  hide_keys(node, heads, scoring, dtype);
  if (stage == 2) matrix = scoring.scores();
  if (stage == 3) matrix = scoring.weights();
  const ValueId result = scoring.result();
  return {is_packed ? merge_heads(node, result) : result, heads.keys, heads.values, matrix};
}

}  // namespace

std::vector<Operator> attention_operators() { return {{"Attention", attention}}; }

}  // namespace strop::import::onnx
