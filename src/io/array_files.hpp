#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "io/array.hpp"

namespace strop::io {

/// The arrays in a `.npy`, `.npz` or ONNX `.pb` file, recognised by content. `file` stands for it in
/// messages.
std::vector<NamedArray> parse_arrays(const Bytes& contents, const std::string& file);

/// Writes a `.npz` archive, or a single array where the name ends in `.npy`. An earlier file is replaced only
/// by a complete one.
void write_arrays(const std::filesystem::path& path, const std::vector<NamedArray>& arrays);

}  // namespace strop::io
