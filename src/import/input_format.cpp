#include "import/input_format.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "graph/builder.hpp"
#include "graph/elements.hpp"
#include "import/quantised.hpp"

namespace strop::import {
namespace {

using graph::Scalar;
using graph::ValueId;

constexpr std::array frame_types{DType::u8, DType::f32, DType::f16, DType::bf16, DType::f64};

size_t channel_axis(size_t rank, bool channels_last) { return channels_last ? rank - 1 : rank - 3; }

// Whether the channels are last, where the sizes tell. If both ends could be channels, `likelier` decides.
std::optional<bool> find_channels(const std::vector<std::optional<int64_t>>& sizes, bool likelier) {
  for (const int64_t channels : {3, 1, 4}) {
    for (const bool last : {likelier, !likelier}) {
      if (sizes[channel_axis(sizes.size(), last)] == channels) return last;
    }
  }
  return std::nullopt;
}

std::vector<std::optional<int64_t>> fixed_sizes(const std::vector<Interval>& shape) {
  std::vector<std::optional<int64_t>> sizes;
  for (const auto [min, max] : shape) sizes.push_back(min == max ? std::optional(min) : std::nullopt);
  return sizes;
}

size_t position_of(const std::string& name, const std::vector<DeclaredPort>& inputs) {
  if (name.empty() && inputs.size() == 1) return 0;
  std::vector<std::string> names(inputs.size());
  std::ranges::transform(inputs, names.begin(), &DeclaredPort::name);
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<size_t>(found - names.begin());
  refuse(Fault::input, "an input format {}. The model's inputs: '{}'",
         name.empty() ? "needs the name of its input, as in NAME:u8,nhwc"
                      : format("names '{}', which is no input", name),
         join(names, "', '"));
}

Conversion conversion_of(size_t position, const DeclaredPort& input, InputFormat frames,
                         std::vector<Interval>* requested) {
  std::vector<std::optional<int64_t>> sizes(input.shape ? 0 : requested != nullptr ? requested->size() : 4);
  if (input.shape) {
    for (const DeclaredDimension& dimension : *input.shape) sizes.push_back(dimension.size);
  }
  const size_t rank = sizes.size();
  if ((rank != 3 && rank != 4) ||
      (!is_float(input.dtype) && input.dtype != DType::u8 && !input.quantisation)) {
    refuse(Fault::input,
           "input '{}' is {} of rank {}, but an input format needs a picture: real numbers or u8, of rank 3 "
           "or 4",
           input.name, input.dtype, rank);
  }
  const bool model_last = find_channels(sizes, false).value_or(false);
  const bool frames_last = frames.channels_last.value_or(model_last);
  Conversion conversion{
      position,
      {frames.dtype.value_or(input.quantisation ? DType::u8 : input.dtype), frames_last, frames.bgr}};
  conversion.quantisation = input.quantisation;
  conversion.axes.resize(rank);
  std::iota(conversion.axes.begin(), conversion.axes.end(), 0);
  if (frames_last == model_last) return conversion;
  std::rotate(conversion.axes.end() - 3, conversion.axes.end() - (frames_last ? 2 : 1),
              conversion.axes.end());

  if (requested == nullptr || requested->size() != rank) return conversion;
  const std::vector<Interval> given = *requested;
  if (find_channels(fixed_sizes(given), frames_last).value_or(frames_last) == frames_last) {
    for (size_t axis = 0; axis < rank; ++axis) (*requested)[conversion.axes[axis]] = given[axis];
  }
  return conversion;
}

void check_normalisation(const InputFormats& formats) {
  if (formats.by_input.empty() && !(formats.mean.empty() && formats.deviation.empty()))
    refuse(Fault::input,
           "a mean or deviation is compiled in only with an input format. Give one, such as u8,nhwc");
  if (!std::ranges::all_of(formats.mean, [](float mean) { return std::isfinite(mean); }) ||
      !std::ranges::all_of(formats.deviation, [](float each) { return std::isfinite(each) && each > 0; })) {
    refuse(Fault::input, "a mean must be finite and a deviation positive, but they are [{}] and [{}]",
           join(formats.mean, ", "), join(formats.deviation, ", "));
  }
}

// (pixel / full − mean) / deviation, as one multiply-add.
ValueId normalised(graph::Builder& builder, ValueId pixels, size_t axis, const InputFormats& formats) {
  const double full = builder.type(pixels).dtype == DType::u8 ? 255 : 1;
  const size_t count = std::max({size_t{1}, formats.mean.size(), formats.deviation.size()});
  std::vector<double> scales;
  std::vector<double> shifts;
  for (size_t channel = 0; channel < count; ++channel) {
    const auto of = [&](const std::vector<float>& values, double otherwise) {
      return values.empty() ? otherwise : values[channel % values.size()];
    };
    scales.push_back(1 / (full * of(formats.deviation, 1)));
    shifts.push_back(-of(formats.mean, 0) / of(formats.deviation, 1));
  }
  Extents extents(builder.shape(pixels).size(), 1);
  extents[axis] = std::ssize(scales);
  const ValueId scale = builder.constant(graph::from_doubles(DType::f32, extents, scales));
  const ValueId shift = builder.constant(graph::from_doubles(DType::f32, extents, shifts));
  return builder.map({pixels, scale, shift},
                     [](const std::vector<Scalar>& x) { return cast(x[0], DType::f32) * x[1] + x[2]; });
}

ValueId as_codes(graph::Builder& builder, ValueId pixels, size_t axis, const InputFormats& formats,
                 const Quantisation& input, DType dtype) {
  const bool normalises = !formats.mean.empty() || !formats.deviation.empty();
  const Quantisation codes = for_pictures(input, dtype, normalises);
  if (builder.type(pixels).dtype == DType::u8 && !normalises) {
    return builder.map({pixels}, [&](const std::vector<Scalar>& x) {
      return requantised(x[0], for_pictures({}, DType::u8, false), codes, dtype);
    });
  }
  return builder.map({normalised(builder, pixels, axis, formats)},
                     [&](const std::vector<Scalar>& x) { return code_of(x[0], codes, dtype); });
}

// Adds the input for frames, and gives what the model takes.
ValueId add_frames(graph::Builder& builder, const std::string& name, const TensorType& wanted,
                   const Conversion& conversion, const InputFormats& formats) {
  const auto& [position, frames, axes, quantisation] = conversion;
  const size_t axis = axes[channel_axis(axes.size(), *frames.channels_last)];
  const Index& channels = wanted.shape[axis];
  if (frames.bgr && channels != 3)
    refuse(Fault::input, "input '{}' has {} channel(s), but bgr needs 3", name, channels);
  for (const size_t count : {formats.mean.size(), formats.deviation.size()}) {
    if (count > 1 && channels != static_cast<int64_t>(count)) {
      refuse(Fault::input, "input '{}' has {} channel(s), but the mean or deviation has {} values", name,
             channels, count);
    }
  }
  const bool normalises = !formats.mean.empty() || !formats.deviation.empty();
  if (!quantisation && wanted.dtype == DType::u8 && (normalises || frames.dtype != DType::u8)) {
    refuse(Fault::input, "input '{}' is u8 and takes the pixels as they are, so they can only be reordered",
           name);
  }

  Shape shape;
  for (const size_t from : axes) shape.push_back(wanted.shape[from]);
  const ValueId given = builder.input(name, {*frames.dtype, shape});
  const ValueId pixels = builder.reindex(given, wanted.shape, [&](Coordinates at) {
    if (conversion.format.bgr) at[axis] = 2 - at[axis];
    Coordinates source;
    for (const size_t from : conversion.axes) source.push_back(at[from]);
    return source;
  });
  if (frames.dtype == wanted.dtype && !normalises) return pixels;
  if (quantisation) return as_codes(builder, pixels, axis, formats, *quantisation, wanted.dtype);
  return builder.cast(normalised(builder, pixels, axis, formats), wanted.dtype);
}

}  // namespace

InputFormat parse_input_format(std::string_view text) {
  std::optional<DType> dtype;
  std::optional<bool> channels_last;
  std::optional<bool> bgr;
  for (size_t start = 0; start <= text.size();) {
    const std::string_view part = text.substr(start, text.find(',', start) - start);
    start += part.size() + 1;
    const auto* type = std::ranges::find(frame_types, part, [](DType each) { return to_string(each); });
    if (!dtype && type != frame_types.end()) {
      dtype = *type;
    } else if (!channels_last && (part == "nhwc" || part == "nchw")) {
      channels_last = part == "nhwc";
    } else if (!bgr && (part == "bgr" || part == "rgb")) {
      bgr = part == "bgr";
    } else {
      refuse(Fault::input,
             "the input format '{}' cannot have '{}'. It has at most one each of u8 or f32, nhwc or nchw, "
             "and rgb or bgr",
             text, part);
    }
  }
  return {dtype, channels_last, bgr.value_or(false)};
}

void add_input_format(std::string_view text, InputFormats& formats) {
  const size_t colon = text.rfind(':');
  const bool is_named = colon != std::string_view::npos;
  const std::string name(is_named ? text.substr(0, colon) : "");
  if (!formats.by_input.emplace(name, parse_input_format(text.substr(is_named ? colon + 1 : 0))).second)
    refuse(Fault::input, "the input format '{}' is for an input that already has one", text);
}

std::string to_string(const InputFormat& format) {
  std::vector<std::string> parts;
  if (format.dtype) parts.push_back(to_string(*format.dtype));
  if (format.channels_last) parts.emplace_back(*format.channels_last ? "nhwc" : "nchw");
  parts.emplace_back(format.bgr ? "bgr" : "rgb");
  return join(parts, ",");
}

std::vector<Conversion> conversions_of(const InputFormats& formats, const std::vector<DeclaredPort>& inputs,
                                       ShapeRequest& request) {
  check_normalisation(formats);
  std::vector<Conversion> conversions;
  for (const auto& [name, frames] : formats.by_input) {
    const size_t position = position_of(name, inputs);
    const DeclaredPort& input = inputs[position];
    if (std::ranges::count(conversions, position, &Conversion::input) > 0)
      refuse(Fault::input, "input '{}' was given two formats. Give it one", input.name);
    if (inputs.size() == 1 && request.shapes.contains("")) {
      request.shapes.emplace(input.name, request.shapes.at(""));
      request.shapes.erase("");
    }
    const auto requested = request.shapes.find(input.name);
    conversions.push_back(conversion_of(position, input, frames,
                                        requested != request.shapes.end() ? &requested->second : nullptr));
  }
  return conversions;
}

graph::Graph with_conversions(const graph::Graph& graph, const std::vector<Conversion>& conversions,
                              const InputFormats& formats) {
  graph::Graph result;
  graph::Builder builder(result);
  builder.set_source("input format");
  std::vector<ValueId> moved(graph.nodes.size());
  for (size_t position = 0; const auto& [name, value] : graph.inputs) {
    const auto conversion = std::ranges::find(conversions, position++, &Conversion::input);
    if (conversion != conversions.end()) {
      moved[value] = add_frames(builder, name, graph[value].type, *conversion, formats);
    } else {
      moved[value] = builder.input(name, graph[value].type);
    }
  }
  for (const graph::NamedValue& input : result.inputs) result.nodes[input.value].sources.clear();
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    if (graph[value].as<graph::Input>() != nullptr) continue;
    moved[value] = result.nodes.size();
    for (ValueId& input : result.nodes.emplace_back(graph[value]).inputs) input = moved[input];
  }
  for (const auto& [name, value] : graph.outputs) builder.output(name, moved[value]);
  return result;
}

}  // namespace strop::import
