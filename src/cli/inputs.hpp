#pragma once

#include <optional>
#include <vector>

#include "cli/arguments.hpp"
#include "graph/tensor.hpp"
#include "measure/signature.hpp"

namespace strop::cli {

struct Inputs {
  std::vector<std::optional<graph::Tensor>> tensors;  ///< in the model's order; absent where none was given
  measure::CompileRequest request;  ///< that of the options, with the sizes that the arrays give
};

/// Reads the files of `-i`, and checks them against the model before anything is compiled.
/// An array goes to the input that `NAME=` or its own name says; the others fill the remaining inputs in
/// order.
Inputs read_inputs(const Arguments& arguments, const measure::Signature& signature);

/// The inputs that were given, and valid ones made up for the rest.
std::vector<graph::Tensor> complete_inputs(const Inputs& given, const measure::ModelFile& file,
                                           const std::shared_ptr<const runtime::Model>& model);

/// The file in `[NAME=]FILE`.
std::string input_path(const std::string& word, const measure::Signature& signature);

}  // namespace strop::cli
