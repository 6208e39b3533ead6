#include <algorithm>
#include <cmath>

#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/inputs.hpp"
#include "cli/model.hpp"
#include "cli/placement.hpp"
#include "cli/progress.hpp"
#include "io/array_files.hpp"
#include "io/classes.hpp"
#include "io/labels.hpp"
#include "measure/report/documents.hpp"
#include "measure/report/tables.hpp"
#include "measure/stopwatch.hpp"
#include "measure/tensors.hpp"
#include "runtime/devices.hpp"

namespace strop::cli {
namespace {

std::vector<graph::Tensor> require_all(const Inputs& inputs, const measure::Signature& signature) {
  std::vector<graph::Tensor> tensors;
  for (const std::optional<graph::Tensor>& tensor : inputs.tensors) {
    const measure::PortSpec& port = signature.inputs[tensors.size()];
    if (!tensor) {
      refuse(Fault::input, "{}: input '{}', which is {}, was not given. Add: -i {}=FILE", signature.model,
             port.name, port, port.name);
    }
    tensors.push_back(*tensor);
  }
  return tensors;
}

Report report_outputs(const std::vector<io::NamedArray>& outputs, const std::vector<artifact::Port>& ports) {
  constexpr size_t values_shown = 6;
  measure::Table table{.rows = {{"output", "type", "min", "max", "mean", "values"}}};
  std::vector<Json> documents;
  for (const auto& [name, array] : outputs) {
    const std::vector<double> values = io::to_doubles(array);
    double min = NAN;
    double max = NAN;
    double sum = 0;
    std::string first;
    for (size_t position = 0; position < values.size(); ++position) {
      min = std::fmin(min, values[position]);
      max = std::fmax(max, values[position]);
      sum += values[position];
      if (position < values_shown) first += format("{:g} ", values[position]);
    }
    const double mean = sum / static_cast<double>(values.size());
    std::string type = to_string(TensorType{array.dtype, to_shape(array.extents)});
    if (const auto& quantisation = ports[documents.size()].quantisation)
      type += format(" ({})", *quantisation);
    table.rows.push_back({name, type, format("{:g}", min), format("{:g}", max), format("{:g}", mean),
                          first + (values.size() > values_shown ? "..." : "")});
    if (values.empty()) table.rows.back().resize(2);
    documents.push_back(Json::object({{"name", name},
                                      {"dtype", to_string(array.dtype)},
                                      {"shape", Json::array(array.extents)},
                                      {"min", min},
                                      {"max", max},
                                      {"mean", mean}}));
  }
  return {to_string(table), Json::array(documents)};
}

Report report_classes(const io::NamedArray& scores, const std::optional<Quantisation>& quantisation,
                      const std::vector<std::string>& labels, const Arguments& arguments) {
  const io::Ranking ranking = io::top_classes(scores, arguments.top, quantisation);
  if (ranking.items.empty())
    return {format("output '{}' is empty\n", visible(scores.name)), Json::array(std::vector<Json>{})};
  if (!labels.empty() && std::ssize(labels) != ranking.class_count) {
    refuse(Fault::input, "{} has {} labels, but output '{}' has {} classes. Give it one line for each class",
           arguments.labels, labels.size(), scores.name, ranking.class_count);
  }
  std::string text;
  std::vector<Json> documents;
  for (size_t item = 0; item < ranking.items.size(); ++item) {
    measure::Table table{.right_aligned = {0, 1}};
    for (const auto& [index, score, probability] : ranking.items[item]) {
      const std::string label = labels.empty() ? "" : labels[static_cast<size_t>(index)];
      table.rows.push_back({format("{:6.2f}%", 100 * probability), std::to_string(index), label});
      documents.push_back(Json::object({{"item", item},
                                        {"index", index},
                                        {"label", labels.empty() ? Json() : Json(label)},
                                        {"probability", probability},
                                        {"score", score}}));
    }
    text += (ranking.items.size() > 1 ? format("item {}\n", item) : "") + to_string(table);
  }
  return {text, Json::array(documents)};
}

std::string show_place(const runtime::Model& model) {
  const runtime::Device& device = model.place();
  if (device.gpu) return format("{} ({}{})", device.id, device.name, device.is_software ? ", software" : "");
  return format("{} with {}", device.id, measure::show_count(model.threads(), "thread"));
}

}  // namespace

Report run_command(const Arguments& arguments) {
  const measure::ModelFile file = read_model(arguments);
  check_supported(file, arguments);
  const measure::Signature signature = signature_of(file, arguments);
  protect_files(arguments.output, file, arguments);
  const Inputs given = read_inputs(arguments, signature);
  const std::vector<graph::Tensor> inputs = require_all(given, signature);
  std::vector<std::string> labels;
  if (!arguments.labels.empty()) labels = io::parse_labels(read_file(arguments.labels), arguments.labels);

  const auto [device, choice] = place(arguments.devices[0], file, arguments, &given);
  const Progress progress(file.compiled ? "running" : "compiling and running");
  const measure::OpenModel opened = measure::open_model(file, given.request, {device, arguments.threads});
  const runtime::Model* model = opened.model.get();
  runtime::Context* context = opened.context.get();
  const std::vector<runtime::TensorView> input_views = measure::views_of(inputs);
  const std::vector<graph::Tensor> buffers = measure::allocate_outputs(*model, input_views);
  const measure::Stopwatch running;
  context->run(input_views, measure::views_of(buffers));
  const double whole_ms = running.milliseconds();
  const double run_ms = context->remote_seconds().value_or(whole_ms / 1e3) * 1e3;
  measure::Setting setting = setting_of(measure::Subject{&opened, input_views});
  setting.network_ms = whole_ms - run_ms;
  const measure::StartUp& start_up = setting.start_up;

  const std::vector<graph::Tensor> results = measure::results_in(buffers, *context);
  std::vector<io::NamedArray> outputs(results.size());
  for (size_t output = 0; output < results.size(); ++output) {
    const auto& [dtype, extents, bytes] = results[output];
    outputs[output] = {model->artifact().outputs[output].name, {dtype, extents, bytes}};
  }
  Report shown = report_outputs(outputs, model->artifact().outputs);
  Json::Fields fields{{"device", model->device()},
                      {"auto", choice},
                      {"target", model->program().target},
                      {"threads", model->threads()},
                      {"precision", model->program().precision()},
                      {"compile_ms", start_up.compile_ms},
                      {"from_cache", start_up.from_cache},
                      {"load_ms", start_up.load_ms},
                      {"run_ms", run_ms},
                      {"tuned_choices", setting.tuned_choices},
                      {"network", network_to_json(setting)},
                      {"outputs", shown.json}};
  if (arguments.top > 0) {
    shown = report_classes(outputs.at(0), model->artifact().outputs[0].quantisation, labels, arguments);
    fields.emplace_back("top", shown.json);
  }
  if (!arguments.output.empty()) io::write_arrays(arguments.output, outputs);
  return {format("{}\n{}load {}, first run {} on {}{}{}\n", shown.text,
                 file.compiled ? "" : format("compile {}, ", measure::show_compile_time(start_up)),
                 measure::show_ms(start_up.load_ms), measure::show_ms(run_ms), show_place(*model),
                 measure::show_tuning(setting.tuned_choices),
                 setting.sending ? "; network, apart: " + show_network(setting) : ""),
          Json::object(fields)};
}

}  // namespace strop::cli
