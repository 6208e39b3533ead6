#include "measure/signature.hpp"

#include <algorithm>
#include <set>

#include "import/input_shapes.hpp"

namespace strop::measure {
namespace {

std::string spell(Interval sizes) {
  return sizes.min == sizes.max ? std::to_string(sizes.min) : format("{}..{}", sizes.min, sizes.max);
}

template <class Names>
std::string quoted(const Names& names) {
  return names.empty() ? "none" : format("'{}'", join(names, "', '"));
}

PortSpec spec_of(const import::DeclaredPort& port) {
  PortSpec spec{
      .name = port.name, .dtype = port.dtype, .quantisation = port.quantisation, .usual = port.usual};
  if (!port.shape) return spec;
  std::vector<Dimension> shape;
  for (const auto& [size, name] : *port.shape) {
    shape.push_back(size ? Dimension{.sizes = Interval{*size, *size}} : Dimension{.name = name});
  }
  spec.shape = std::move(shape);
  return spec;
}

PortSpec spec_of(const artifact::Port& port) {
  std::vector<Dimension> shape;
  for (const Index& extent : port.type.shape) {
    shape.push_back({extent.bounds(), extent.is_constant() ? "" : name_of(extent)});
  }
  PortSpec spec{port.name, port.type.dtype, std::move(shape)};
  spec.quantisation = port.quantisation;
  if (!port.format.empty()) spec.frames = import::parse_input_format(port.format);
  return spec;
}

template <class Port>
std::vector<PortSpec> specs_of(const std::vector<Port>& ports) {
  std::vector<PortSpec> specs(ports.size());
  std::ranges::transform(ports, specs.begin(), [](const Port& port) { return spec_of(port); });
  return specs;
}

void check_dimension_names(const Signature& signature, const import::ShapeRequest& request) {
  std::set<std::string> names;
  for (const PortSpec& input : signature.inputs) {
    if (!input.shape) continue;
    for (const Dimension& dimension : *input.shape) {
      if (!dimension.name.empty()) names.insert(dimension.name);
    }
  }
  for (const auto& [name, sizes] : request.dims) {
    // The importer judges those that may be a dropped input's.
    if (names.contains(name) || import::may_name_a_data_size(name) || !request.outputs.empty()) continue;
    refuse(Fault::input, "{}: no input has a dimension named '{}'. The named dimensions are: {}",
           signature.model, name, quoted(names));
  }
}

// Some exporters write 0 for a free dimension, so a shape that is asked for may change it.
void free_empty_dimensions(PortSpec& port) {
  if (!port.shape) return;
  for (Dimension& dimension : *port.shape) {
    if (dimension.sizes == Interval{0, 0}) dimension.sizes.reset();
  }
}

void apply_named_sizes(std::vector<PortSpec>& ports, const std::map<std::string, Interval>& named) {
  for (PortSpec& port : ports) {
    if (!port.shape) continue;
    for (Dimension& dimension : *port.shape) {
      const auto found = named.find(dimension.name);
      if (!dimension.sizes && found != named.end()) dimension.sizes = found->second;
    }
  }
}

std::vector<std::string> dropped_inputs(const import::Source& source, const import::Description& kept) {
  std::vector<std::string> names;
  try {
    for (const import::DeclaredPort& input : import::describe(source).inputs) {
      if (std::ranges::count(kept.inputs, input.name, &import::DeclaredPort::name) == 0)
        names.push_back(input.name);
    }
  } catch (const Error&) {
    return {};  // what was cut off need not be readable
  }
  return names;
}

void take_frames(PortSpec& port, const import::Conversion& conversion) {
  port.frames = conversion.format;
  port.dtype = *conversion.format.dtype;
  port.quantisation.reset();
  const Extents usual = port.usual;
  for (size_t axis = 0; axis < usual.size(); ++axis) port.usual[axis] = usual[conversion.axes[axis]];
  if (!port.shape) return;
  const std::vector<Dimension> own = *port.shape;
  for (size_t axis = 0; axis < own.size(); ++axis) (*port.shape)[axis] = own[conversion.axes[axis]];
}

}  // namespace

Signature signature_of(const import::Source& source, const import::Description& description,
                       import::ShapeRequest request, const import::InputFormats& formats) {
  Signature signature{source.name, specs_of(description.inputs), specs_of(description.outputs)};
  // An output that the file says nothing of is described as f32 of any rank.
  for (PortSpec& output : signature.outputs) output.has_type = output.shape || output.dtype != DType::f32;
  if (!request.outputs.empty()) signature.dropped_inputs = dropped_inputs(source, description);
  for (const std::string& name : signature.dropped_inputs) request.shapes.erase(name);
  const std::vector<import::Conversion> conversions = conversions_of(formats, description.inputs, request);
  check_dimension_names(signature, request);
  std::map<std::string, Interval> named = request.dims;
  for (const auto& [name, sizes] : request.shapes) {
    const size_t input = find_input(signature, name);
    free_empty_dimensions(signature.inputs[input]);
    check_shape(signature, input, sizes, "the shape asked for");
    std::vector<Dimension> shape =
        signature.inputs[input].shape.value_or(std::vector<Dimension>(sizes.size()));
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      shape[axis].sizes = sizes[axis];
      if (!import::is_placeholder(shape[axis].name)) named.emplace(shape[axis].name, sizes[axis]);
    }
    signature.inputs[input].shape = std::move(shape);
  }
  apply_named_sizes(signature.inputs, named);
  apply_named_sizes(signature.outputs, named);
  for (const import::Conversion& conversion : conversions)
    take_frames(signature.inputs[conversion.input], conversion);
  return signature;
}

