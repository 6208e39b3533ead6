#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "cli/commands.hpp"
#include "cli/model.hpp"
#include "cli/placement.hpp"
#include "cli/progress.hpp"
#include "cli/summary.hpp"
#include "measure/table.hpp"

namespace strop::cli {
namespace {

// The positions of the launches that --kernel asks for: all of them without it.
template <class Launch>
std::vector<size_t> select(const std::vector<Launch>& launches, std::string Launch::* name,
                           const Arguments& arguments) {
  const std::string& wanted = arguments.kernel;
  std::vector<size_t> positions;
  std::vector<std::string> names;
  for (const Launch& launch : launches) {
    if (wanted.empty() || wanted == launch.*name || wanted == std::to_string(names.size())) {
      positions.push_back(names.size());
    }
    names.push_back(launch.*name);
  }
  if (!wanted.empty() && positions.empty()) {
    refuse(Fault::input, "{} has no kernel '{}'. It has {}, numbered from 0: {}", arguments.model, wanted,
           names.size(), join(names, ", "));
  }
  return positions;
}

std::string show_argument(const artifact::Argument& argument) {
  switch (argument.space) {
    case artifact::Space::input: return format("input {}", argument.index);
    case artifact::Space::output: return format("output {}", argument.index);
    case artifact::Space::arena: return format("arena {}+{}", argument.offset, argument.bytes);
    case artifact::Space::block:
      return format("block {} {}+{}", argument.index, argument.offset, argument.bytes);
    case artifact::Space::segment: return format("weights {}", argument.index);
  }
  bug("an unknown memory space");
}

// When a launch runs, which sizes it sets, and where the run goes after it.
std::string show_control(const artifact::Launch& launch, const std::vector<std::string>& binds) {
  std::vector<std::string> parts;
  if (launch.condition != 1) parts.push_back(format("if {} > 0", launch.condition));
  if (!binds.empty()) parts.push_back("sets " + join(binds, ", "));
  if (launch.repeats_from) parts.push_back(format("repeats from {}", *launch.repeats_from));
  return join(parts, "; ");
}

std::string show_action(artifact::Action action) {
  switch (action) {
    case artifact::Action::host: return "host";
    case artifact::Action::device: return "device";
    case artifact::Action::upload: return "upload";
    case artifact::Action::download: return "download";
    case artifact::Action::wait: return "wait";
  }
  bug("an unknown action");
}

// A GPU's plan also says where each launch runs, and what its device buffers are.
Report show_gpu_plan(const artifact::Program& program, measure::Table table, const std::vector<size_t>& shown,
                     const std::vector<Json>& kernels) {
  table.rows[0].insert(table.rows[0].begin() + 2, "action");
  for (size_t row = 1; const size_t position : shown) {
    std::vector<std::string>& cells = table.rows[row++];
    cells.insert(cells.begin() + 2, show_action(program.launches[position].action));
  }
  table.right_aligned = {0, 3};
  constexpr std::array residences{"weights", "arena", "exchange"};
  std::array<int64_t, residences.size()> bytes{};
  std::vector<Json> blocks;
  for (const artifact::DeviceBlock& block : program.gpu->blocks) {
    const auto residence = static_cast<size_t>(block.residence);
    bytes.at(residence) += block.bytes;
    blocks.push_back(Json::object({{"residence", residences.at(residence)}, {"bytes", block.bytes}}));
  }
  const auto count = [&](artifact::Action action) {
    return std::ranges::count(program.launches, action, &artifact::Launch::action);
  };
  using enum artifact::Action;
  return {format("plan for {}, with weights of {}, an arena of {} and {} shared with the host\n"
                 "launches: {} on the device, {} on the host; copies: {}; waits: {}\n{}",
                 program.target, measure::show_bytes(bytes[0]), measure::show_bytes(bytes[1]),
                 measure::show_bytes(bytes[2]), count(device), count(host), count(upload) + count(download),
                 count(wait), table),
          Json::object({{"target", program.target},
                        {"arena_bytes", bytes[1]},
                        {"blocks", Json::array(blocks)},
                        {"kernels", Json::array(kernels)}})};
}

Report show_plan(const artifact::Program& program, const Arguments& arguments) {
  measure::Table table{
      .rows = {{"#", "kernel", "tasks", "generator", "configuration", "reads", "writes", "nodes"}},
      .right_aligned = {0, 2}};
  std::vector<Json> documents;
  const std::vector<size_t> shown = select(program.launches, &artifact::Launch::name, arguments);
  for (const size_t position : shown) {
    const artifact::Launch& launch = program.launches[position];
    std::vector<std::string> reads;
    std::vector<std::string> writes;
    for (const artifact::Argument& argument : launch.arguments) {
      (argument.written ? writes : reads).push_back(show_argument(argument));
    }
    table.rows.push_back(
        {std::to_string(position), launch.name, to_string(launch.tasks), launch.generator,
         launch.configuration, join(reads, ", "), join(writes, ", "),
         arguments.kernel.empty() ? measure::show_nodes(launch.nodes) : join(launch.nodes, ", ")});
    std::vector<std::string> binds(launch.binds.size());
    std::ranges::transform(launch.binds, binds.begin(), [](const Index& symbol) { return name_of(symbol); });
    if (const std::string control = show_control(launch, binds); !control.empty()) {
      table.rows.back().push_back(control);
      table.rows[0].resize(table.rows.back().size(), "control");
    }
    documents.push_back(
        Json::object({{"number", position},
                      {"name", launch.name},
                      {"action", show_action(launch.action)},
                      {"tasks", to_string(launch.tasks)},
                      {"generator", launch.generator},
                      {"configuration", launch.configuration},
                      {"reads", Json::array(reads)},
                      {"writes", Json::array(writes)},
                      {"nodes", Json::array(launch.nodes)},
                      {"condition", launch.condition == 1 ? Json() : Json(to_string(launch.condition))},
                      {"binds", Json::array(binds)},
                      {"repeats_from", launch.repeats_from ? Json(*launch.repeats_from) : Json()}}));
  }
  if (program.gpu) return show_gpu_plan(program, std::move(table), shown, documents);
  return {format("plan for {}, with an arena of {}\n{}", program.target,
                 measure::show_bytes(program.arena_bytes), table),
          Json::object({{"target", program.target},
                        {"arena_bytes", program.arena_bytes},
                        {"kernels", Json::array(documents)}})};
}

Report show_texts(const std::string& target, const std::vector<compile::KernelText>& kernels,
                  const Arguments& arguments) {
  std::string text;
  std::vector<Json> documents;
  for (const size_t position : select(kernels, &compile::KernelText::launch, arguments)) {
    const auto& [name, body] = kernels[position];
    text += format("; kernel {}: {}, for {}\n{}\n", position, name, target, body);
    documents.push_back(Json::object({{"number", position}, {"name", name}, {"text", body}}));
  }
  return {text, Json::object({{"target", target}, {"kernels", Json::array(documents)}})};
}

// A file keeps the source of a GPU's kernels, and none of a CPU's.
Report show_saved_source(const artifact::Program& program, const Arguments& arguments) {
  std::vector<compile::KernelText> texts;
  for (const artifact::Launch& launch : program.launches) {
    const bool has_source = launch.action == artifact::Action::device;
    texts.push_back({launch.name, has_source ? program.gpu->kernels.at(launch.kernel).source : ""});
  }
  return show_texts(program.target, texts, arguments);
}

// The stages that a compiled program keeps: its plan, its assembly, and a GPU's source.
std::vector<Report> show_programs(const std::vector<artifact::Program>& programs,
                                  const Arguments& arguments) {
  std::vector<Report> reports;
  for (const artifact::Program& program : programs) {
    if (arguments.show == Show::plan) {
      reports.push_back(show_plan(program, arguments));
    } else if (arguments.show == Show::assembly) {
      reports.push_back(show_texts(program.target, compile::show_assembly(program), arguments));
    } else if (arguments.show == Show::source && program.gpu) {
      reports.push_back(show_saved_source(program, arguments));
    }
  }
  return reports;
}

Report joined(const std::vector<Report>& of_programs) {
  std::string text;
  for (const Report& report : of_programs) text += (text.empty() ? "" : "\n") + report.text;
  const Json programs = Json::array(of_programs, [](const Report& report) { return report.json; });
  return {text, Json::object({{"programs", programs}})};
}

Report show_stage_of_compiled(const artifact::Artifact& compiled, const Arguments& arguments) {
  const std::vector<Report> reports = show_programs(chosen_programs(compiled, arguments), arguments);
  if (reports.empty()) {
    refuse(Fault::input,
           "{} is compiled, and holds only the summary, plan and asm, and a GPU's source. Give the source "
           "model for the rest",
           arguments.model);
  }
  return joined(reports);
}

Report show_stage_of_source(const import::Source& source, const compile::Options& options,
                            const Arguments& arguments) {
  if (arguments.show == Show::graph) {
    const std::string graph = compile::show_graph(source, options);
    return {graph, Json::object({{"graph", graph}})};
  }
  if (arguments.show == Show::plan || arguments.show == Show::assembly)
    return joined(show_programs(compile::compile(source, options).artifact.programs, arguments));
  const auto show = arguments.show == Show::ir ? compile::show_ir : compile::show_source;
  std::vector<Report> reports;
  for (const Target& target : options.targets)
    reports.push_back(show_texts(target.name, show(source, options, target), arguments));
  return joined(reports);
}

}  // namespace

Report inspect_command(const Arguments& arguments) {
  const measure::ModelFile file = read_model(arguments, {"--target"});
  // A wrong device or target is a mistake, even where nothing is compiled.
  measure::choose_targets(arguments.request.targets, arguments.devices[0]);
  if (arguments.show == Show::summary) return summarise(file, arguments);
  if (file.compiled) return show_stage_of_compiled(*file.compiled, arguments);
  const std::string device = place_for_compiling(file, arguments).device;
  const Progress progress("inspecting");
  return show_stage_of_source(file.source, measure::compile_options(arguments.request, device), arguments);
}

}  // namespace strop::cli
