// EGL's functions, and the displays through which it reaches each device.
#pragma once

#define EGL_NO_X11
#include <EGL/egl.h>
#include <EGL/eglext.h>

#include <string>
#include <vector>

#include "runtime/drivers/common.hpp"
#include "runtime/drivers/library.hpp"

namespace strop::runtime::opengl {

struct Egl {
  Egl();

  template <class Function>
  void find(Function*& pointer, const std::string& name) const {
    pointer = reinterpret_cast<Function*>(get_proc_address(name.c_str()));
  }

  Library library{vendor_library(Vendor::egl)};
  PFNEGLGETPROCADDRESSPROC get_proc_address = nullptr;
  PFNEGLGETERRORPROC get_error = nullptr;
  PFNEGLQUERYSTRINGPROC query_string = nullptr;
  PFNEGLGETDISPLAYPROC get_display = nullptr;
  PFNEGLINITIALIZEPROC initialize = nullptr;
  PFNEGLBINDAPIPROC bind_api = nullptr;
  PFNEGLCHOOSECONFIGPROC choose_config = nullptr;
  PFNEGLCREATECONTEXTPROC create_context = nullptr;
  PFNEGLDESTROYCONTEXTPROC destroy_context = nullptr;
  PFNEGLMAKECURRENTPROC make_current = nullptr;
  PFNEGLRELEASETHREADPROC release_thread = nullptr;
};

/// Opens the library at the first call, or refuses with a phrase.
const Egl& egl();
/// Why this thread's latest call failed.
std::string egl_error();

const gpu::ForkGuard& fork_guard();

/// One for each device, initialised. They are never terminated, since the application may have the same.
/// Why any device has none is added to `obstacles`.
std::vector<EGLDisplay> open_displays(std::vector<std::string>& obstacles);

}  // namespace strop::runtime::opengl
