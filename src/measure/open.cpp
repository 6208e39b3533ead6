#include "measure/open.hpp"

#include <algorithm>

#include "artifact/file.hpp"
#include "base/file_kind.hpp"
#include "measure/stopwatch.hpp"
#include "measure/table.hpp"
#include "runtime/devices.hpp"

namespace strop::measure {
namespace {

// The plainest CPU target of each architecture: a GPU's host steps are too small to gain from more.
std::vector<Target> hosts_among(const std::vector<Target>& targets) {
  const auto is_for_arm = [](const Target& target) { return is_arm(target.isa); };
  std::vector<Target> hosts;
  for (const Target& target : targets) {
    if (target.gpu) continue;
    const auto kin = std::ranges::find(hosts, is_for_arm(target), is_for_arm);
    if (kin == hosts.end()) {
      hosts.push_back(target);
    } else if (target.isa < kin->isa) {
      *kin = target;
    }
  }
  return hosts;
}

// Without tensor cores tf32 is f32, and shares its code and its entry in the cache.
void set_precision(Gpu& gpu, const std::string& name) {
  for (const Precision precision : {Precision::f16, Precision::tf32}) {
    if (name == to_string(precision)) gpu.precision = precision;
  }
  if (gpu.precision == Precision::tf32 && !gpu.uses_tensor_cores()) gpu.precision = Precision::f32;
}

}  // namespace

ModelFile read_model(const std::filesystem::path& path, const std::string& signature) {
  const Stopwatch reading;
  ModelFile file{.source = import::open_source(path)};
  file.source.signature = signature;
  const import::Source& source = file.source;
  switch (file_kind(source.contents)) {
    case FileKind::strop: file.compiled = artifact::parse(source.contents, source.name); break;
    case FileKind::onnx:
    case FileKind::tflite: break;
    case FileKind::other:
      refuse(Fault::model, "{} is {}. Expected an ONNX model, a TFLite model or a .strop file", source.name,
             describe_file(source.contents));
  }
  file.read_ms = reading.milliseconds();
  return file;
}

void protect_model(const ModelFile& file, const std::filesystem::path& path,
                   const std::filesystem::path& output, const std::vector<std::string>& output_tensors) {
  std::error_code absent;
  if (!std::filesystem::exists(output, absent)) return;
  std::vector<std::filesystem::path> files;
  if (!file.compiled) files = import::describe(file.source, output_tensors).external_files;
  files.push_back(path);
  for (const std::filesystem::path& each : files) {
    if (!std::filesystem::equivalent(each, output, absent)) continue;
    refuse(Fault::input, "writing {} would overwrite {}the model {}. Choose another name", output.string(),
           each == path ? "" : "the weights of ", file.source.name);
  }
}

std::vector<Target> choose_targets(const std::vector<std::string>& names, const std::string& device) {
  // Looked up even where targets are named, so that an absent device is never passed over.
  const runtime::Device found = runtime::find_device(device);
  if (names.empty()) return {found.target};
  std::vector<Target> named;
  for (const std::string& name : names) {
    Target target = parse_target(name);
    if (std::ranges::count(named, target.name, &Target::name) == 0) named.push_back(std::move(target));
  }
  const std::vector<Target> hosts = hosts_among(named);
  std::vector<Target> targets;
  for (Target& target : named) {
    if (!target.gpu) {
      targets.push_back(target);
      continue;
    }
    // So that a software device can try out any family's kernels.
    if (found.gpu && found.gpu->api == target.gpu->api && found.gpu->limits.loop_rounds != 0)
      target.gpu->limits.loop_rounds = found.gpu->limits.loop_rounds;
    if (hosts.empty()) targets.push_back(with_gpu(found.target, *target.gpu));
    for (const Target& host : hosts) targets.push_back(with_gpu(host, *target.gpu));
  }
  return targets;
}

compile::Options compile_options(const CompileRequest& request, const std::string& device) {
  std::vector<Target> targets = choose_targets(request.targets, device);
  for (Target& target : targets) {
    if (target.gpu) set_precision(*target.gpu, request.precision);
  }
  return {.targets = std::move(targets),
          .shapes = request.shapes,
          .use_cache = request.use_cache,
          .formats = request.formats,
          .tuned_for = request.use_tuning ? runtime::find_device(device).name : ""};
}

std::vector<std::string> precision_notes(const CompileRequest& request, const std::string& device) {
  std::vector<std::string> notes;
  if (request.precision == "f32" || (device == "auto" && request.targets.empty())) return notes;
  const compile::Options options = compile_options(request, device);
  for (const Target& target : options.targets) {
    if (target.gpu && target.gpu->uses_tensor_cores()) continue;
    const bool stores_halves = target.gpu && target.gpu->precision == Precision::f16;
    if (stores_halves && target.gpu->limits.has_matrices) continue;
    std::string note =
        stores_halves ? format("the code for {} stores f16, but has no matrix units, so it computes in f32",
                               target.name)
                      : format("the {} has no {} arithmetic, so it computes in f32",
                               target.gpu ? "code for " + target.name : "CPU code", request.precision);
    if (std::ranges::count(notes, note) == 0) notes.push_back(std::move(note));
  }
  return notes;
}

std::string show_compile_time(const StartUp& start_up) {
  if (start_up.compile_ms == 0) return "none needed";
  return show_ms(start_up.compile_ms) + (start_up.from_cache ? " (from the cache)" : "");
}

std::string show_tuning(size_t tuned_choices) {
  return tuned_choices == 0 ? "" : ", with " + show_count(static_cast<double>(tuned_choices), "tuned choice");
}

OpenModel open_model(const ModelFile& file, const CompileRequest& request,
                     const runtime::LoadOptions& options) {
  OpenModel opened;
  artifact::Artifact artifact;
  if (file.compiled) {
    artifact = *file.compiled;
    opened.start_up.load_ms = file.read_ms;
  } else {
    const Stopwatch compiling;
    compile::Result result = compile::compile(file.source, compile_options(request, options.device));
    artifact = std::move(result.artifact);
    opened.start_up = {.compile_ms = file.read_ms + compiling.milliseconds(),
                       .from_cache = result.from_cache};
  }
  const Stopwatch loading;
  opened.model = std::make_shared<const runtime::Model>(std::move(artifact), options, file.source.name);
  opened.context = std::make_unique<runtime::Context>(opened.model);
  opened.start_up.load_ms += loading.milliseconds();
  return opened;
}

}  // namespace strop::measure
