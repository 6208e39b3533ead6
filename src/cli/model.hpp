#pragma once

#include <string>
#include <vector>

#include "cli/arguments.hpp"
#include "cli/json.hpp"
#include "measure/signature.hpp"

// What the commands that take a MODEL have in common.
namespace strop::cli {

/// Reads MODEL. Given a `.strop` file, it refuses the options that only compiling can honour, other than
/// `kept`.
measure::ModelFile read_model(const Arguments& arguments, const std::vector<std::string>& kept = {});

/// The ports, narrowed by `--shape` and `--dim` where the model is still to be compiled.
measure::Signature signature_of(const measure::ModelFile& file, const Arguments& arguments);

/// Refuses a model with unsupported operators, which matters more than any mistake in its inputs.
void check_supported(const measure::ModelFile& file, const Arguments& arguments);

/// A free dimension is its name or null, and a range is {"name", "min", "max"}.
Json to_json(const measure::PortSpec& port);

/// A line on a terminal's standard error, for as long as this lives.
class Progress {
 public:
  explicit Progress(const std::string& activity);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
};

}  // namespace strop::cli
