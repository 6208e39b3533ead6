#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>

#include "artifact/file.hpp"
#include "base/file_kind.hpp"
#include "base/text.hpp"
#include "device_array.hpp"
#include "device_list.hpp"
#include "released_gil.hpp"
#include "runner.hpp"
#include "runtime/devices.hpp"

namespace strop::python {
namespace {

using namespace nb::literals;

const char* exception_name(Fault fault) {
  switch (fault) {
    case Fault::model: return "ModelError";
    case Fault::unsupported: return "UnsupportedError";
    case Fault::input: return "InputError";
    case Fault::device: return "DeviceError";
    case Fault::system: return "ResourceError";
  }
  return "InternalError";
}

// A message may quote a damaged file, so it need not be valid UTF-8.
void set_error(const char* name, std::string_view message) {
  const nb::object type = nb::module_::import_("strop._errors").attr(name);
  const nb::object text = nb::steal(
      PyUnicode_DecodeUTF8(message.data(), static_cast<Py_ssize_t>(message.size()), "backslashreplace"));
  if (text.is_valid()) PyErr_SetObject(type.ptr(), text.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    set_error(exception_name(error.fault()), error.what());
  } catch (const std::bad_alloc&) {
    set_error("ResourceError", "out of memory");
  } catch (const std::system_error& error) {
    set_error("ResourceError", error.what());
  } catch (const std::logic_error& error) {
    set_error("InternalError", format("a bug in Strop: {}", error.what()));
  }
}

nb::list describe_ports(const std::vector<artifact::Port>& ports) {
  nb::list described;
  for (const artifact::Port& port : ports) {
    nb::list shape;
    for (const Index& extent : port.type.shape) {
      shape.append(nb::make_tuple(extent.is_constant() ? "" : name_of(extent),
                                  nb::make_tuple(extent.bounds().min, extent.bounds().max)));
    }
    described.append(nb::make_tuple(port.name, numpy_name(port.type.dtype), shape,
                                    describe_quantisation(port.quantisation)));
  }
  return described;
}

nb::dict describe_missing_backends() {
  nb::dict reasons;
  for (const auto& [name, reason] : runtime::missing_backends()) reasons[name.c_str()] = reason;
  return reasons;
}

// Empty if it is there. Only its own back end is opened.
std::string why_absent(const std::string& device) {
  try {
    runtime::find_device(device);
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

/// Outputs by the inputs that they feed.
using State = std::map<std::string, std::string>;

State state_of(const Compiled& compiled) {
  State state;
  for (const artifact::Port& input : compiled.artifact.inputs) {
    if (!input.fed_from.empty()) state[input.name] = input.fed_from;
  }
  return state;
}

void save_compiled(const Compiled& compiled, const std::filesystem::path& path, const State& state) {
  artifact::Artifact artifact = compiled.artifact;
  for (artifact::Port& input : artifact.inputs)
    input.fed_from = state.contains(input.name) ? state.at(input.name) : "";
  artifact::save(artifact, path);
}

nb::bytes compiled_to_bytes(const Compiled& compiled) {
  std::string contents;
  artifact::serialise(compiled.artifact, [&](const auto& pieces) {
    for (const std::span<const std::byte> piece : pieces)
      contents.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  });
  return nb::bytes(contents.data(), contents.size());
}

Compiled parse_compiled(const nb::bytes& contents, const std::string& name) {
  return {name, artifact::parse(Bytes::copy_of(std::string_view(contents.c_str(), contents.size())), name)};
}

Compiled read_compiled(const std::filesystem::path& path) {
  const Bytes contents = read_file(path);
  if (is_source_model(file_kind(contents))) {
    refuse(Fault::model, "{} is {}, not a .strop file. Give it to strop.compile", path.string(),
           describe_file(contents));
  }
  return {path.string(), artifact::parse(contents, path.string())};
}

}  // namespace

NB_MODULE(_runtime, module) {
  using Released = nb::call_guard<ReleasedGil>;
  nb::register_exception_translator(translate);
  // Daemon threads may still hold a model when the interpreter ends.
  nb::set_leak_warnings(false);

  module.attr("version") = STROP_VERSION;
  module.def("devices", [] { return describe_devices(runtime::devices()); });
  module.def("missing_backends", describe_missing_backends);
  module.def("why_absent", why_absent, nb::call_guard<InterruptibleWork>());
  module.def("read_compiled", read_compiled, "path"_a, Released());
  module.def("parse_compiled", parse_compiled, "contents"_a, "name"_a);

  module.def("dlpack_shape", [](const nb::ndarray<nb::ro>& array) {
    return tuple_of({array.shape_ptr(), array.shape_ptr() + array.ndim()});
  });
  bind_device_array(module);

  nb::class_<Compiled>(module, "Compiled")
      .def_prop_ro("name", [](const Compiled& compiled) { return visible(compiled.name); })
      .def_prop_ro("inputs",
                   [](const Compiled& compiled) { return describe_ports(compiled.artifact.inputs); })
      .def_prop_ro("outputs",
                   [](const Compiled& compiled) { return describe_ports(compiled.artifact.outputs); })
      .def_prop_ro("state", state_of)
      .def_prop_ro("tuned_choices",
                   [](const Compiled& compiled) { return compiled.artifact.tuned_choices(); })
      .def("to_bytes", compiled_to_bytes)
      .def("save", save_compiled, "path"_a, "state"_a, Released())
      .def(
          "load",
          [](const Compiled& compiled, const std::string& device, int threads) {
            return std::make_unique<Runner>(compiled, runtime::LoadOptions{device, threads});
          },
          "device"_a, "threads"_a);

  nb::class_<Runner>(module, "Runner")
      .def_prop_ro("device", [](const Runner& runner) { return runner.model()->device(); })
      .def("run", &Runner::run)
      .def("run_by_name", &Runner::run_by_name, "inputs"_a.none(), "out"_a.none());
}

}  // namespace strop::python
