#pragma once

#include <optional>
#include <string>

#include "io/array.hpp"

namespace strop::io {

/// Reads an ONNX `TensorProto`, as in a `.pb` file. That format has no signature, so anything that does not
/// parse as one gives nothing. One that does parse, but is unusable, is refused.
std::optional<NamedArray> parse_onnx_tensor(const Bytes& contents, const std::string& file);

}  // namespace strop::io
