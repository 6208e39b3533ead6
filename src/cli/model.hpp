#pragma once

#include <string>
#include <vector>

#include "cli/commands.hpp"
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

/// Refuses an `output` that is the model, its weights, an input or the labels.
void protect_files(const std::string& output, const measure::ModelFile& file, const Arguments& arguments);

/// For an `output` that comes after long work: refuses now one that is a folder, or lies in none.
void check_can_be_written(const std::string& output);

/// Once each, though a GPU's may have a program for each of several hosts.
std::vector<std::string> targets_of(const artifact::Artifact& artifact);

/// Those of a `.strop` file that `--target` names, or else all.
std::vector<artifact::Program> chosen_programs(const artifact::Artifact& artifact,
                                               const Arguments& arguments);

/// A free dimension is its name or null, and a range is {"name", "min", "max"}.
Json to_json(const measure::PortSpec& port);

}  // namespace strop::cli
