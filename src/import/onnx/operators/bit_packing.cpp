// Codes of a few bits, packed into words.
#include <bit>
#include <limits>

#include "import/onnx/operators/elementwise.hpp"

namespace strop::import::onnx {
namespace {

using graph::cast;

// `group` digits make one number of `width` bits.
struct Coding {
  int64_t radix = 2;
  int64_t group = 1;
  int width = 1;
};

Coding coding_of(Node& node) {
  const std::optional<int64_t> bits = node.integer("bits");
  const std::optional<int64_t> radix = node.integer("radix");
  const std::optional<int64_t> group = node.integer("group_size");
  if (bits && !radix && !group && *bits >= 1 && *bits <= 8)
    return {int64_t{1} << *bits, 1, static_cast<int>(*bits)};
  if (bits || !radix || !group || *radix < 2 || *radix > 256 || *group < 1) {
    refuse(Fault::model,
           "expected either 'bits' from 1 to 8, or 'radix' from 2 to 256 and a positive 'group_size'");
  }
  int64_t combinations = 1;
  for (int64_t i = 0; i < *group; ++i, combinations *= *radix) {
    if (combinations > std::numeric_limits<int64_t>::max() / *radix)
      refuse(Fault::model, "{} digits of the radix {} do not fit in 63 bits", *group, *radix);
  }
  return {*radix, *group, static_cast<int>(std::bit_width(static_cast<uint64_t>(combinations - 1)))};
}

int word_bits(DType dtype) {
  if (dtype != DType::u8 && dtype != DType::u32)
    refuse(Fault::model, "packed words are u8 or u32, but found {}", dtype);
  return dtype == DType::u8 ? 8 : 32;
}

// Along the last axis, `count` sums of `terms` terms each. A term is made of the element at `source`, or of 0
// where that is outside, and of a number.
using Position = std::function<Index(const Index& result, const Index& term)>;
ValueId sum_along_rows(Node& node, ValueId rows, const Index& count, int64_t terms, const Position& source,
                       const Position& numbers, const std::function<Scalar(const Scalars&)>& term) {
  graph::Builder& builder = node.builder();
  Shape result = node.shape(rows);
  result.back() = count;
  Shape shape = result;
  shape.emplace_back(terms);
  const auto element = [&](Coordinates at) {
    at.end()[-2] = source(at.end()[-2], at.back());
    at.pop_back();
    return at;
  };
  const Values operands{
      builder.reindex(rows, shape, element, 0),
      builder.iota({count, terms}, [&](const Coordinates& at) { return numbers(at[0], at[1]); })};
  const ValueId all = node.map(
      operands, [&](const Scalars& x) { return term({cast(x[0], DType::u64), cast(x[1], DType::u64)}); });
  return builder.reshape(builder.reduce(all, graph::Reduction::sum, {result.size()}), result);
}

// Reads each row as a stream of numbers of `from` bits, and cuts it into `count` numbers of `to` bits.
ValueId recut(Node& node, ValueId rows, int from, int to, const Index& count) {
  const Position source = [&](const Index& result, const Index& term) { return result * to / from + term; };
  const Position shift = [&](const Index& result, const Index& term) {
    return source(result, term) * from - result * to;
  };
  return sum_along_rows(node, rows, count, (to + from - 2) / from + 1, source, shift, [&](const Scalars& x) {
    // A negative count shifts everything out.
    return ((x[0] << x[1]) | (x[0] >> -x[1])) << (64 - to) >> (64 - to);
  });
}

Scalar place_value(const Coding& coding, const Scalar& place) {
  return graph::apply(ScalarOp::power, {number(static_cast<double>(coding.radix), place), place});
}

Values pack(Node& node) {
  const Coding coding = coding_of(node);
  const DType dtype = dtype_of(node.integer("output_type").value_or(2), "its result");
  const ValueId input = node.input(0);
  if (node.dtype(input) != DType::u8)
    refuse(Fault::model, "expected u8 codes, but found {}", node.dtype(input));
  const size_t axis = axis_in(node.integer("axis").value_or(-1), node.shape(input).size());
  const size_t last = node.shape(input).size() - 1;
  const Index groups = ceil_divide(node.shape(input)[axis], coding.group);
  ValueId rows = node.builder().move_axis(input, axis, last);
  if (coding.group > 1) {
    rows = sum_along_rows(
        node, rows, groups, coding.group,
        [&](const Index& group, const Index& place) { return group * coding.group + place; },
        [](const Index&, const Index& place) { return place; },
        [&](const Scalars& x) { return x[0] * place_value(coding, x[1]); });
  }
  const int bits = word_bits(dtype);
  const ValueId words = recut(node, rows, coding.width, bits, ceil_divide(groups * coding.width, bits));
  return {node.builder().move_axis(node.cast(words, dtype), last, axis)};
}

Values unpack(Node& node) {
  graph::Builder& builder = node.builder();
  const Coding coding = coding_of(node);
  const ValueId input = node.input(0);
  const int bits = word_bits(node.dtype(input));
  const size_t axis = axis_in(node.integer("axis").value_or(-1), node.shape(input).size());
  const size_t last = node.shape(input).size() - 1;
  const Index room = node.shape(input)[axis] * bits / coding.width * coding.group;
  const Index given = node.single_size(1, "count", {.most = room.bounds().max});
  builder.require(given, {{"the count must not be negative, but is ", ""}}, {given});
  const Index count = max(given, 0);
  const Index groups = ceil_divide(count, coding.group);
  builder.require_equal(node.shape(input)[axis], ceil_divide(groups * coding.width, bits),
                        "the words given and the words that the count needs");

  ValueId codes = recut(node, builder.move_axis(input, axis, last), bits, coding.width, groups);
  if (coding.group > 1) {
    codes = sum_along_rows(
        node, codes, count, 1, [&](const Index& code, const Index&) { return code / coding.group; },
        [&](const Index& code, const Index&) { return code % coding.group; },
        [&](const Scalars& x) {
          return graph::apply(ScalarOp::remainder, {x[0] / place_value(coding, x[1]),
                                                    number(static_cast<double>(coding.radix), x[0])});
        });
  }
  return {builder.move_axis(node.cast(codes, DType::u8), last, axis)};
}

}  // namespace

std::vector<Operator> bit_packing_operators() { return {{"Pack", pack}, {"Unpack", unpack}}; }

}  // namespace strop::import::onnx
