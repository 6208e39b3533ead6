// A model's inputs, outputs and sizes, on their way from the source file into the artifact.
#include <span>
#include <utility>

#include "base/file_kind.hpp"
#include "base/limits.hpp"
#include "compile/compile.hpp"
#include "compile/stages.hpp"

namespace strop::compile {
namespace {

std::vector<artifact::Port> ports_of(const graph::Graph& graph,
                                     const std::vector<graph::NamedValue>& values) {
  std::vector<artifact::Port> ports;
  ports.reserve(values.size());
  for (const auto& [name, value] : values) ports.push_back({name, graph[value].type});
  return ports;
}

// It gives `request` the shapes of the frames.
std::vector<import::Conversion> conversions_for(const import::Source& source, const Options& options,
                                                import::ShapeRequest& request) {
  std::vector<import::DeclaredPort> inputs;
  if (!options.formats.by_input.empty()) inputs = import::describe(source, request.outputs).inputs;
  return conversions_of(options.formats, inputs, request);
}

// Each size that depends on data has a default limit, and their product can be more than any machine has.
void check_data_sizes(const graph::FusedGraph& fused) {
  const std::vector<Index> symbols = symbols_of(fused);
  const auto of_data = std::span(symbols).subspan(fused.graph.symbols.size());
  for (const graph::Group& group : fused.groups) {
    const graph::Node& node = fused.graph[group.result()];
    if (largest_byte_count(node.type) <= limits::reserved_bytes) continue;
    for (const Index& symbol : of_data) {
      if (!depends_on(element_count(node.type.shape), symbol)) continue;
      refuse(Fault::input,
             "the result of '{0}' is {1}, which could take {2} GB. Limit the sizes that depend on data, as "
             "in: --dim '{3}={4}..N'",
             join(sources_of(fused, group), "', '"), node.type, largest_byte_count(node.type) / 1'000'000'000,
             name_of(symbol), symbol.bounds().min);
    }
  }
}

}  // namespace

graph::Graph import_graph(const import::Source& source, const Options& options) {
  import::ShapeRequest request = options.shapes;
  const std::vector<import::Conversion> conversions = conversions_for(source, options, request);
  graph::Graph graph = import::import_model(source, request);
  return conversions.empty() ? std::move(graph) : with_conversions(graph, conversions, options.formats);
}

void describe_ports(artifact::Artifact& artifact, const import::Source& source, const Options& options) {
  // An ONNX model's ports have no quantisation, and outlining a deep one takes time.
  if (file_kind(source.contents) == FileKind::tflite) {
    const import::Description description = import::describe(source, options.shapes.outputs);
    for (size_t i = 0; i < artifact.inputs.size(); ++i)
      artifact.inputs[i].quantisation = description.inputs.at(i).quantisation;
    for (size_t i = 0; i < artifact.outputs.size(); ++i)
      artifact.outputs[i].quantisation = description.outputs.at(i).quantisation;
  }
  import::ShapeRequest request = options.shapes;
  for (const import::Conversion& conversion : conversions_for(source, options, request)) {
    artifact.inputs[conversion.input].format = to_string(conversion.format);
    artifact.inputs[conversion.input].quantisation.reset();
  }
}

artifact::Artifact empty_artifact(const graph::FusedGraph& fused) {
  check_data_sizes(fused);
  const graph::Graph& graph = fused.graph;
  return {symbols_of(fused), ports_of(graph, graph.inputs), ports_of(graph, graph.outputs)};
}

}  // namespace strop::compile
