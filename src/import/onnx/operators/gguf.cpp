// The block formats of GGUF. They are decoded where they are read, so that the weights stay small.
#include <algorithm>
#include <array>

#include "import/onnx/operators/elementwise.hpp"

namespace strop::import::onnx {
namespace {

using graph::cast;

// Collects the operands of one map over [blocks, elements], which decodes element `j` of each block.
// Integers are i32.
class Block {
 public:
  Block(graph::Builder& builder, ValueId bytes, int64_t elements)
      : j(graph::axis_variables({1, elements})[1]), builder_(builder), bytes_(bytes), elements_(elements) {}

  Scalar byte(const Index& offset) {
    const Shape shape{builder_.shape(bytes_)[0], offset.is_constant() ? 1 : elements_};
    return integer(
        builder_.reindex(bytes_, shape, [&](const Coordinates& at) { return Coordinates{at[0], offset}; }));
  }

  Scalar index(const Index& value) {
    return integer(builder_.iota({1, elements_}, [&](const Coordinates&) { return value; }));
  }

  // Field `which` of an array in which each run of `run` bytes holds the lowest fields of those bytes first,
  // then the next ones, and so on.
  Scalar field(int64_t offset, int bits, int64_t run, const Index& which) {
    const int per_byte = 8 / bits;
    const Scalar holder = byte(offset + which / (run * per_byte) * run + which % run);
    return (holder >> index(which / run % per_byte * bits)) & ((1 << bits) - 1);
  }

  Scalar signed_byte(const Index& offset) { return cast(cast(byte(offset), DType::i8), DType::f32); }

  Scalar real(int64_t offset, DType dtype = DType::f16) {
    Scalar bits = byte(offset);
    for (int i = 1; i < size_of(dtype); ++i) bits = bits | (byte(offset + i) << (8 * i));
    return cast(reinterpret(dtype == DType::f16 ? cast(bits, DType::u16) : bits, dtype), DType::f32);
  }

  ValueId finish(const Scalar& element) {
    return builder_.map(operands_, [&](const Scalars&) { return element; });
  }

  Index j;

 private:
  Scalar integer(ValueId value) {
    operands_.push_back(value);
    return cast(graph::operand(static_cast<int>(operands_.size()) - 1, builder_.type(value).dtype),
                DType::i32);
  }

