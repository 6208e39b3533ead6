#include "import/onnx/operators.hpp"

namespace strop::import::onnx {
namespace {

// A vector is a matrix of one row on the left and of one column on the right, and the result lacks that axis.
ValueId multiply(graph::Builder& builder, ValueId left, ValueId right) {
  const bool is_row = builder.shape(left).size() == 1;
  const bool is_column = builder.shape(right).size() == 1;
  if (is_row) left = builder.reshape(left, {1, builder.shape(left)[0]});
  if (is_column) right = builder.reshape(right, {builder.shape(right)[0], 1});
  const ValueId product = builder.matmul(left, right);
  Shape shape = builder.shape(product);
  if (is_row) shape.erase(shape.end() - 2);
  if (is_column) shape.pop_back();
  return builder.reshape(product, shape);
}

Values matmul(Node& node) {
  const ValueId left = node.input(0);
  return {multiply(node.builder(), left, node.input(1))};
}

ValueId gemm_operand(Node& node, size_t position, std::string_view transposed) {
  const ValueId value = node.input(position);
  const size_t rank = node.shape(value).size();
  const bool has_any_rank = position == 0 && node.opset() >= 29;
  if (rank != 2 && !has_any_rank)
    refuse(Fault::model, "expected a matrix, but found {}", node.builder().type(value));
  if (node.integer(transposed).value_or(0) == 0 || rank < 2) return value;
  std::vector<size_t> axes = axes_between(0, rank);
  std::swap(axes[rank - 2], axes[rank - 1]);
  return node.builder().transpose(value, axes);
}

Values gemm(Node& node) {
  const auto scaled = [&](ValueId value, double factor) {
    if (factor == 1) return value;
    if (!is_float(node.dtype(value))) refuse(Fault::unsupported, "alpha and beta must be 1 for integers");
    return node.map({value}, [&](const Scalars& x) { return x[0] * factor; });
  };
  const ValueId left = gemm_operand(node, 0, "transA");
  const ValueId right = gemm_operand(node, 1, "transB");
  const ValueId product = scaled(multiply(node.builder(), left, right), node.real("alpha").value_or(1));
  const double beta = node.real("beta").value_or(1);
  const std::optional<ValueId> bias = node.optional_input(2);
  if (!bias || beta == 0) return {product};
  check_broadcasts_to(node.shape(*bias), node.shape(product));
  return {node.map({product, scaled(*bias, beta)}, [](const Scalars& x) { return x[0] + x[1]; })};
}

}  // namespace

std::vector<Operator> matrix_operators() { return {{"Gemm", gemm}, {"MatMul", matmul}}; }

}  // namespace strop::import::onnx
