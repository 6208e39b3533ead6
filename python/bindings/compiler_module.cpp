#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "device_list.hpp"
#include "emit/nvrtc.hpp"
#include "graph/interpreter.hpp"
#include "import/input_shapes.hpp"
#include "measure/report/markup.hpp"
#include "measure/tensors.hpp"
#include "measuring.hpp"
#include "released_gil.hpp"
#include "remote/board.hpp"
#include "source.hpp"
#include "tuning.hpp"
#include "verify/verify.hpp"

namespace strop::python {
namespace {

using namespace nb::literals;

nb::list describe_ports(const std::vector<measure::PortSpec>& ports) {
  nb::list described;
  for (const measure::PortSpec& port : ports) {
    nb::list shape;
    for (const auto& [sizes, name] : port.shape.value_or(std::vector<measure::Dimension>{})) {
      shape.append(nb::make_tuple(import::is_placeholder(name) ? "" : name,
                                  sizes ? nb::object(nb::make_tuple(sizes->min, sizes->max)) : nb::none()));
    }
    described.append(nb::make_tuple(port.name, numpy_name(port.dtype),
                                    port.shape ? nb::object(shape) : nb::none(),
                                    describe_quantisation(port.quantisation)));
  }
  return described;
}

Chosen choose_for_compiled(const Compiled& compiled, int threads, bool cache) {
  return to_chosen(measure::choose_device(compiled.artifact, compiled.name, cache, {threads}));
}

std::vector<runtime::Device> devices_beside(const std::string& id) {
  InterruptibleWork work;  // NOLINT(misc-const-correctness): its poll changes it
  return remote::survey_beside(id).devices;
}

/// Formats as `--input-format` spells them, the mean and the deviation.
using Formats = std::tuple<std::vector<std::string>, std::vector<float>, std::vector<float>>;

measure::CompileRequest to_options(const Sizes& sizes, const std::vector<std::string>& targets,
                                   const std::string& device, bool cache,
                                   const std::vector<std::string>& outputs, const Formats& formats) {
  const auto& [texts, mean, deviation] = formats;
  measure::CompileRequest request{targets, to_request(sizes), cache, {{}, mean, deviation}};
  request.shapes.outputs = outputs;
  for (const std::string& text : texts) add_input_format(text, request.formats);
  // A wrong device or target is refused now, though a free dimension may put off compiling.
  measure::choose_targets(targets, device);
  return request;
}

Source open_path(const std::filesystem::path& path, const measure::CompileRequest& options) {
  import::Source source = import::open_source(path);
  // The working folder may change before a free dimension is compiled.
  if (source.folder) source.folder = std::filesystem::current_path() / *source.folder;
  return {std::move(source), options};
}

// The result keeps `contents` alive.
Source open_bytes(const nb::bytes& contents, const std::string& name,
                  const measure::CompileRequest& options) {
  return {
      {.contents = Bytes(nullptr, std::as_bytes(std::span(contents.c_str(), contents.size()))), .name = name},
      options};
}

nb::dict describe_report(const verify::Report& report) {
  nb::list kernels;
  for (const auto& [name, nodes, verdict, runs, worst, finding] : report.kernels) {
    const nb::object fields = nb::make_tuple(name, nb::tuple(nb::cast(nodes)), to_string(verdict), runs);
    kernels.append(
        worst ? fields + nb::make_tuple(worst->error, worst->tolerance, nb::tuple(nb::cast(worst->position)))
              : fields);
  }
  const std::array sections{
      measure::Section{.sentences = {conclusion_of(report)}, .table = table_of(report)}};
  nb::dict fields;
  fields["message"] = conclusion_of(report);
  fields["first"] = report.first;
  fields["kernels"] = kernels;
  fields["_text"] = to_string(sections);
  fields["_html"] = to_html(sections);
  return fields;
}

/// `shapes` are those that the runner's model was compiled with.
nb::dict verify_model(const Source& source, const std::vector<Extents>& shapes, const Runner& runner,
                      const std::optional<nb::list>& arrays, const Sizes& sizes) {
  std::vector<graph::Tensor> inputs;
  if (arrays) {
    inputs = measure::copies_of(
        BorrowedArrays(runner.name(), Role::input, runner.model()->artifact().inputs, *arrays).views());
  }
  verify::Report report;
  {
    InterruptibleWork work;
    if (!arrays) inputs = measure::make_up_valid_inputs(runner.model(), to_request(sizes));
    report = verify::verify(source.import_graph(shapes),
                            source.options_for(shapes, runner.model()->device()).targets, runner.model(),
                            inputs, [&] { work.check_signals(); });
  }
  report.made_up_inputs = !arrays;
  return describe_report(report);
}

/// The reference interpreter's outputs, each as its type, shape and bytes.
nb::list interpret(const Source& source, const nb::list& arrays) {
  const std::vector<graph::Tensor> inputs = source.copy_inputs(arrays);
  std::vector<Extents> shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), &graph::Tensor::extents);
  nb::list outputs;
  for (const auto& [dtype, extents, bytes] : graph::interpret(source.import_graph(shapes), inputs))
    outputs.append(nb::make_tuple(numpy_name(dtype), extents, nb::bytes(bytes.data(), bytes.size())));
  return outputs;
}

}  // namespace

