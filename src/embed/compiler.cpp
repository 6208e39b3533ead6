#include "strop/compiler.h"

#include <cstddef>
#include <cstring>
#include <span>

#include "artifact/file.hpp"
#include "measure/choice.hpp"
#include "measure/open.hpp"
#include "runtime/handles.hpp"

namespace strop {
namespace {

template <class T>
T* present(T* pointer, std::string_view what) {
  if (pointer == nullptr) refuse(Fault::input, "{} is NULL", what);
  return pointer;
}

template <class T>
std::span<const T> items(const T* first, size_t count, std::string_view what) {
  return {count > 0 ? present(first, what) : first, count};
}

Interval to_interval(strop_range range, std::string_view name) {
  if (range.min < 0 || range.min > range.max) {
    refuse(Fault::input, "the sizes {}..{} for '{}' must be in order, and not negative", range.min, range.max,
           name);
  }
  return {range.min, range.max};
}

measure::CompileRequest to_request(const strop_compile_options* given) {
  if (given == nullptr) return {};
  // Programs that were built against an earlier header know only the fields before one of these.
  if (given->size != sizeof *given && given->size != offsetof(strop_compile_options, outputs) &&
      given->size != offsetof(strop_compile_options, precision) &&
      given->size != offsetof(strop_compile_options, signature)) {
    refuse(Fault::input, "strop_compile_options.size is {}, but must be {}: set it to the struct's size",
           given->size, sizeof *given);
  }
  strop_compile_options options{};
  std::memcpy(&options, given, given->size);
  measure::CompileRequest request{.use_cache = options.no_cache == 0};
  for (const char* target : items(options.targets, options.target_count, "the list of targets")) {
    request.targets.emplace_back(present(target, "a target"));
  }
  for (const strop_input_shape& shape : items(options.shapes, options.shape_count, "the list of shapes")) {
    const std::string input = shape.input != nullptr ? shape.input : "";
    std::vector<Interval> sizes;
    for (const strop_range range : items(shape.sizes, shape.rank, "a shape")) {
      sizes.push_back(to_interval(range, input));
    }
    request.shapes.shapes[input] = std::move(sizes);
  }
  for (const strop_named_size& dim : items(options.dims, options.dim_count, "the list of dimensions")) {
    const std::string name = present(dim.name, "a dimension's name");
    request.shapes.dims[name] = to_interval(dim.sizes, name);
  }
  for (const char* name : items(options.outputs, options.output_count, "the list of outputs"))
    request.shapes.outputs.emplace_back(present(name, "an output's name"));
  for (const char* text :
       items(options.input_formats, options.input_format_count, "the list of input formats"))
    add_input_format(present(text, "an input format"), request.formats);
  const std::span mean = items(options.mean, options.mean_count, "the mean");
  const std::span deviation = items(options.deviation, options.deviation_count, "the deviation");
  request.formats.mean.assign(mean.begin(), mean.end());
  request.formats.deviation.assign(deviation.begin(), deviation.end());
  if (options.signature != nullptr) request.signature = options.signature;
  if (options.precision != nullptr) request.precision = options.precision;
  if (request.precision != "f32" && request.precision != "tf32" && request.precision != "f16")
    refuse(Fault::input, "the precision must be f32, tf32 or f16, but is '{}'", request.precision);
  return request;
}

measure::ModelFile read_source(const char* path, const measure::CompileRequest& request) {
  measure::ModelFile file = measure::read_model(present(path, "the model's path"), request.signature);
  if (file.compiled) refuse(Fault::model, "{} is already compiled. Load it instead", path);
  return file;
}

artifact::Artifact compile_file(const measure::ModelFile& file, const measure::CompileRequest& request,
                                const std::string& device) {
  return compile::compile(file.source, measure::compile_options(request, device)).artifact;
}

}  // namespace
}  // namespace strop

using namespace strop;

strop_status strop_compile(const char* path, const strop_compile_options* options,
                           const strop_load_options* load_options, strop_model** model) {
  return runtime::guard([&] {
    *present(model, "the place for the model") = nullptr;
    runtime::LoadOptions load = runtime::to_load_options(load_options);
    const measure::CompileRequest request = to_request(options);
    const measure::ModelFile file = read_source(path, request);
    if (load.device == "auto")
      load.device = measure::choose_device(file.source, request, {load.threads}).device;
    *model = runtime::make_handle(std::make_shared<const runtime::Model>(
        compile_file(file, request, load.device), load, file.source.name));
  });
}

strop_status strop_compile_to_file(const char* path, const strop_compile_options* options,
                                   const char* output) {
  return runtime::guard([&] {
    const measure::CompileRequest request = to_request(options);
    const measure::ModelFile file = read_source(path, request);
    measure::protect_model(file, path, present(output, "the output's path"), request.shapes.outputs);
    artifact::save(compile_file(file, request, "cpu"), output);
  });
}

strop_status strop_save(const strop_model* model, const char* path) {
  return runtime::guard(
      [&] { artifact::save(present(model, "the model")->model->artifact(), present(path, "the path")); });
}
