#include "runtime/handles.hpp"

#include <algorithm>
#include <system_error>

namespace strop::runtime {
namespace {

thread_local std::string kept_message;
thread_local const char* last_message = "";

void keep_message(const char* prefix, const char* message) noexcept {
  try {
    kept_message = std::string(prefix) + message;
    last_message = kept_message.c_str();
  } catch (const std::bad_alloc&) {
    last_message = "out of memory";
  }
}

strop_status status_of(Fault fault) {
  switch (fault) {
    case Fault::model: return STROP_ERROR_MODEL;
    case Fault::unsupported: return STROP_ERROR_UNSUPPORTED;
    case Fault::input: return STROP_ERROR_INPUT;
    case Fault::device: return STROP_ERROR_DEVICE;
    case Fault::system: return STROP_ERROR_SYSTEM;
  }
  return STROP_ERROR_INTERNAL;
}

strop_port describe(const artifact::Port& port, strop_model& owner) {
  PortArrays& arrays = *owner.arrays.emplace_back(std::make_unique<PortArrays>());
  arrays.names.reserve(port.type.shape.size());
  for (const Index& extent : port.type.shape) {
    arrays.shape.push_back(extent.is_constant() ? extent.value() : -1);
    arrays.min_shape.push_back(std::max<int64_t>(extent.bounds().min, 0));
    arrays.max_shape.push_back(extent.bounds().max);
    arrays.name_pointers.push_back(extent.is_constant() ? nullptr
                                                        : arrays.names.emplace_back(name_of(extent)).c_str());
  }
  return {.name = port.name.c_str(),
          .dtype = static_cast<strop_dtype>(port.type.dtype),
          .rank = arrays.shape.size(),
          .shape = arrays.shape.data(),
          .min_shape = arrays.min_shape.data(),
          .max_shape = arrays.max_shape.data(),
          .dimension_names = arrays.name_pointers.data(),
          .scale = port.quantisation ? port.quantisation->scale : 0,
          .zero_point = port.quantisation ? port.quantisation->zero_point : 0};
}

}  // namespace

strop_model* make_handle(std::shared_ptr<const Model> model) {
  auto handle = std::make_unique<strop_model>();
  handle->model = std::move(model);
  const artifact::Artifact& artifact = handle->model->artifact();
  for (const artifact::Port& port : artifact.inputs) handle->inputs.push_back(describe(port, *handle));
  for (const artifact::Port& port : artifact.outputs) handle->outputs.push_back(describe(port, *handle));
  return handle.release();
}

LoadOptions to_load_options(const strop_load_options* options) {
  if (options == nullptr) return {};
  constexpr size_t largest_size = 4096;
  if (options->size < sizeof *options || options->size > largest_size) {
    refuse(Fault::input,
           "the options give their size as {}. Set `size` to sizeof(strop_load_options), which is {}",
           options->size, sizeof *options);
  }
  const std::string_view later_fields(reinterpret_cast<const char*>(options + 1),
                                      options->size - sizeof *options);
  if (later_fields.find_first_not_of('\0') != std::string_view::npos) {
    refuse(Fault::unsupported,
           "the options set a field that this version of Strop lacks. Upgrade the library");
  }
  return {.device = options->device == nullptr ? "cpu" : options->device, .threads = options->threads};
}

strop_status status_of_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    keep_message("", error.what());
    return status_of(error.fault());
  } catch (const std::bad_alloc&) {
    last_message = "out of memory";
    return STROP_ERROR_SYSTEM;
  } catch (const std::system_error& error) {
    keep_message("", error.what());
    return STROP_ERROR_SYSTEM;
  } catch (const std::exception& error) {
    keep_message("a bug in Strop: ", error.what());
  } catch (...) {
    last_message = "a bug in Strop: an exception of an unknown type";
  }
  return STROP_ERROR_INTERNAL;
}

}  // namespace strop::runtime

const char* strop_last_error() { return strop::runtime::last_message; }
