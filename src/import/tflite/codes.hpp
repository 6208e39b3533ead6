#pragma once

#include <functional>

#include "import/quantised.hpp"
#include "import/tflite/node.hpp"

// Between the codes of quantised tensors and real numbers, and the activation that an operator may end in.
namespace strop::import::tflite {

using Activation = schema::ActivationFunctionType;
using Body = std::function<Scalar(const Scalars&)>;

Scalar activated(const Scalar& x, Activation activation);

/// Scales or zero points as a constant that lies along `axis` of a tensor of `rank`. Only one is a scalar.
ValueId along_axis(graph::Builder& builder, const std::vector<double>& values, DType dtype, size_t axis,
                   size_t rank);

/// The f32 that the codes of this tensor stand for. Any other value stays as it is.
ValueId dequantised(Node& node, ValueId value, const schema::Tensor& tensor);
/// The same for an input.
ValueId real_input(Node& node, size_t position);
/// The same for the weights of an operator that computes in f32, which may also be f16 or wide integers.
ValueId real_weights(Node& node, size_t position);
/// The reverse of `dequantised`.
ValueId quantised(Node& node, ValueId value, const schema::Tensor& tensor);
/// How many steps each code lies above the zero point, as i32.
ValueId centred(Node& node, ValueId codes, double zero);

/// An element of the operator's result, from a real number: after the activation, and as a code if the result
/// is quantised.
Scalar as_result(const Node& node, const Scalar& real, Activation activation = Activation::NONE);
ValueId as_result(Node& node, ValueId real, Activation activation = Activation::NONE);

/// The codes of the operator's result that an activation leaves. Nothing unless it only clips.
std::optional<Interval> allowed_codes(const Node& node, Activation activation);

/// The activation of a result that is codes already, if it is quantised.
ValueId clipped(Node& node, ValueId result, Activation activation);

/// The quantised result, from i32 sums of which a unit stands for `scales`, along the channels' `axis`.
ValueId from_sums(Node& node, ValueId sums, std::vector<double> scales, size_t axis, Activation activation);

/// An elementwise operator on its first `count` inputs, as one map from codes to codes.
Values map_reals(Node& node, size_t count, const Body& body, Activation activation = Activation::NONE);

/// What stands for 0 in a tensor.
double zero_of(const schema::Tensor& tensor);

}  // namespace strop::import::tflite
