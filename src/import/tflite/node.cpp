#include "import/tflite/node.hpp"

#include <utility>

#include "import/onnx/operators/operands.hpp"

namespace strop::import::tflite {
namespace {

const onnx::NodeProto& without_attributes() {
  static const onnx::NodeProto proto;
  return proto;
}

int64_t operand_at(const flatbuffers::Vector<int32_t>* list, size_t position, std::string_view side) {
  const int64_t index = position < count_of(list) ? list->Get(static_cast<uint32_t>(position)) : -1;
  if (index == -1) refuse(Fault::model, "{} {} is required, but missing", side, position);
  return index;
}

}  // namespace

Node::Node(Translator& translator, Translation& translation, const schema::SubGraph& graph,
           const schema::Operator& op, Operands inputs)
    : onnx::Node(translation, without_attributes(), std::move(inputs)),
      translator_(translator),
      graph_(graph),
      op_(op) {}

const void* Node::empty_table() {
  static const flatbuffers::DetachedBuffer buffer = [] {
    flatbuffers::FlatBufferBuilder builder;
    builder.Finish(flatbuffers::Offset<flatbuffers::Table>(builder.EndTable(builder.StartTable())));
    return builder.Release();
  }();
  return flatbuffers::GetRoot<flatbuffers::Table>(buffer.data());
}

const schema::Tensor& Node::declared_input(size_t position) const {
  return tensor_of(graph_, operand_at(op_.inputs(), position, "input"));
}

const schema::Tensor& Node::declared_result(size_t position) const {
  return contents_of(graph_, operand_at(op_.outputs(), position, "output"));
}

ValueId integer_list(graph::Builder& builder, const Integers& values) {
  return builder.constant(onnx::integer_tensor({std::ssize(values)}, values));
}

ValueId complex_of(Translation& translation, ValueId real, ValueId imaginary) {
  return translation.add({.elements = {real, imaginary}});
}

}  // namespace strop::import::tflite
