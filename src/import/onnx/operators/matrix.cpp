#include "import/onnx/operators.hpp"

namespace strop::import::onnx {
namespace {

Values gemm(Node& node) {
  graph::Builder& builder = node.builder();
  const auto matrix = [&](size_t position, std::string_view transposed) {
    const ValueId value = node.input(position);
    if (node.shape(value).size() != 2)
      refuse(Fault::model, "expected a matrix, but found {}", builder.type(value));
    return node.integer(transposed).value_or(0) != 0 ? builder.transpose(value, {1, 0}) : value;
  };
  const auto scaled = [&](ValueId value, double factor) {
    if (factor == 1) return value;
    if (!is_float(node.dtype(value))) refuse(Fault::unsupported, "alpha and beta must be 1 for integers");
    return node.map({value}, [&](const Scalars& x) { return x[0] * factor; });
  };
  const ValueId left = matrix(0, "transA");
  const ValueId right = matrix(1, "transB");
  const ValueId product = scaled(builder.matmul(left, right), node.real("alpha").value_or(1));
  const double beta = node.real("beta").value_or(1);
  const std::optional<ValueId> bias = node.optional_input(2);
  if (!bias || beta == 0) return {product};
  check_broadcasts_to(node.shape(*bias), node.shape(product));
  return {node.map({product, scaled(*bias, beta)}, [](const Scalars& x) { return x[0] + x[1]; })};
}

// A vector is a matrix of one row on the left and of one column on the right, and the result lacks that axis.
Values matmul(Node& node) {
  graph::Builder& builder = node.builder();
  ValueId left = node.input(0);
  ValueId right = node.input(1);
  const bool is_row = node.shape(left).size() == 1;
  const bool is_column = node.shape(right).size() == 1;
  if (is_row) left = builder.reshape(left, {1, node.shape(left)[0]});
  if (is_column) right = builder.reshape(right, {node.shape(right)[0], 1});
  const ValueId product = builder.matmul(left, right);
  Shape shape = node.shape(product);
  if (is_row) shape.erase(shape.end() - 2);
  if (is_column) shape.pop_back();
  return {builder.reshape(product, shape)};
}

}  // namespace

std::vector<Operator> matrix_operators() { return {{"Gemm", gemm}, {"MatMul", matmul}}; }

}  // namespace strop::import::onnx
