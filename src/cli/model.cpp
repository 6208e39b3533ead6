#include "cli/model.hpp"

#include <algorithm>
#include <iostream>

#include "cli/inputs.hpp"

namespace strop::cli {
namespace {

Json dimension_to_json(const measure::Dimension& dimension) {
  Json name = dimension.name.empty() ? Json() : Json(dimension.name);
  if (!dimension.sizes) return name;
  const auto [min, max] = *dimension.sizes;
  return min == max ? Json(min) : Json::object({{"name", name}, {"min", min}, {"max", max}});
}

}  // namespace

measure::ModelFile read_model(const Arguments& arguments, const std::vector<std::string>& kept) {
  measure::ModelFile file = measure::read_model(arguments.model, arguments.request.signature);
  for (const char* option : {"--shape", "--dim", "--target", "--precision", "--signature", "--output-tensor",
                             "--input-format", "--no-cache", "--no-tuning"}) {
    if (file.compiled && std::ranges::count(arguments.given, option) > 0 &&
        std::ranges::count(kept, option) == 0) {
      refuse(Fault::input,
             "{} is already compiled, so {} cannot apply. Leave it out, or give the source model",
             file.source.name, option);
    }
  }
  for (const std::string& device : arguments.devices) {
    for (const std::string& note : measure::precision_notes(arguments.request, device))
      std::cerr << "note: " << note << "\n";
  }
  return file;
}

measure::Signature signature_of(const measure::ModelFile& file, const Arguments& arguments) {
  if (file.compiled) return measure::signature_of(file.source.name, *file.compiled);
  const measure::CompileRequest& request = arguments.request;
  return measure::signature_of(file.source, import::describe(file.source, request.shapes.outputs),
                               request.shapes, request.formats);
}

void check_supported(const measure::ModelFile& file, const Arguments& arguments) {
  if (!file.compiled) import::check_supported(file.source, arguments.request.shapes.outputs);
}

void protect_files(const std::string& output, const measure::ModelFile& file, const Arguments& arguments) {
  measure::protect_model(file, arguments.model, output, arguments.request.shapes.outputs);
  std::error_code absent;
  if (!std::filesystem::exists(output, absent)) return;
  const measure::Signature signature = signature_of(file, arguments);
  std::vector<std::string> paths{arguments.labels};
  for (const std::string& word : arguments.inputs) paths.push_back(input_path(word, signature));
  for (const std::string& path : paths) {
    if (std::filesystem::equivalent(path, output, absent))
      refuse(Fault::input, "writing {} would overwrite an input. Choose another name", output);
  }
}

void check_can_be_written(const std::string& output) {
  if (output.empty()) return;
  std::error_code unknown;
  if (std::filesystem::is_directory(output, unknown))
    refuse(Fault::system, "{} cannot be written: it is a folder. Name a file", output);
  if (!std::filesystem::is_directory(std::filesystem::absolute(output, unknown).parent_path(), unknown))
    refuse(Fault::system, "{} cannot be written: its folder does not exist. Create it first", output);
}

std::vector<std::string> targets_of(const artifact::Artifact& artifact) {
  std::vector<std::string> targets;
  for (const artifact::Program& program : artifact.programs) {
    if (std::ranges::count(targets, program.target) == 0) targets.push_back(program.target);
  }
  return targets;
}

std::vector<artifact::Program> chosen_programs(const artifact::Artifact& artifact,
                                               const Arguments& arguments) {
  if (arguments.request.targets.empty()) return artifact.programs;
  std::vector<artifact::Program> programs;
  for (const std::string& target : arguments.request.targets) {
    // `cuda` stands for a target of another name.
    const std::optional<Gpu> gpu = parse_gpu(target);
    const auto found =
        std::ranges::find(artifact.programs, gpu ? to_string(*gpu) : target, &artifact::Program::target);
    if (found == artifact.programs.end()) {
      refuse(Fault::input, "{} has no code for the target '{}'. `strop inspect` lists those that it has",
             arguments.model, target);
    }
    programs.push_back(*found);
  }
  return programs;
}

Json to_json(const measure::PortSpec& port) {
  Json::Fields fields{{"name", port.name},
                      {"dtype", port.has_type ? Json(to_string(port.dtype)) : Json()},
                      {"shape", port.shape ? Json::array(*port.shape, dimension_to_json) : Json()}};
  if (port.frames) fields.emplace_back("format", to_string(*port.frames));
  if (port.quantisation) {
    fields.emplace_back("quantization", Json::object({{"scale", double{port.quantisation->scale}},
                                                      {"zero_point", port.quantisation->zero_point}}));
  }
  return Json::object(fields);
}

}  // namespace strop::cli
