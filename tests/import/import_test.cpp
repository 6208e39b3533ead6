#include "import/import.hpp"

#include <gtest/gtest.h>

#include <protozero/pbf_writer.hpp>
#include <random>

#include "graph/interpreter.hpp"
#include "import/input_shapes.hpp"

namespace strop::import {
namespace {

using Names = std::vector<std::string>;

// Pieces of protocol buffers, by onnx.proto's field numbers.
std::string field(uint32_t number, const std::string& bytes) {
  std::string message;
  protozero::pbf_writer(message).add_string(number, bytes);
  return message;
}

std::string integers(uint32_t number, const Extents& values) {
  std::string message;
  for (const int64_t value : values) protozero::pbf_writer(message).add_int64(number, value);
  return message;
}

std::string node(const std::string& op, const Names& inputs, const std::string& output,
                 const std::string& attributes = "") {
  std::string message;
  for (const std::string& input : inputs) message += field(1, input);
  return field(1, message + field(2, output) + field(4, op) + attributes);
}

std::string list_attribute(const std::string& name, const Extents& values) {
  return field(5, field(1, name) + integers(8, values) + integers(20, {7}));
}

std::string list_initializer(const std::string& name, const Extents& values) {
  return field(5,
               integers(1, {std::ssize(values)}) + integers(2, {7}) + integers(7, values) + field(8, name));
}

std::string float_port(uint32_t number, const std::string& name, const std::string& dimensions) {
  return field(number, field(1, name) + field(2, field(1, integers(1, {1}) + field(2, dimensions))));
}

// From [batch, 1, 6] to [batch, 4], through shape arithmetic.
std::string small_model() {
  const std::string weights(2 * sizeof(float), '\x3c');
  const std::string graph =
      node("Conv", {"x", "w"}, "c", list_attribute("pads", {1, 1})) +
      node("AveragePool", {"c"}, "p", list_attribute("kernel_shape", {3}) + list_attribute("strides", {2})) +
      node("Shape", {"p"}, "s") + node("Gather", {"s", "zero"}, "n") +
      node("Concat", {"n", "rest"}, "t", field(5, field(1, "axis") + integers(3, {0}) + integers(20, {2}))) +
      node("Reshape", {"p", "t"}, "r") + node("Pad", {"r", "pads"}, "q") +
      node("Slice", {"q", "zero", "rest", "rest", "step"}, "y") +
      field(5, integers(1, {2, 1, 1}) + integers(2, {1}) + field(8, "w") + field(9, weights)) +
      list_initializer("zero", {0}) + list_initializer("rest", {-1}) + list_initializer("step", {2}) +
      list_initializer("pads", {0, 1, 0, 2}) +
      float_port(11, "x",
                 field(1, field(2, "batch")) + field(1, integers(1, {1})) + field(1, integers(1, {6}))) +
      float_port(12, "y", "");
  return integers(1, {8}) + field(7, graph) + field(8, integers(2, {18}));
}

Source source_of(const std::string& bytes) { return {Bytes::copy_of(bytes), "small.onnx", std::nullopt}; }

const ShapeRequest batches{.dims = {{"batch", {1, 8}}}};

TEST(Import, KeepsTheBatchAsASymbolAndTheWeightsInPlace) {
  const Source source = source_of(small_model());
  const graph::Graph graph = import_model(source, batches);
  EXPECT_EQ(to_string(graph[graph.outputs.at(0).value].type), "f32[batch, 4]");
  const std::byte* weights = std::get<graph::Constant>(graph[1].operation).tensor.bytes.data();
  EXPECT_TRUE(weights > source.contents.data() && weights < source.contents.data() + source.contents.size());
}

TEST(Import, DescribesAModelWithoutSizes) {
  const Description description = describe(source_of(small_model()));
  EXPECT_EQ(description.format, "ONNX, opset 18");
  EXPECT_EQ(description.inputs.at(0).shape.value().at(0).name, "batch");
  EXPECT_EQ(description.operator_counts.at("Conv"), 1);
  EXPECT_EQ(description.unsupported_operators, Names{});
  EXPECT_EQ(description.weight_bytes, 2 * 4 + 7 * 8);
}

TEST(Import, RefusesAFileThatIsCutAnywhere) {
  const std::string whole = small_model();
  for (size_t length = 1; length < whole.size(); ++length) {
    try {
      import_model(source_of(whole.substr(0, length)), batches);
      FAIL() << "imported the first " << length << " bytes";
    } catch (const Error& error) {
      ASSERT_TRUE(std::string(error.what()).starts_with("small.onnx: the file is truncated")) << error.what();
    }
  }
}

TEST(Import, ADamagedFileIsRefusedOrGivesAGraphThatRuns) {
  const std::string whole = small_model();
  std::mt19937_64 engine(1);
  int imported = 0;
  int refused = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    std::string bytes = whole;
    for (int change = 0; change <= trial % 2; ++change) {
      bytes[engine() % bytes.size()] = static_cast<char>(engine() % (trial % 3 == 0 ? 256 : 8));
    }
    try {
      describe(source_of(bytes));
      const graph::Graph graph = import_model(source_of(bytes), batches);
      TensorType type = graph[graph.inputs.at(0).value].type;
      for (Index& extent : type.shape) extent = extent.bounds().max;
      interpret(graph, {graph::Tensor::zeros(type.dtype, to_extents(type.shape))});
      ++imported;
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(imported, 100);
  EXPECT_GT(refused, 100);
}

using Dimensions = std::vector<DeclaredDimension>;

const std::vector<DeclaredPort> two_inputs{{"x", DType::f32, Dimensions{{{}, "batch"}, {3, ""}, {}}},
                                           {"y", DType::f32, Dimensions{{{}, "batch"}}}};

std::string refusal(const ShapeRequest& request, const std::vector<DeclaredPort>& inputs = two_inputs) {
  try {
    input_shapes(inputs, request);
  } catch (const Error& error) {
    EXPECT_EQ(error.fault(), Fault::input);
    return error.what();
  }
  return "accepted";
}

TEST(InputShapes, ANameIsOneSymbolAndAnUnnamedRangeHasItsOwn) {
  const std::vector<Shape> shapes =
      input_shapes(two_inputs, {.shapes = {{"x", {{1, 8}, {3, 3}, {16, 960}}}}});
  const Index batch = Index::symbol("batch", {1, 8});
  EXPECT_TRUE(shapes[0] == (Shape{batch, 3, Index::symbol("x[2]", {16, 960})}));
  EXPECT_TRUE(shapes[1] == Shape{batch});
}

TEST(InputShapes, AShapeNarrowsTheRangeOfAName) {
  const ShapeRequest request{{{"x", {{4, 4}, {3, 3}, {5, 5}}}}, batches.dims};
  EXPECT_EQ(to_string(input_shapes(two_inputs, request)[1]), "4");
}

TEST(InputShapes, TheOnlyInputNeedsNoNameAndNoDeclaredRank) {
  EXPECT_EQ(to_string(input_shapes({{"x"}}, {.shapes = {{"", {{2, 2}, {7, 7}}}}})[0]), "2x7");
}

TEST(InputShapes, AFreeDimensionIsRefusedWithTheOptionToGive) {
  EXPECT_EQ(refusal({}),
            "input 'x' has the free dimension 'batch'; input 'x' has a free dimension at axis 2. "
            "Give each a value or a range: --dim batch=1 --shape x:1x3x1");
  EXPECT_TRUE(refusal(batches).ends_with("Give it a value or a range: --shape x:1..8x3x1"));
  EXPECT_TRUE(refusal({}, {{"x"}}).starts_with("the file gives no shape for input 'x'"));
}

TEST(InputShapes, RefusesRequestsThatDoNotFit) {
  const std::vector<std::pair<ShapeRequest, std::string>> cases{
      {{.dims = {{"n", {1, 1}}}}, "no input has a free dimension 'n'. Those with names: 'batch'"},
      {{.dims = {{"batch", {8, 1}}}}, "the dimension 'batch' cannot be 8..1"},
      {{.shapes = {{"z", {}}}}, "there is no input 'z'. The model's inputs: 'x', 'y'"},
      {{.shapes = {{"", {}}}}, "a shape without a name needs a model with one input"},
      {{.shapes = {{"x", {{1, 1}}}}}, "input 'x' has 3 dimensions (batchx3x?)"},
      {{.shapes = {{"x", {{1, 1}, {3, 4}, {1, 1}}}}}, "the file fixes axis 1 at 3, but 3..4 was given"},
      {{{{"y", {{9, 9}}}}, batches.dims}, "the dimension 'batch' was given both 1..8 and 9"},
  };
  for (const auto& [request, expected] : cases) {
    EXPECT_NE(refusal(request).find(expected), std::string::npos) << refusal(request);
  }
}

}  // namespace
}  // namespace strop::import
