#include "cli/summary.hpp"

#include <algorithm>
#include <cstring>

#include "artifact/header.hpp"
#include "cli/model.hpp"
#include "cli/placement.hpp"
#include "cli/progress.hpp"
#include "measure/report/documents.hpp"
#include "measure/report/tables.hpp"

namespace strop::cli {
namespace {

/// The same facts as rows and as fields.
struct Summary {
  measure::Table table;
  Json::Fields fields;
  std::vector<measure::Section> programs;  ///< they follow the table

  void add(const std::string& title, const std::string& text, const std::string& key, const Json& value) {
    if (!text.empty()) table.rows.push_back({title, text});
    fields.emplace_back(key, value);
  }

  void add_ports(const std::string& title, const std::vector<measure::PortSpec>& ports) {
    for (const measure::PortSpec& port : ports)
      table.rows.push_back({title, format("{}: {}", port.name, port)});
    fields.emplace_back(title + "s", Json::array(ports, to_json));
  }
};

void add_free_dimensions(Summary& summary, const measure::Signature& signature) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name, const std::string& remedy, const std::string& usual = {}) {
    if (std::ranges::count(names, name) > 0) return;
    names.push_back(name);
    summary.table.rows.push_back(
        {"free dimension", format("{} ({}give it a value or a range with {})", name, usual, remedy)});
  };
  for (const measure::PortSpec& port : signature.inputs) {
    const std::string shape_option = format("--shape {}:...", port.name);
    if (!port.shape) add(port.name + "[...]", shape_option);
    for (size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
      const auto& [sizes, name] = (*port.shape)[axis];
      if (sizes) continue;
      add(name.empty() ? format("{}[{}]", port.name, axis) : name,
          name.empty() ? shape_option : format("--dim {}=...", name),
          port.usual.empty() ? "" : format("{}, unless you ", port.usual[axis]));
    }
  }
  summary.fields.emplace_back("free_dimensions", Json::array(names));
}

void add_source(Summary& summary, const import::Description& description) {
  std::vector<std::string> counts;
  Json::Fields count_fields;
  for (const auto& [name, count] : description.operator_counts) {
    counts.push_back(format("{} {}", count, name));
    count_fields.emplace_back(name, count);
  }
  std::vector<std::string> files(description.external_files.size());
  std::ranges::transform(description.external_files, files.begin(),
                         [](const auto& path) { return path.string(); });
  const std::vector<std::string>& unsupported = description.unsupported_operators;
  summary.add("producer", description.producer, "producer", description.producer);
  summary.add("signatures", join(description.signatures, ", "), "signatures",
              Json::array(description.signatures));
  summary.add("reset in each run", join(description.variables, ", "), "variables",
              Json::array(description.variables));
  summary.add("weights", measure::show_bytes(description.weight_bytes), "weight_bytes",
              description.weight_bytes);
  summary.add("weight files", join(files, ", "), "external_files", Json::array(files));
  summary.add("operators", join(counts, ", "), "operators", Json::object(count_fields));
  summary.add("unsupported", join(unsupported, ", "), "unsupported_operators", Json::array(unsupported));
}

std::string show_program(const artifact::Program& program) {
  std::string name = program.target;
  size_t kernels = program.kernels.size();
  size_t code_bytes = program.code.size();
  int64_t working_bytes = program.arena_bytes;
  if (program.gpu) {
    name += format(" beside {}", program.isa);
    kernels += program.gpu->kernels.size();
    for (const artifact::GpuKernel& kernel : program.gpu->kernels)
      code_bytes += kernel.binary.size() > 0 ? kernel.binary.size() : kernel.source.size();
    for (const auto& [residence, bytes] : program.gpu->blocks)
      working_bytes += residence == artifact::Residence::weights ? 0 : bytes;
  }
  const auto launches = std::ranges::count_if(program.launches, &artifact::Launch::has_kernel);
  name += measure::show_tuning(program.choices.size());
  return format("{}: {} launches of {} kernels, {} of code, {} of working memory", name, launches, kernels,
                measure::show_bytes(static_cast<int64_t>(code_bytes)), measure::show_bytes(working_bytes));
}