  graph::Builder& builder_;
  ValueId bytes_;
  int64_t elements_;
  Values operands_;
};

Scalar real(const Scalar& integer) { return cast(integer, DType::f32); }

Scalar looked_up(const Scalar& code, const std::array<int, 16>& table) {
  Scalar value = graph::literal(table[0], DType::f32);
  for (size_t i = 1; i < table.size(); ++i)
    value = select(equal(code, number(static_cast<double>(i), code)), number(table.at(i), value), value);
  return value;
}

Scalar non_linear(const Scalar& code) {
  return looked_up(code, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
}

// Twice the value of a 4-bit float.
Scalar doubled_float(const Scalar& code) {
  return looked_up(code, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
}

Scalar five_bits(Block& b, int64_t offset) {
  return b.field(offset + 4, 4, 16, b.j) | (b.field(offset, 1, 1, b.j) << 4);
}

Scalar q2_k(Block& b) {
  const Scalar scales = b.byte(b.j / 16);
  return b.real(80) * real(scales & 15) * real(b.field(16, 2, 32, b.j)) - b.real(82) * real(scales >> 4);
}

Scalar q3_k(Block& b) {
  const Scalar scale = b.field(96, 4, 8, b.j / 16) | (b.field(104, 2, 4, b.j / 16) << 4);
  const Scalar code = b.field(32, 2, 32, b.j) | (b.field(0, 1, 32, b.j) << 2);
  return b.real(108) * real(scale - 32) * real(code - 4);
}

// Eight scales and eight minima of 6 bits. The last four of each have their top bits above the first four.
Scalar with_minima(Block& b, const Scalar& code) {
  const Index part = b.j / 32 % 4;
  const Scalar is_early = less(b.index(b.j), number(128, code));
  const Scalar late = b.byte(12 + part);
  const auto six_bits = [&](const Scalar& early, const Scalar& low) {
    return real(select(is_early, early & 63, low | (early >> 6 << 4)));
  };
  return b.real(0) * six_bits(b.byte(4 + part), late & 15) * real(code) -
         b.real(2) * six_bits(b.byte(8 + part), late >> 4);
}

Scalar q6_k(Block& b) {
  const Scalar code = b.field(0, 4, 64, b.j) | (b.field(128, 2, 32, b.j) << 4);
  return b.real(208) * b.signed_byte(192 + b.j / 16) * real(code - 32);
}

Scalar iq4_xs(Block& b) {
  const Scalar scale = b.field(4, 4, 1, b.j / 32) | (b.field(2, 2, 1, b.j / 32) << 4);
  return b.real(0) * real(scale - 32) * non_linear(b.field(8, 4, 16, b.j));
}

// A byte is a fraction of 256 whose digits in base 3 are the codes. They lie in runs of 32, 16 and 4 bytes.
Scalar tq1_0(Block& b) {
  const auto digit = [&](int64_t offset, int64_t run, int64_t first) {
    const Index which = max(b.j - first, 0);
    const Scalar place = b.index(which / run);
    return ((b.byte(offset + which % run) * graph::apply(ScalarOp::power, {number(3, place), place})) & 255) *
               3 >>
           8;
  };
  const Scalar j = b.index(b.j);
  const Scalar late = select(less(j, number(240, j)), digit(32, 16, 160), digit(48, 4, 240));
  return b.real(52) * real(select(less(j, number(160, j)), digit(0, 32, 0), late) - 1);
}

// The least scales are denormal as f32.
Scalar mxfp4(Block& b) {
  const Scalar scale = reinterpret(cast(b.byte(0) + (1023 - 128), DType::i64) << 52, DType::f64);
  return real(scale * cast(doubled_float(b.field(1, 4, 16, b.j)), DType::f64));
}

// The scale is an 8-bit float without a sign, whose bits fit into an f16's. Its NaN counts as 0.
Scalar nvfp4(Block& b) {
  const Scalar bits = b.byte(b.j / 16);
  const Scalar half =
      cast(select(equal(bits, number(127, bits)), number(0, bits), (bits & 127) << 7), DType::u16);
  return real(reinterpret(half, DType::f16)) * 128 * doubled_float(b.field(4, 4, 8, b.j));
}

struct Format {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  Scalar (*decode)(Block&);
};

constexpr std::array<Format, 20> formats{{
    {"gguf:q1_0", 128, 18, [](Block& b) { return b.real(0) * real(b.field(2, 1, 1, b.j) * 2 - 1); }},
    {"gguf:q2_0", 64, 18, [](Block& b) { return b.real(0) * real(b.field(2, 2, 1, b.j) - 1); }},
    {"gguf:q4_0", 32, 18, [](Block& b) { return b.real(0) * real(b.field(2, 4, 16, b.j) - 8); }},
    {"gguf:q4_1", 32, 20, [](Block& b) { return b.real(0) * real(b.field(4, 4, 16, b.j)) + b.real(2); }},
    {"gguf:q5_0", 32, 22, [](Block& b) { return b.real(0) * real(five_bits(b, 2) - 16); }},
    {"gguf:q5_1", 32, 24, [](Block& b) { return b.real(0) * real(five_bits(b, 4)) + b.real(2); }},
    {"gguf:q8_0", 32, 34, [](Block& b) { return b.real(0) * b.signed_byte(2 + b.j); }},
    {"gguf:q8_1", 32, 36, [](Block& b) { return b.real(0) * b.signed_byte(4 + b.j); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](Block& b) { return with_minima(b, b.field(16, 4, 32, b.j)); }},
    {"gguf:q5_k", 256, 176,
     [](Block& b) { return with_minima(b, b.field(48, 4, 32, b.j) | (b.field(16, 1, 32, b.j) << 4)); }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](Block& b) { return b.real(0, DType::f32) * b.signed_byte(4 + b.j); }},
    {"gguf:iq4_nl", 32, 18, [](Block& b) { return b.real(0) * non_linear(b.field(2, 4, 16, b.j)); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, [](Block& b) { return b.real(64) * real(b.field(0, 2, 32, b.j) - 1); }},
    {"gguf:mxfp4", 32, 17, mxfp4},
    {"gguf:nvfp4", 64, 36, nvfp4},
}};

Values dequantize_packed(Node& node) {
  const std::string_view name = required(node.text("format"), "format");
  const auto* layout = std::ranges::find(formats, name, &Format::name);
  if (layout == formats.end()) refuse(Fault::unsupported, "the format '{}' is not supported", name);
  const Integers extents = required(node.integers("shape"), "shape");
  if (extents.empty() || std::ranges::min(extents) < 0 || extents.back() % layout->elements != 0) {
    refuse(Fault::model, "the shape must end in a multiple of {} and have no negative size, but is [{}]",
           layout->elements, join(extents, ", "));
  }
  const DType dtype = dtype_of(node.integer("output_dtype").value_or(1), "its result");
  if (!is_float(dtype))
    refuse(Fault::model, "its result must have a floating-point type, but would be {}", dtype);
  const ValueId input = node.input(0);
  if (node.dtype(input) != DType::u8)
    refuse(Fault::model, "expected u8 bytes, but found {}", node.dtype(input));

  graph::Builder& builder = node.builder();
  const Shape shape = to_shape(extents);
  const Index blocks = element_count(shape) / layout->elements;
  const ValueId bytes = builder.with_shape(input, {blocks * layout->bytes},
                                           "the bytes given and the bytes that the shape needs");
  Block block(builder, builder.reshape(bytes, {blocks, layout->bytes}), layout->elements);
  return {builder.reshape(block.finish(cast(layout->decode(block), dtype)), shape)};
}

}  // namespace

std::vector<Operator> gguf_operators() {
  return {{"DequantizePacked", dequantize_packed, "Not the iq1, iq2 and iq3 formats."}};
}

}  // namespace strop::import::onnx
