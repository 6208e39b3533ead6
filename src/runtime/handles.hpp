// What lies behind the C interface's opaque handles, for the code that implements and extends it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/model.hpp"
#include "strop/runtime.h"

namespace strop::runtime {

/// The arrays that a `strop_port` points into.
struct PortArrays {
  Extents shape;
  Extents min_shape;
  Extents max_shape;
  std::vector<std::string> names;
  std::vector<const char*> name_pointers;
};

/// A handle for the caller to release with `strop_model_free`.
strop_model* make_handle(std::shared_ptr<const Model> model);

/// The C options, which may be null or come from another version of the header.
LoadOptions to_load_options(const strop_load_options* options);

/// Inside a `catch`: keeps the exception's message for `strop_last_error`, and gives its status.
strop_status status_of_exception() noexcept;

/// Calls `body`, and lets no exception cross into C.
template <class Body>
strop_status guard(const Body& body) noexcept {
  try {
    body();
    return STROP_OK;
  } catch (...) {
    return status_of_exception();
  }
}

}  // namespace strop::runtime

struct strop_model {
  std::shared_ptr<const strop::runtime::Model> model;
  std::vector<strop_port> inputs;
  std::vector<strop_port> outputs;
  std::vector<std::unique_ptr<strop::runtime::PortArrays>> arrays;
};

struct strop_context {
  strop::runtime::Context context;
  /// Kept between runs, so that a run allocates nothing.
  std::vector<strop::runtime::TensorView> inputs;
  std::vector<strop::runtime::TensorView> outputs;
};
