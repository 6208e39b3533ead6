#pragma once

#include <optional>
#include <string>
#include <vector>

#include "artifact/artifact.hpp"
#include "import/input_format.hpp"

// What a model accepts, known without compiling it.
namespace strop::measure {

struct Dimension {
  std::optional<Interval> sizes;  ///< absent where it is free
  std::string name;               ///< may be empty
};

struct PortSpec {
  std::string name;
  DType dtype = DType::f32;
  std::optional<std::vector<Dimension>> shape;  ///< absent where even the rank is free
  std::optional<import::InputFormat> frames;    ///< what it takes, if it converts them
  std::optional<Quantisation> quantisation;
  Extents usual;         ///< as in `import::DeclaredPort`
  bool has_type = true;  ///< else only compiling tells it, and `dtype` means nothing
};

struct Signature {
  std::string model;  ///< stands for the model in messages
  std::vector<PortSpec> inputs;
  std::vector<PortSpec> outputs;
  std::vector<std::string> dropped_inputs;  ///< those that the chosen outputs do not need
};

/// The declared ports, narrowed by `request` and taking frames as `formats` says. Refuses what does not fit
/// them. `description` is for the request's outputs.
Signature signature_of(const import::Source& source, const import::Description& description,
                       import::ShapeRequest request, const import::InputFormats& formats);
Signature signature_of(const std::string& model, const artifact::Artifact& artifact);

/// The position of an input. The empty name means the only one.
size_t find_input(const Signature& signature, const std::string& name);
bool has_free_dimension(const PortSpec& port);
/// Whether it has a free dimension that the file gives no usual size.
bool needs_a_size(const PortSpec& port);

/// Refuses a shape that the input cannot have. `origin` says where the shape came from.
void check_shape(const Signature& signature, size_t input, const std::vector<Interval>& shape,
                 const std::string& origin);
/// Checks an array's shape, and adds to `request` the sizes that it gives the input's free dimensions.
void follow_array(const Signature& signature, size_t input, const Extents& extents, const std::string& origin,
                  import::ShapeRequest& request);

/// `224`, `batch`, `batch=1..8`, or `?`.
std::string to_string(const Dimension& dimension);
/// `f32[batch=1..8, 3, 224, 224]`
std::string to_string(const PortSpec& port);

}  // namespace strop::measure