void add_compiled(Summary& summary, const artifact::Artifact& artifact) {
  int64_t weight_bytes = 0;
  for (const Bytes& segment : artifact.segments) weight_bytes += static_cast<int64_t>(segment.size());
  summary.add("packed weights", measure::show_bytes(weight_bytes), "weight_bytes", weight_bytes);
  summary.add("targets", join(targets_of(artifact), ", "), "targets", Json::array(targets_of(artifact)));
}

void add_kernels(Summary& summary, const std::vector<artifact::Program>& programs) {
  std::vector<Json> documents;
  for (const artifact::Program& program : programs) {
    const std::vector<measure::KernelCode> kernels = measure::examine_kernels(program);
    measure::Section& section = summary.programs.emplace_back(
        measure::Section{show_program(program), {}, vectorisation_table(kernels)});
    if (std::ranges::any_of(kernels, [](const measure::KernelCode& kernel) { return !kernel.vectorisation; }))
      section.sentences.emplace_back(
          "The driver makes this target's machine code. --show source has what it is given.");
    documents.push_back(
        Json::object({{"target", program.target}, {"kernels", Json::array(kernels, measure::code_to_json)}}));
  }
  summary.fields.emplace_back("programs", Json::array(documents));
}

void add_outline(Summary& summary, const std::string& kind, const measure::Signature& signature) {
  summary.add("model", signature.model, "model", signature.model);
  summary.add("format", kind, "format", kind);
  summary.add_ports("input", signature.inputs);
  summary.add_ports("output", signature.outputs);
  add_free_dimensions(summary, signature);
}

struct Attempt {
  artifact::Artifact artifact;  ///< empty where there is an obstacle
  std::string obstacle;
};

Attempt try_compiling(const measure::ModelFile& file, const Arguments& arguments,
                      const import::Description& description, const measure::Signature& signature) {
  if (!description.unsupported_operators.empty()) return {.obstacle = "some operators are unsupported"};
  if (std::ranges::any_of(signature.inputs, measure::needs_a_size))
    return {.obstacle = "some dimensions are free"};
  try {
    const std::string device = place_for_compiling(file, arguments).device;
    const Progress progress("compiling");
    return {compile::compile(file.source, measure::compile_options(arguments.request, device)).artifact};
  } catch (const Error& error) {
    return {.obstacle = error.what()};
  }
}

// A file need not give the type or shape of an output, and seldom does for an inner tensor.
void complete_outputs(measure::Signature& declared, const artifact::Artifact& artifact) {
  const measure::Signature compiled = measure::signature_of(declared.model, artifact);
  for (measure::PortSpec& output : declared.outputs) {
    const auto found = std::ranges::find(compiled.outputs, output.name, &measure::PortSpec::name);
    if (!output.shape && found != compiled.outputs.end()) output = *found;
  }
}

Summary summary_of_source(const measure::ModelFile& file, const Arguments& arguments) {
  const import::Description description = import::describe(file.source, arguments.request.shapes.outputs);
  measure::Signature signature = signature_of(file, arguments);
  const auto [artifact, obstacle] = try_compiling(file, arguments, description, signature);
  complete_outputs(signature, artifact);
  Summary summary;
  add_outline(summary, description.format, signature);
  add_source(summary, description);
  summary.add("not compiled", obstacle, "not_compiled", obstacle.empty() ? Json() : Json(obstacle));
  add_kernels(summary, artifact.programs);
  return summary;
}

Summary summary_of_compiled(const measure::ModelFile& file, const Arguments& arguments) {
  const artifact::Artifact& compiled = file.compiled.value();
  artifact::Header header;
  std::memcpy(&header, file.source.contents.data(), sizeof header);
  Summary summary;
  add_outline(summary, format("Strop, version {}", header.format_version), signature_of(file, arguments));
  add_compiled(summary, compiled);
  add_kernels(summary, chosen_programs(compiled, arguments));
  return summary;
}

}  // namespace

Report summarise(const measure::ModelFile& file, const Arguments& arguments) {
  const Summary summary =
      file.compiled ? summary_of_compiled(file, arguments) : summary_of_source(file, arguments);
  std::vector<measure::Section> sections{{.table = summary.table}};
  sections.insert(sections.end(), summary.programs.begin(), summary.programs.end());
  return {to_string(sections), Json::object(summary.fields)};
}

}  // namespace strop::cli
