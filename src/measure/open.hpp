#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compile/compile.hpp"
#include "runtime/model.hpp"

namespace strop::measure {

/// A source model or a `.strop` file, told apart by content.
struct ModelFile {
  import::Source source;
  std::optional<artifact::Artifact> compiled;  ///< present for a `.strop` file
  double read_ms = 0;
};

/// `signature` is as in `import::Source`.
ModelFile read_model(const std::filesystem::path& path, const std::string& signature = {});

/// Refuses an `output` that is the file at `path`, from which `file` was read, or one that holds its weights.
void protect_model(const ModelFile& file, const std::filesystem::path& path,
                   const std::filesystem::path& output, const std::vector<std::string>& output_tensors);

/// The targets of these names, or with no names, that of `device`. A GPU's is there once for each
/// architecture of the CPU targets among them, which serve as its hosts. Without any, this machine is its
/// host.
std::vector<Target> choose_targets(const std::vector<std::string>& names, const std::string& device);

struct CompileRequest {
  std::vector<std::string> targets;  ///< none means the device's
  import::ShapeRequest shapes;
  bool use_cache = true;
  import::InputFormats formats;
  std::string precision = "f32";  ///< or "tf32" or "f16"
  bool use_tuning = true;         ///< what the tuning database has for the device
  std::string signature;          ///< for whoever opens the source
};

compile::Options compile_options(const CompileRequest& request, const std::string& device);

/// A sentence for each target that lacks the arithmetic that was asked for. Where `auto` is yet to choose the
/// target, there is none, and its `Choice` has them.
std::vector<std::string> precision_notes(const CompileRequest& request, const std::string& device);

/// What it took to get a model ready.
struct StartUp {
  double compile_ms = 0;  ///< 0 for a `.strop` file; on a cache hit, the time to find and check the entry
  bool from_cache = false;
  double load_ms = 0;  ///< reading and checking a `.strop` file, mapping the code, and making a context
};

/// "412 ms", "9.31 ms (from the cache)", or that nothing was compiled.
std::string show_compile_time(const StartUp& start_up);

/// ", with 12 tuned choices", or nothing for none.
std::string show_tuning(size_t tuned_choices);

struct OpenModel {
  std::shared_ptr<const runtime::Model> model;
  std::unique_ptr<runtime::Context> context;
  StartUp start_up;
};

/// Compiles a source model through the cache, then loads it. A `.strop` file is only loaded.
OpenModel open_model(const ModelFile& file, const CompileRequest& request,
                     const runtime::LoadOptions& options);

}  // namespace strop::measure
