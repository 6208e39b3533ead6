// Resize and Upsample: their attributes, and the sizes of their results.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "import/onnx/operators.hpp"
#include "import/onnx/operators/interpolation.hpp"
#include "import/onnx/operators/operands.hpp"
#include "import/onnx/operators/resampling.hpp"

namespace strop::import::onnx {
namespace {

using namespace resampling;
using graph::size_value;

enum class Aspect : uint8_t { stretch, not_larger, not_smaller };

// The names are in the enumerators' order, and the first is the default.
template <class Choice>
Choice choice_of(Node& node, std::string_view attribute, const std::vector<std::string_view>& names) {
  const std::string_view name = node.text(attribute).value_or(names[0]);
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return static_cast<Choice>(i);
  }
  refuse(Fault::model, "'{}' must be one of {}, but is '{}'", attribute, join(names, ", "), name);
}

Method method_of(Node& node) {
  const auto filter = choice_of<Filter>(node, "mode", {"nearest", "linear", "cubic"});
  return {
      filter,
      choice_of<Mapping>(node, "coordinate_transformation_mode",
                         {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                          "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      choice_of<Rounding>(node, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      node.real("cubic_coeff_a").value_or(-0.75),
      node.flag("exclude_outside"),
      node.flag("antialias") && filter != Filter::nearest,
      node.real("extrapolation_value").value_or(0)};
}

// In numbers, where one size is visibly a multiple of the other.
Ratio ratio_of(const Index& over, const Index& under) {
  const auto leading = [](const Index& size) {
    return size.is_constant() ? size.value() : size.terms()[0].coefficient;
  };
  const int64_t a = leading(over);
  const int64_t b = leading(under);
  if (a > 0 && b > 0 && over * b == under * a) return {a / std::gcd(a, b), b / std::gcd(a, b)};
  return {max(over, 1), max(under, 1)};
}

Axis scaled_axis(Node& node, size_t position, double scale) {
  if (std::isnan(scale) || scale < 0x1p-20 || scale > 0x1p20)
    refuse(Fault::model, "a scale must be from 2^-20 to 2^20, but is {}", scale);
  int64_t under = 1;
  while (std::fmod(scale * static_cast<double>(under), 1) != 0) under *= 2;
  const auto over = static_cast<int64_t>(scale * static_cast<double>(under));
  const Index from = node.shape(node.input(0))[position];
  Axis axis{position, from, from * over / under, Ratio{over, under}};
  // A scale such as a third stands for a number that it only comes near. Dividing by it in f32 finds that
  // number's ties again.
  constexpr int64_t finest_meant_exactly = 1024;
  if (under > finest_meant_exactly) axis.scale = node.builder().scalar(scale, DType::f32);
  return axis;
}

// One element of a vector. It looks into a concatenation, whose other pieces may not be constant.
ValueId element_of(Node& node, ValueId vector, int64_t position) {
  const graph::Graph& graph = node.builder().graph();
  while (graph[vector].as<graph::Concat>() != nullptr) {
    auto piece = graph[vector].inputs.begin();
    int64_t within = position;
    const auto length = [&] { return node.shape(*piece)[0]; };
    for (; length().is_constant() && within >= length().value(); ++piece) within -= length().value();
    if (!length().is_constant()) break;
    vector = *piece;
    position = within;
  }
  return node.builder().reindex(vector, {}, [&](const Coordinates&) { return Coordinates{position}; });
}

std::vector<Axis> axes_by_scales(Node& node, size_t input, const std::vector<size_t>& positions) {
  const ValueId scales = shaped(node, node.input(input), {std::ssize(positions)}, "scales");
  std::vector<Axis> axes;
  for (const size_t position : positions) {
    const ValueId scale = node.cast(element_of(node, scales, std::ssize(axes)), DType::f32);
    if (const std::optional<double> number = node.single_number(scale)) {
      axes.push_back(scaled_axis(node, position, *number));
      continue;
    }
    constexpr int64_t default_largest_scale = 8;
    const Index from = node.shape(node.input(0))[position];
    const ValueId size = node.map({scale}, [&](const Scalars& x) {
      return cast(floor_of(cast(x[0], DType::f64) * size_value(from, DType::f64)), DType::i64);
    });
    const SizeLimit limit{0, (from * default_largest_scale).bounds().max};
    const Index to =
        node.size_values().bind(node.builder(), size, format("size.{}", position), {limit}, 1)[0];
    axes.push_back({position, from, to, scale});
  }
  return axes;
}

// Gives every axis the least or the greatest of their scales.
void keep_aspect(std::vector<Axis>& axes, Aspect aspect) {
  const std::vector<Axis> asked = axes;
  Ratio common = std::get<Ratio>(asked.at(0).scale);
  for (const Axis& other : asked) {
    const auto& [over, under] = std::get<Ratio>(other.scale);
    const Index excess = over * common.under - common.over * under;
    const Index replaces = clamp(aspect == Aspect::not_larger ? -excess : excess, 0, 1);
    common = {max(common.over + replaces * (over - common.over), 1),
              max(common.under + replaces * (under - common.under), 1)};
  }
  for (Axis& axis : axes) {
    axis.scale = common;
    for (const Axis& other : asked) {
      if (other.position == axis.position) continue;
      const auto& [over, under] = std::get<Ratio>(other.scale);
      const Index size = (2 * axis.from * over + under) / (2 * under);
      axis.to = aspect == Aspect::not_larger ? min(axis.to, size) : max(axis.to, size);
    }
  }
}

std::vector<Axis> axes_by_sizes(Node& node, const std::vector<size_t>& positions, Aspect aspect) {
  shaped(node, node.input(3), {std::ssize(positions)}, "sizes");
  std::vector<Axis> axes;
  for (const Index& size : node.sizes(3, "sizes")) {
    node.builder().require(size, {{"its 'sizes' has the negative size ", ""}}, {size});
    const size_t position = positions[axes.size()];
    const Index from = node.shape(node.input(0))[position];
    axes.push_back({position, from, size, ratio_of(size, from)});
  }
  if (aspect != Aspect::stretch) keep_aspect(axes, aspect);
  return axes;
}

Values upsample(Node& node) {
  const Method method{choice_of<Filter>(node, "mode", {"nearest", "linear"})};
  const size_t rank = node.shape(node.input(0)).size();
  if (node.opset() >= 9) return {resized(node, axes_by_scales(node, 1, axes_between(0, rank)), method)};
  const std::vector<double> scales = required(node.reals("scales"), "scales");
  if (scales.size() != rank)
    refuse(Fault::model, "'scales' must have {} elements, but has {}", rank, scales.size());
  std::vector<Axis> axes;
  for (const double scale : scales) axes.push_back(scaled_axis(node, axes.size(), scale));
  return {resized(node, axes, method)};
}

Values resize(Node& node) {
  if (node.opset() < 11) return upsample(node);
  const Method method = method_of(node);
  const size_t rank = node.shape(node.input(0)).size();
  std::vector<size_t> positions = axes_in(node.integers("axes").value_or(Integers{}), rank);
  if (positions.empty()) positions = axes_between(0, rank);
  const auto aspect =
      choice_of<Aspect>(node, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const auto is_given = [&](size_t input) {
    const std::optional<ValueId> value = node.optional_input(input);
    return value && element_count(node.shape(*value)) != 0;
  };
  if (is_given(2) == is_given(3)) refuse(Fault::model, "exactly one of 'scales' and 'sizes' must be given");
  std::vector<Axis> axes =
      is_given(2) ? axes_by_scales(node, 2, positions) : axes_by_sizes(node, positions, aspect);

  if (is_given(1) && method.mapping == Mapping::crop) {
    const ValueId region = shaped(node, node.input(1), {2 * std::ssize(axes)}, "roi");
    for (int64_t i = 0; Axis& axis : axes) {
      const ValueId start = node.cast(element_of(node, region, i), DType::f64);
      const ValueId end = node.cast(element_of(node, region, i++ + std::ssize(positions)), DType::f64);
      if (node.single_number(start) != 0.0 || node.single_number(end) != 1.0) axis.crop = {start, end};
    }
  }
  return {resized(node, axes, method)};
}

}  // namespace

std::vector<Operator> resize_operators() {
  constexpr std::string_view note = "A scale that is data may be at most 8, unless `--dim` gives a limit.";
  return {{"Resize", resize, note}, {"Upsample", upsample, note}};
}

}  // namespace strop::import::onnx