NB_MODULE(_compiler, module) {
  using Released = nb::call_guard<ReleasedGil>;
  using Polled = nb::call_guard<InterruptibleWork>;
  nb::module_::import_("strop._runtime");
  emit::look_for_nvrtc_in(nb::cast<std::vector<std::filesystem::path>>(
      nb::module_::import_("strop._packages").attr("package_folders")()));

  nb::class_<measure::CompileRequest>(module, "Options")
      .def_rw("precision", &measure::CompileRequest::precision)
      .def_rw("signature", &measure::CompileRequest::signature)
      .def_rw("use_tuning", &measure::CompileRequest::use_tuning)
      .def("precision_notes", measure::precision_notes, "device"_a, Polled());
  module.def("options", to_options, "sizes"_a, "targets"_a, "device"_a, "cache"_a, "outputs"_a, "formats"_a,
             Polled());
  module.def("open_path", open_path, "path"_a, "options"_a, Released());
  module.def("open_bytes", open_bytes, "contents"_a, "name"_a, "options"_a, nb::keep_alive<0, 1>());
  module.def("choose_device", choose_for_compiled, "compiled"_a, "threads"_a, "cache"_a, Polled());
  module.def("survey", [](const std::string& board) { return describe_devices(devices_beside(board)); });
  module.def("operator_notes", import::operator_notes);
  module.def("tflite_operator_notes", import::tflite_operator_notes);
  add_measuring(module);
  add_tuning(module);
  module.def("verify", verify_model, "source"_a, "shapes"_a, "runner"_a, "arrays"_a.none(), "sizes"_a);
  module.def("interpret", interpret, "source"_a, "arrays"_a);

  nb::class_<Source>(module, "Source")
      .def_prop_ro("name", [](const Source& source) { return visible(source.signature().model); })
      .def_prop_ro("inputs", [](const Source& source) { return describe_ports(source.signature().inputs); })
      .def_prop_ro("outputs", [](const Source& source) { return describe_ports(source.signature().outputs); })
      .def_prop_ro("dropped_inputs", [](const Source& source) { return source.signature().dropped_inputs; })
      .def_prop_ro("has_free_dimensions", &Source::has_free_dimensions)
      .def_prop_ro("needs_sizes", &Source::needs_sizes)
      .def_prop_ro("variables", &Source::variables)
      .def_prop_ro("external_files", &Source::external_files)
      .def_prop_ro("names_targets", &Source::names_targets)
      .def_prop_ro("contents",
                   [](const Source& source) {
                     const Bytes& contents = source.contents().contents;
                     return nb::bytes(contents.data(), contents.size());
                   })
      .def("choose_device", &Source::choose_device, "shapes"_a, "threads"_a, Polled())
      .def("compile", &Source::compile, "shapes"_a, "device"_a, Polled());
}

}  // namespace strop::python
