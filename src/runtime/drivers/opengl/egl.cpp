#include "runtime/drivers/opengl/egl.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/format.hpp"

namespace strop::runtime::opengl {
namespace {

bool lists(const char* words, std::string_view word) {
  return words != nullptr && gpu::has_word(words, word);
}

// Mesa lists every card's node, and complains on standard error when asked to open one that it may not, or
// one of NVIDIA's. NVIDIA's own driver needs no node, and may name one that a container lacks.
std::vector<EGLDeviceEXT> usable_devices(std::vector<std::string>& obstacles) {
  PFNEGLQUERYDEVICESEXTPROC query_devices = nullptr;
  PFNEGLQUERYDEVICESTRINGEXTPROC query_string = nullptr;
  egl().find(query_devices, "eglQueryDevicesEXT");
  egl().find(query_string, "eglQueryDeviceStringEXT");
  std::vector<EGLDeviceEXT> devices(64);
  EGLint count = 0;
  if (query_devices == nullptr || query_string == nullptr ||
      query_devices(static_cast<EGLint>(devices.size()), devices.data(), &count) == EGL_FALSE)
    return {};
  devices.resize(static_cast<size_t>(count));

  const auto offers = [&](EGLDeviceEXT device, std::string_view extension) {
    return lists(query_string(device, EGL_EXTENSIONS), extension);
  };
  const auto node = [&](EGLDeviceEXT device, std::string_view extension, EGLint query) {
    const char* path = offers(device, extension) ? query_string(device, query) : nullptr;
    return std::string(path == nullptr ? "" : path);
  };
  const auto card = [&](EGLDeviceEXT device) {
    return node(device, "EGL_EXT_device_drm", EGL_DRM_DEVICE_FILE_EXT);
  };
  const auto is_nvidia = [&](EGLDeviceEXT device) { return offers(device, "EGL_NV_device_cuda"); };
  std::vector<EGLDeviceEXT> usable;
  for (EGLDeviceEXT device : devices) {
    if (!is_nvidia(device) && !card(device).empty()) {
      const auto drives_it = [&](EGLDeviceEXT other) {
        return is_nvidia(other) && card(other) == card(device);
      };
      if (std::ranges::any_of(devices, drives_it)) continue;
      const std::string path = node(device, "EGL_EXT_device_drm_render_node", EGL_DRM_RENDER_NODE_FILE_EXT);
      if (!path.empty() && access(path.c_str(), R_OK | W_OK) != 0) {
        obstacles.push_back(format("{} cannot be opened; join the group that owns it", path));
        continue;
      }
    }
    usable.push_back(device);
  }
  return usable;
}

}  // namespace

Egl::Egl() {
  library.bind(get_proc_address, "eglGetProcAddress");
  library.bind(get_error, "eglGetError");
  library.bind(query_string, "eglQueryString");
  library.bind(get_display, "eglGetDisplay");
  library.bind(initialize, "eglInitialize");
  library.bind(bind_api, "eglBindAPI");
  library.bind(choose_config, "eglChooseConfig");
  library.bind(create_context, "eglCreateContext");
  library.bind(destroy_context, "eglDestroyContext");
  library.bind(make_current, "eglMakeCurrent");
  library.bind(release_thread, "eglReleaseThread");
  fork_guard();
}

const Egl& egl() {
  static const Egl functions;
  return functions;
}

std::string egl_error() { return format("EGL error {:#x}", egl().get_error()); }

const gpu::ForkGuard& fork_guard() {
  static const gpu::ForkGuard guard("OpenGL");
  return guard;
}

std::vector<EGLDisplay> open_displays(std::vector<std::string>& obstacles) {
  std::vector<EGLDisplay> displays;
  const auto add = [&](EGLDisplay display) {
    if (display != EGL_NO_DISPLAY && egl().initialize(display, nullptr, nullptr) == EGL_TRUE) {
      displays.push_back(display);
    } else {
      obstacles.push_back(format("a display could not be opened ({})", egl_error()));
    }
  };
  const char* extensions = egl().query_string(EGL_NO_DISPLAY, EGL_EXTENSIONS);
  PFNEGLGETPLATFORMDISPLAYEXTPROC platform_display = nullptr;
  egl().find(platform_display, "eglGetPlatformDisplayEXT");
  if (platform_display != nullptr && lists(extensions, "EGL_EXT_platform_device")) {
    for (EGLDeviceEXT device : usable_devices(obstacles))
      add(platform_display(EGL_PLATFORM_DEVICE_EXT, device, nullptr));
  }
  if (displays.empty() && platform_display != nullptr && lists(extensions, "EGL_MESA_platform_surfaceless"))
    add(platform_display(EGL_PLATFORM_SURFACELESS_MESA, nullptr, nullptr));
  if (displays.empty()) {
    if (EGLDisplay display = egl().get_display(EGLNativeDisplayType{}); display != EGL_NO_DISPLAY)
      add(display);
  }
  return displays;
}

}  // namespace strop::runtime::opengl
