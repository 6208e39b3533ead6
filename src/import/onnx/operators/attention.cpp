// Scaled dot-product attention: ONNX's operator, and the two that ONNX Runtime's optimiser makes.
#include <algorithm>
#include <array>
#include <limits>

#include "graph/decomposition.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx {
namespace {

constexpr double hidden_score = -std::numeric_limits<double>::infinity();

/// Each is [batch, heads, positions, width].
struct Heads {
  ValueId queries = 0;
  ValueId keys = 0;
  ValueId values = 0;
  Index past;  ///< how many of the keys came from a cache
  Shape scores;
};

ValueId split_heads(Node& node, ValueId value, int64_t heads, std::string_view role) {
  shape_of_rank(node, value, 3, role);
  return node.builder().move_axis(split_axis(node, value, 2, heads), 2, 1);
}

ValueId merge_heads(Node& node, ValueId value) {
  return merge_axes_from(node, node.builder().move_axis(value, 1, 2), 2);
}

// Makes the sizes agree, and puts the cached keys and values in front of the new ones.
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

// Collects what happens to a score between the product and the softmax, as one expression over operands that
// broadcast to the scores. Limits are a row of positions and a column of bounds, so that no causal mask is
// stored.
class Scoring {
 public:
  Scoring(Node& node, const Heads& heads, DType dtype)
      : node_(node), heads_(heads), dtype_(dtype), score_(product()) {}

  void scale(std::optional<double> factor) {
    const Scalar width = graph::size_value(node_.shape(heads_.queries)[3], dtype_);
    score_ = factor ? score_ * *factor
                    : score_ * (graph::literal(1, dtype_) / graph::apply(ScalarOp::sqrt, {width}));
  }

  void cap(double limit) { score_ = graph::apply(ScalarOp::tanh, {score_ / limit}) * limit; }

  /// Booleans say which keys are seen, and numbers are added.
  void mask(ValueId mask) {
    if (node_.dtype(mask) == DType::boolean) {
      keep_where(operand_for(mask));
      return;
    }
    const Scalar term = operand_for(node_.cast(mask, dtype_));
    score_ = score_ + term;
    bias_ = bias_ + term;
  }

  /// `bound` is the first position that is hidden, or with `is_start` the first that is seen.
  void limit(ValueId bound, bool is_start = false) {
    const Index& count = heads_.scores[3];
    const DType dtype = position_type(count);
    const Scalar position =
        operand_for(node_.builder().cast(node_.builder().positions(heads_.scores, 3), dtype));
    const Scalar clamped = operand_for(node_.builder().map({bound}, [&](const Scalars& x) {
      return graph::cast(min(max(x[0], graph::literal(0, DType::i64)), graph::size_value(count, DType::i64)),
                         dtype);
    }));
    keep_where(is_start ? !less(position, clamped) : less(position, clamped));
  }

  /// Gives zeros, not NaN, for a query that sees no key. It comes after the masks and limits.
  void guard_empty_rows() {
    graph::Builder& builder = node_.builder();
    const ValueId bias = builder.map(masks_, [&](Scalars x) {
      x.insert(x.begin(), product());
      return substitute(bias_, x);
    });
    const ValueId is_empty =
        builder.map({builder.reduce(bias, graph::Reduction::max, {3})},
                    [&](const Scalars& x) { return equal(x[0], graph::literal(hidden_score, dtype_)); });
    weight_ = select(operand_for(is_empty), graph::literal(0, dtype_), product());
  }

  ValueId result() {
    Values inputs{node_.cast(heads_.queries, dtype_), keys(), for_each_query_head(heads_.values)};
    inputs.insert(inputs.end(), masks_.begin(), masks_.end());
    return as_queries(decompose(node_.builder(), graph::Attention{score_, weight_}, inputs));
  }

  /// The whole matrix as it stands, and below after the softmax, for a model that asks for it.
  ValueId scores() { return as_queries(wide_scores()); }

  ValueId weights() {
    const ValueId plain = decompose(node_.builder(), graph::Softmax{3}, {wide_scores()});
    return as_queries(weight_ ? evaluated(*weight_, plain) : plain);
  }

 private:
  [[nodiscard]] Scalar product() const { return graph::operand(0, dtype_); }

  Scalar operand_for(ValueId value) {
    masks_.push_back(broadcastable(node_, value, heads_.scores));
    return graph::operand(static_cast<int>(masks_.size()), node_.dtype(value));
  }

  void keep_where(const Scalar& is_seen) {
    score_ = select(is_seen, score_, graph::literal(hidden_score, dtype_));
    bias_ = select(is_seen, bias_, graph::literal(hidden_score, dtype_));
  }

  ValueId for_each_query_head(ValueId value) {
    return repeat_to(node_, node_.cast(value, dtype_), 1, heads_.scores[1]);
  }

  ValueId keys() { return node_.builder().move_axis(for_each_query_head(heads_.keys), 3, 2); }
  ValueId as_queries(ValueId value) { return node_.cast(value, node_.dtype(heads_.queries)); }

  ValueId evaluated(const Scalar& body, ValueId first) {
    Values inputs{first};
    inputs.insert(inputs.end(), masks_.begin(), masks_.end());
    return node_.builder().map(inputs, [&](const Scalars& /*x*/) { return body; });
  }

  ValueId wide_scores() {
    const ValueId queries = node_.cast(heads_.queries, dtype_);
    return evaluated(score_, node_.builder().matmul(queries, keys()));
  }

  Node& node_;
  const Heads& heads_;
  DType dtype_;
  Values masks_;
  Scalar score_;
  Scalar bias_ = graph::literal(0, dtype_);  ///< what the masks and limits make of a score of 0
  std::optional<Scalar> weight_;
};

// Each query's position among the keys, plus `shift`.
ValueId query_positions(Node& node, const Heads& heads, const Index& shift) {
  return node.builder().iota({1, 1, heads.scores[2], 1},
                             [&](const Coordinates& at) { return heads.past + at[2] + shift; });
}

ValueId per_batch(Node& node, const Heads& heads, ValueId numbers, std::string_view role) {
  const Index& batch = heads.scores[0];
  return node.builder().reshape(node.cast(shaped(node, numbers, {batch}, role), DType::i64),
                                {batch, 1, 1, 1});
}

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
  if (node.integer("is_causal").value_or(0) != 0) right = 0;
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
  if (node.integer("unidirectional").value_or(0) != 0) {
    node.builder().require_equal(heads.past + heads.scores[2], heads.scores[3],
                                 "the numbers of queries and keys in unidirectional attention");
    scoring.limit(query_positions(node, heads, 1));
  }
  return {merge_heads(node, scoring.result()), scoring.scores()};
}

Values projected_attention(Node& node) {
  graph::Builder& builder = node.builder();
  for (const std::string_view name : {"do_rotary", "past_present_share_buffer"}) {
    if (node.integer(name).value_or(0) != 0) refuse(Fault::unsupported, "'{}' is not supported", name);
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

std::vector<Operator> attention_operators() {
  return {
      {"Attention", attention},
      {"com.microsoft.Attention", projected_attention, "No `do_rotary`, and no shared buffer for the cache."},
      {"com.microsoft.MultiHeadAttention", multi_head_attention, "No shared buffer for the cache."},
  };
}

}  // namespace strop::import::onnx
