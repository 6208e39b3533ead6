#include "import/import.hpp"

#include "base/file_kind.hpp"
#include "base/files.hpp"
#include "import/onnx/onnx.hpp"

namespace strop::import {
namespace {

// Puts the model's name before whatever `read` refuses.
template <class Read>
auto read_source(const Source& source, Read read) {
  switch (file_kind(source.contents)) {
    case FileKind::onnx: break;
    case FileKind::strop:
      refuse(Fault::model, "{} is already compiled, and this needs the ONNX model that it was made from",
             source.name);
    case FileKind::other:
      refuse(Fault::model, "expected an ONNX model, but {} is {}", source.name,
             describe_file(source.contents));
  }
  try {
    return read();
  } catch (const Error& error) {
    refuse(error.fault(), "{}: {}", source.name, error.what());
  }
}

}  // namespace

Source open_source(const std::filesystem::path& path) {
  return {read_file(path), path.string(), path.has_parent_path() ? path.parent_path() : "."};
}

Description describe(const Source& source, const std::vector<std::string>& outputs) {
  return read_source(source, [&] { return onnx::describe(source, outputs); });
}

void check_supported(const Source& source, const std::vector<std::string>& outputs) {
  read_source(source, [&] { onnx::check_supported(source, outputs); });
}

std::map<std::string, std::string> operator_notes() { return onnx::operator_notes(); }

graph::Graph import_model(const Source& source, const ShapeRequest& request) {
  return read_source(source, [&] { return onnx::import_model(source, request); });
}

}  // namespace strop::import
