#pragma once

#include <string>

#include "io/array.hpp"

namespace strop::io {

bool is_npy(const Bytes& contents);
/// Reads any byte order and either axis order. `file` stands for it in messages.
Array parse_npy(const Bytes& contents, const std::string& file);
/// What precedes the array's bytes in a `.npy` file.
std::string npy_header(const Array& array);

}  // namespace strop::io
