#pragma once

#include <string>
#include <vector>

#include "import/import.hpp"

// As in import.hpp, for a file that begins as ONNX does. The caller adds the model's name to messages.
namespace strop::import::onnx {

Description describe(const Source& source);
graph::Graph import_model(const Source& source, const ShapeRequest& request);

/// The operators that can be imported, sorted.
std::vector<std::string> operator_names();

}  // namespace strop::import::onnx