Signature signature_of(const std::string& model, const artifact::Artifact& artifact) {
  return {model, specs_of(artifact.inputs), specs_of(artifact.outputs)};
}

size_t find_input(const Signature& signature, const std::string& name) {
  if (name.empty() && signature.inputs.size() == 1) return 0;
  std::vector<std::string> names;
  for (const PortSpec& input : signature.inputs) {
    if (input.name == name) return names.size();
    names.push_back(input.name);
  }
  if (name.empty()) {
    refuse(Fault::input, "{} has {} inputs ({}), so say which one is meant", signature.model, names.size(),
           quoted(names));
  }
  refuse(Fault::input, "{} has no input named '{}'. Its inputs are: {}", signature.model, name,
         quoted(names));
}

bool has_free_dimension(const PortSpec& port) {
  return !port.shape || std::ranges::any_of(*port.shape, [](const Dimension& each) { return !each.sizes; });
}

bool needs_a_size(const PortSpec& port) { return port.usual.empty() && has_free_dimension(port); }

void check_shape(const Signature& signature, size_t input, const std::vector<Interval>& shape,
                 const std::string& origin) {
  const PortSpec& port = signature.inputs.at(input);
  const auto admits = [](const Dimension& dimension, Interval sizes) {
    return !dimension.sizes || (dimension.sizes->min <= sizes.min && sizes.max <= dimension.sizes->max);
  };
  if (!port.shape || std::ranges::equal(*port.shape, shape, admits)) return;
  std::vector<std::string> found(shape.size());
  std::ranges::transform(shape, found.begin(), spell);
  refuse(Fault::input, "{}: input '{}' must have the shape [{}], but {} is [{}]", signature.model, port.name,
         join(*port.shape, ", "), origin, join(found, ", "));
}

void follow_array(const Signature& signature, size_t input, const Extents& extents, const std::string& origin,
                  import::ShapeRequest& request) {
  std::vector<Interval> shape(extents.size());
  std::ranges::transform(extents, shape.begin(), [](int64_t extent) { return Interval{extent, extent}; });
  check_shape(signature, input, shape, origin);
  const PortSpec& port = signature.inputs[input];
  if (!has_free_dimension(port)) return;
  // A range that the user asked for stays a range.
  for (size_t axis = 0; port.shape && axis < shape.size(); ++axis) {
    shape[axis] = (*port.shape)[axis].sizes.value_or(shape[axis]);
  }
  request.shapes[port.name] = std::move(shape);
}

std::string to_string(const Dimension& dimension) {
  if (!dimension.sizes) return dimension.name.empty() ? "?" : dimension.name;
  const Interval sizes = *dimension.sizes;
  return sizes.min == sizes.max || dimension.name.empty() ? spell(sizes)
                                                          : dimension.name + "=" + spell(sizes);
}

std::string to_string(const PortSpec& port) {
  if (!port.has_type) return "unknown until it is compiled";
  return format("{}[{}]{}{}", port.dtype, port.shape ? join(*port.shape, ", ") : "...",
                port.frames ? format(" (frames: {})", *port.frames) : "",
                port.quantisation ? format(" ({})", *port.quantisation) : "");
}

}  // namespace strop::measure
