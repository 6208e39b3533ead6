#pragma once

#include <filesystem>
#include <vector>

#include "graph/tensor.hpp"

namespace strop::testing {

/// How tensors pass between a test and the runner: for each, its type, rank and extents as 64-bit numbers,
/// and then its elements.
void write_tensors(const std::filesystem::path& path, const std::vector<graph::Tensor>& tensors);
std::vector<graph::Tensor> read_tensors(const std::filesystem::path& path);

}  // namespace strop::testing
