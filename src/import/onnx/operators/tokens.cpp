// Layers over sequences of tokens, other than softmax attention.
#include <algorithm>
#include <span>
#include <utility>

#include "base/arithmetic.hpp"
#include "graph/elements.hpp"
#include "import/onnx/bodies.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx {
namespace {

// The cosines or sines of each token's angles, as [batch, position, 1, pair].
ValueId rotation_table(Node& node, size_t position, std::string_view role, const Shape& needed) {
  ValueId table = widened(node, node.input(position));
  const std::optional<ValueId> ids = node.optional_input(3);
  const Index pairs = shape_of_rank(node, table, ids ? 2 : 3, role).back();
  node.builder().require_equal(pairs, needed[2],
                               format("the last size of its '{}' and the rotated pairs", role));
  if (ids) table = node.builder().take(table, *ids, 0);
  table = broadcastable(node, table, needed);
  const Shape shape = node.shape(table);
  return node.builder().reshape(table, {shape[0], shape[1], 1, shape[2]});
}

Values rotary_embedding(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId input = node.input(0);
  const bool is_packed = node.shape(input).size() == 3;
  if (!is_packed) {
    shape_of_rank(node, input, 4, "X");
    node.ignore("num_heads");
  }
  const ValueId heads = is_packed ? split_axis(node, input, 2, count_attribute(node, "num_heads"))
                                  : builder.move_axis(input, 1, 2);
  const Shape shape = node.shape(heads);
  const int64_t stated = node.integer("rotary_embedding_dim").value_or(0);
  const Index width = stated == 0 ? shape[3] : stated;
  builder.require(min(min(width, shape[3] - width), -(width % 2)),
                  {{"it rotates ", " elements, but that must be an even number up to ", ""}},
                  {width, shape[3]});

  const Index pairs = width / 2;
  const bool is_interleaved = node.flag("interleaved");
  const int64_t step = is_interleaved ? 2 : 1;
  const Values operands{widened(node, builder.slice(heads, 3, {0, pairs, step})),
                        widened(node, builder.slice(heads, 3, {is_interleaved ? 1 : pairs, pairs, step})),
                        rotation_table(node, 1, "cos_cache", {shape[0], shape[1], pairs}),
                        rotation_table(node, 2, "sin_cache", {shape[0], shape[1], pairs})};
  Values pieces{builder.map(operands, [](const Scalars& x) { return x[0] * x[2] - x[1] * x[3]; }),
                builder.map(operands, [](const Scalars& x) { return x[0] * x[3] + x[1] * x[2]; })};
  for (ValueId& piece : pieces) piece = node.cast(piece, node.dtype(input));
  if (is_interleaved) {
    for (ValueId& piece : pieces) piece = builder.reshape(piece, {shape[0], shape[1], shape[2], pairs, 1});
    pieces = {merge_axes_from(node, builder.concat(pieces, 4), 3)};
  }
  if (width != shape[3]) pieces.push_back(builder.slice(heads, 3, {width, shape[3] - width}));
  const ValueId rotated = shaped(node, builder.concat(pieces, 3), shape, "X");
  return {is_packed ? builder.reshape(rotated, node.shape(input)) : builder.move_axis(rotated, 2, 1)};
}

Values causal_convolution(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId input = node.input(0);
  const Shape shape = shape_of_rank(node, input, 3, "input");
  const Shape filters = shape_of_rank(node, node.input(1), 3, "weight");
  if (!is_static(filters))
    refuse(Fault::unsupported, "the filters must have a fixed size, but have {}", filters);
  const Index& channels = filters[0];
  const int64_t taps = filters[2].value();
  const int64_t dilation = node.integer("dilation").value_or(1);
  if (taps < 1 || dilation < 1)
    refuse(Fault::model, "the filters' size and dilation must be positive, but are {} and {}", taps,
           dilation);
  const int64_t history = checked_multiply(taps - 1, dilation);

  const std::optional<ValueId> past = node.optional_input(3);
  const ValueId joined =
      past ? builder.concat({shaped(node, *past, {shape[0], shape[1], history}, "past_state"), input}, 2)
           : builder.pad(input, {0, 0, history}, {0, 0, 0}, 0);
  ValueId result = builder.convolution(
      widened(node, joined), widened(node, shaped(node, node.input(1), {channels, 1, taps}, "weight")),
      {{taps, 1, taps == 1 ? 1 : dilation, 0}}, channels.value(), {shape[2]});
  if (const std::optional<ValueId> bias = node.optional_input(2)) {
    result = combine(node, ScalarOp::add, result,
                     builder.reshape(widened(node, shaped(node, *bias, {channels}, "bias")), {channels, 1}));
  }
  const std::string_view activation = node.text("activation").value_or("none");
  if (activation == "silu" || activation == "swish") {
    result = node.map({result}, [](const Scalars& x) { return x[0] * graph::apply(ScalarOp::sigmoid, x); });
  } else if (activation != "none") {
    refuse(Fault::model, "'activation' must be 'none', 'silu' or 'swish', but is '{}'", activation);
  }
  return {node.cast(result, node.dtype(input)), builder.slice(joined, 2, {shape[2], history})};
}

/// The operands of linear attention. Each is [position, batch, head of the state, rows, columns].
struct Recurrence {
  ValueId queries = 0;  ///< a row for each head of the output that reads this one
  ValueId keys = 0;
  ValueId values = 0;
  std::optional<ValueId> decay;  ///< a column of factors
  std::optional<ValueId> rate;
};

Recurrence read_recurrence(Node& node) {
  graph::Builder& builder = node.builder();
  const int64_t query_heads = count_attribute(node, "q_num_heads");
  const int64_t key_heads = count_attribute(node, "kv_num_heads");
  const int64_t stated = node.integer("v_num_heads").value_or(0);
  if (stated < 0 || (stated > 0 && query_heads != key_heads))
    refuse(Fault::model, "'v_num_heads' must be 0, or positive with as many query heads as key heads");
  const int64_t heads = stated > 0 ? stated : key_heads;
  const Shape shape = shape_of_rank(node, node.input(0), 3, "query");
  const auto width_of = [&](size_t position, std::string_view role) {
    return shape_of_rank(node, node.input(position), 3, role)[2];
  };
  // From [batch, position, `own` heads × `width`].
  const auto operand = [&](size_t position, std::string_view role, int64_t own, const Index& width) {
    const ValueId packed = shaped(node, node.input(position), {shape[0], shape[1], width * own}, role);
    const ValueId split = split_axis(node, builder.move_axis(widened(node, packed), 1, 0), 2, own);
    return split_axis(node, own < heads ? repeat_to(node, split, 2, heads) : split, 2, heads);
  };
  const Index key_width = shape[2] / query_heads;
  Recurrence recurrence{operand(0, "query", query_heads, key_width), operand(1, "key", key_heads, key_width),
                        operand(2, "value", heads, width_of(2, "value") / heads)};

  const std::string_view rule = node.text("update_rule").value_or("gated_delta");
  const bool decays = rule == "gated" || rule == "gated_delta";
  const bool corrects = rule == "delta" || rule == "gated_delta";
  if (!decays && !corrects && rule != "linear") refuse(Fault::model, "there is no update rule '{}'", rule);
  if (decays != node.optional_input(4).has_value() || corrects != node.optional_input(5).has_value())
    refuse(Fault::model, "the rule '{}' needs {} 'decay' and {} 'beta'", rule, decays ? "a" : "no",
           corrects ? "a" : "no");
  if (decays) {
    const ValueId logarithms = operand(4, "decay", heads, width_of(4, "decay") == heads ? 1 : key_width);
    recurrence.decay = builder.map({builder.move_axis(logarithms, 4, 3)},
                                   [](const Scalars& x) { return graph::apply(ScalarOp::exp, x); });
  }
  if (corrects) recurrence.rate = operand(5, "beta", width_of(5, "beta") == 1 ? 1 : heads, 1);
  return recurrence;
}

Values linear_attention(Node& node) {
  graph::Builder& builder = node.builder();
  node.ignore("chunk_size");  // a hint
  const Recurrence given = read_recurrence(node);
  const Shape keys = node.shape(given.keys);
  const Shape of_state{keys[1], keys[2], keys[4], node.shape(given.values)[4]};
  const std::optional<ValueId> past = node.optional_input(3);
  const DType state_type = node.dtype(past.value_or(node.input(0)));
  const DType dtype = node.dtype(given.keys);
  const ValueId initial =
      past ? node.cast(shaped(node, *past, of_state, "past_state"), dtype) : zeros(node, of_state, dtype);
  const bool keeps_states = node.output_count() > 2;

  Values results =
      repeat(node, keys[0], {initial}, [&](Node& body, const Index& round, const Values& carried) {
        graph::Builder& inner = body.builder();
        const auto now = [&](ValueId value) { return row_of(inner, body.capture(node, value), round); };
        ValueId state =
            given.decay ? combine(body, ScalarOp::multiply, carried[0], now(*given.decay)) : carried[0];
        const ValueId key = now(given.keys);
        ValueId update = now(given.values);
        if (given.rate) {
          update = inner.map({now(*given.rate), update, inner.matmul(key, state)},
                             [](const Scalars& x) { return x[0] * (x[1] - x[2]); });
        }
        state = inner.map({state, inner.move_axis(key, 3, 2), update},
                          [](const Scalars& x) { return x[0] + x[1] * x[2]; });
        Values next{state, inner.matmul(now(given.queries), state)};
        if (keeps_states) next.push_back(body.cast(state, state_type));
        return next;
      });

  const double scale = node.real("scale").value_or(0);
  const ValueId output = builder.map({results[1]}, [&](const Scalars& x) {
    const Scalar root = graph::apply(ScalarOp::sqrt, {graph::size_value(keys[4], dtype)});
    return graph::cast(scale != 0 ? x[0] * scale : x[0] / root, node.dtype(node.input(0)));
  });
  results[1] = node.cast(results[0], state_type);
  results[0] = merge_axes_from(node, builder.move_axis(output, 1, 0), 2);
  if (keeps_states) results[2] = builder.move_axis(results[2], 1, 0);
  return results;
}

ValueId integer_constant(Node& node, std::span<const int64_t> values, Extents extents) {
  return node.builder().constant(integer_tensor(std::move(extents), values));
}

// How often each of `grams` [count, length] is in each row of `tokens`, with gaps of up to `skips`.
ValueId count_grams(Node& node, ValueId tokens, ValueId grams, int64_t skips) {
  graph::Builder& builder = node.builder();
  const Shape shape = node.shape(tokens);
  const Index count = node.shape(grams)[0];
  const int64_t length = node.shape(grams)[1].value();
  const int64_t strides = length == 1 ? 1 : std::min(skips, shape[1].bounds().max) + 1;
  const Shape trials{shape[0], 1, strides, shape[1]};
  const auto position = [](const Coordinates& at, int64_t word) { return at[3] + (at[2] + 1) * word; };

  ValueId matches =
      builder.map({builder.iota(trials, [&](const Coordinates& at) { return position(at, length - 1); })},
                  [&](const Scalars& x) { return less(x[0], graph::size_value(shape[1], DType::i64)); });
  for (int64_t word = 0; word < length; ++word) {
    const ValueId found = builder.reindex(
        tokens, trials, [&](const Coordinates& at) { return Coordinates{at[0], position(at, word)}; }, 0);
    const ValueId wanted = builder.reshape(builder.slice(grams, 1, {word, 1}), {count, 1, 1});
    matches =
        builder.map({matches, found, wanted}, [](const Scalars& x) { return x[0] & equal(x[1], x[2]); });
  }
  return builder.reshape(builder.reduce(builder.cast(matches, DType::f32), graph::Reduction::sum, {2, 3}),
                         {shape[0], count});
}

// For each row of `tokens`, the count of each n-gram in the pool.
ValueId count_pool(Node& node, ValueId tokens) {
  const Integers pool = required(node.integers("pool_int64s"), "pool_int64s");
  Integers starts = required(node.integers("ngram_counts"), "ngram_counts");
  starts.push_back(std::ssize(pool));
  const int64_t shortest = count_attribute(node, "min_gram_length");
  const int64_t longest = count_attribute(node, "max_gram_length");
  const int64_t skips = required(node.integer("max_skip_count"), "max_skip_count");
  if (skips < 0) refuse(Fault::model, "'max_skip_count' must be 0 or more, but is {}", skips);
  if (starts[0] < 0 || !std::ranges::is_sorted(starts))
    refuse(Fault::model, "'ngram_counts' must be ascending positions in a pool of {}", pool.size());

  Values counts;
  for (size_t i = 1; i < starts.size(); ++i) {
    const auto length = static_cast<int64_t>(i);
    const std::span words(pool.begin() + starts[i - 1], pool.begin() + starts[i]);
    const int64_t count = std::ssize(words) / length;
    if (std::ssize(words) != count * length)
      refuse(Fault::model, "{} words of the pool do not make whole {}-grams", words.size(), length);
    if (count == 0) continue;
    counts.push_back(length < shortest || length > longest
                         ? zeros(node, {node.shape(tokens)[0], count}, DType::f32)
                         : count_grams(node, tokens, integer_constant(node, words, {count, length}), skips));
  }
  return node.builder().concat(counts, 1);
}

Values tf_idf_vectorizer(Node& node) {
  graph::Builder& builder = node.builder();
  Shape shape = node.shape(node.input(0));
  if (shape.size() != 1) shape_of_rank(node, node.input(0), 2, "X");
  const Index rows = shape.size() == 2 ? shape[0] : 1;
  ValueId counts =
      count_pool(node, builder.reshape(node.cast(node.input(0), DType::i64), {rows, shape.back()}));
  const int64_t grams = node.shape(counts)[1].value();

  const std::string_view mode = required(node.text("mode"), "mode");
  if (mode != "TF" && mode != "IDF" && mode != "TFIDF")
    refuse(Fault::model, "'mode' must be 'TF', 'IDF' or 'TFIDF', but is '{}'", mode);
  if (mode == "IDF") counts = node.map({counts}, [](const Scalars& x) { return clamp(x[0], 0, 1); });
  if (const auto weights = node.reals("weights"); weights && !weights->empty() && mode != "TF") {
    const ValueId table = builder.constant(graph::from_doubles(DType::f32, {std::ssize(*weights)}, *weights));
    counts = combine(node, ScalarOp::multiply, counts, shaped(node, table, {grams}, "weights"));
  }

  const Integers places = required(node.integers("ngram_indexes"), "ngram_indexes");
  if (std::ssize(places) != grams || std::ranges::min(places) < 0)
    refuse(Fault::model, "'ngram_indexes' must be a position for each of {} n-grams", grams);
  shape.back() = checked_add(std::ranges::max(places), 1);
  const ValueId result = builder.scatter(
      zeros(node, {rows, shape.back()}, DType::f32), counts, {1}, {integer_constant(node, places, {grams})},
      [](const Coordinates& at) { return at; }, graph::Reduction::sum);
  return {builder.reshape(result, shape)};
}

}  // namespace

std::vector<Operator> token_operators() {
  return {
      {"CausalConvWithState", causal_convolution},
      {"LinearAttention", linear_attention, "It takes one token at a time, whatever `chunk_size` is."},
      {"RotaryEmbedding", rotary_embedding},
      {"TfIdfVectorizer", tf_idf_vectorizer, "Integers only. Its time grows with the size of the pool."},
  };
}

}  // namespace strop::import::onnx
