#include "runtime/drivers/opengl/context.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/process.hpp"
#include "runtime/drivers/library.hpp"
#include "runtime/drivers/opengl/egl.hpp"

namespace strop::runtime::opengl {
namespace {

// From GL_NVX_gpu_memory_info.
constexpr GLenum video_kilobytes_query = 0x9047;

bool mentions(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != text.npos; });
}

std::string error_name(GLenum error) {
  switch (error) {
    case GL_OUT_OF_MEMORY: return "GL_OUT_OF_MEMORY";
    case GL_CONTEXT_LOST: return "GL_CONTEXT_LOST";
    case GL_INVALID_ENUM: return "GL_INVALID_ENUM";
    case GL_INVALID_VALUE: return "GL_INVALID_VALUE";
    case GL_INVALID_OPERATION: return "GL_INVALID_OPERATION";
    default: return format("error {:#x}", error);
  }
}

}  // namespace

Context::Context(EGLDisplay display, Api api) : display_(display) {
  listing_.identity.api = api;
  try {
    create();
    bind_functions();
    describe();
  } catch (...) {
    release();
    throw;
  }
}

Context::~Context() { release(); }

void Context::release() {
  egl().make_current(display_, EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT);
  if (context_ != EGL_NO_CONTEXT) egl().destroy_context(display_, context_);
  egl().release_thread();
}

void Context::create() {
  const std::array<EGLint, 5> wanted{EGL_SURFACE_TYPE, 0, EGL_RENDERABLE_TYPE,
                                     is_es() ? EGL_OPENGL_ES3_BIT : EGL_OPENGL_BIT, EGL_NONE};
  EGLConfig config = nullptr;
  EGLint count = 0;
  egl().choose_config(display_, wanted.data(), &config, 1, &count);

  // The first pair asks to be told of a lost device, which not every driver can do.
  const std::array<EGLint, 7> attributes{is_es() ? EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT
                                                 : EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY,
                                         EGL_LOSE_CONTEXT_ON_RESET,
                                         EGL_CONTEXT_MAJOR_VERSION,
                                         is_es() ? 3 : 4,
                                         EGL_CONTEXT_MINOR_VERSION,
                                         is_es() ? 1 : 3,
                                         EGL_NONE};
  if (egl().bind_api(is_es() ? EGL_OPENGL_ES_API : EGL_OPENGL_API) == EGL_TRUE) {
    context_ = egl().create_context(display_, config, EGL_NO_CONTEXT, attributes.data());
    if (context_ == EGL_NO_CONTEXT)
      context_ = egl().create_context(display_, config, EGL_NO_CONTEXT, attributes.data() + 2);
  }
  if (context_ == EGL_NO_CONTEXT ||
      egl().make_current(display_, EGL_NO_SURFACE, EGL_NO_SURFACE, context_) == EGL_FALSE) {
    const std::string error = egl_error();
    const char* vendor = egl().query_string(display_, EGL_VENDOR);
    refuse(Fault::device, "the driver '{}' has no headless {} ({})", vendor == nullptr ? "" : vendor,
           is_es() ? "OpenGL ES 3.1" : "OpenGL 4.3", error);
  }
}

void Context::bind_functions() {
  const auto require = [&]<class Function>(Function*& pointer, const char* name) {
    egl().find(pointer, name);
    // Before EGL 1.5 only extensions need be found that way.
    if (pointer == nullptr) Library(vendor_library(Vendor::gles)).bind(pointer, name);
  };
#define STROP_OPENGL_BIND(name) require(gl_.name, "gl" #name);
  STROP_OPENGL_FUNCTIONS(STROP_OPENGL_BIND)
#undef STROP_OPENGL_BIND
  for (GLint i = number(GL_NUM_EXTENSIONS); i-- > 0;)
    extensions_.emplace(reinterpret_cast<const char*>(gl_.GetStringi(GL_EXTENSIONS, static_cast<GLuint>(i))));

  // EGL may give an address for any name at all, so only the extensions tell what there is.
  const std::string suffix = is_es() ? "EXT" : "";
  if (has(is_es() ? "GL_EXT_buffer_storage" : "GL_ARB_buffer_storage"))
    egl().find(gl_.BufferStorage, "glBufferStorage" + suffix);
  if (has("GL_ARB_multi_bind")) egl().find(gl_.BindBuffersRange, "glBindBuffersRange");
  if (!is_es() || has("GL_EXT_disjoint_timer_query")) {
    egl().find(gl_.QueryCounter, "glQueryCounter" + suffix);
    egl().find(gl_.GetQueryObjectui64v, "glGetQueryObjectui64v" + suffix);
  }
  if (has(is_es() ? "GL_EXT_robustness" : "GL_ARB_robustness"))
    egl().find(gl_.GetGraphicsResetStatus,
               is_es() ? "glGetGraphicsResetStatusEXT" : "glGetGraphicsResetStatusARB");
  if (has("GL_KHR_parallel_shader_compile")) {
    egl().find(gl_.MaxShaderCompilerThreadsKHR, "glMaxShaderCompilerThreadsKHR");
  } else if (has("GL_ARB_parallel_shader_compile")) {
    egl().find(gl_.MaxShaderCompilerThreadsKHR, "glMaxShaderCompilerThreadsARB");
  }
  if (has("GL_KHR_debug")) {
    require(gl_.DebugMessageControl, is_es() ? "glDebugMessageControlKHR" : "glDebugMessageControl");
    require(gl_.GetDebugMessageLog, is_es() ? "glGetDebugMessageLogKHR" : "glGetDebugMessageLog");
    gl_.DebugMessageControl(GL_DONT_CARE, GL_DONT_CARE, GL_DONT_CARE, 0, nullptr, GL_FALSE);
    gl_.DebugMessageControl(GL_DEBUG_SOURCE_API, GL_DEBUG_TYPE_ERROR, GL_DONT_CARE, 0, nullptr, GL_TRUE);
    gl_.Enable(GL_DEBUG_OUTPUT);
  }
}

GpuLimits Context::limits() const {
  GLint width = 0;
  gl_.GetIntegeri_v(GL_MAX_COMPUTE_WORK_GROUP_SIZE, 0, &width);
  GLint64 block_bytes = 0;
  gl_.GetInteger64v(GL_MAX_SHADER_STORAGE_BLOCK_SIZE, &block_bytes);
  return {.group_size = std::min(width, number(GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS)),
          .shared_bytes = number(GL_MAX_COMPUTE_SHARED_MEMORY_SIZE),
          // Some drivers keep it in 32 bits, and extend the sign.
          .buffer_bytes = block_bytes < 0 ? INT32_MAX : block_bytes,
          .buffers = std::min({number(GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS),
                               number(GL_MAX_SHADER_STORAGE_BUFFER_BINDINGS),
                               number(GL_MAX_COMBINED_SHADER_OUTPUT_RESOURCES)}),

          .has_f64 = !is_es(),
          .loop_rounds = mentions(listing_.identity.name, {"llvmpipe"}) ? 65535 : 0};
}

void Context::describe() {
  GpuIdentity& identity = listing_.identity;
  const std::string renderer = text(GL_RENDERER);
  identity.vendor = text(GL_VENDOR);
  // NVIDIA's names go on with the bus and the host's instructions: "/PCIe/SSE2".
  identity.name = identity.vendor.starts_with("NVIDIA") ? renderer.substr(0, renderer.find('/')) : renderer;

  identity.is_software = mentions(renderer, {"llvmpipe", "softpipe", "SwiftShader"});
  identity.limits = limits();
  if (has("GL_NV_shader_thread_group")) {
    identity.units = number(GL_SM_COUNT_NV);
    identity.subgroup = number(GL_WARP_SIZE_NV);
  }
  listing_.driver = text(GL_VERSION);
  // OpenGL does not tell, and to copy is right on any device.
  const bool is_integrated =
      identity.is_software || mentions(renderer, {"Mali", "Adreno", "PowerVR", "V3D", "Tegra", "Apple"}) ||
      (mentions(renderer, {"Intel"}) && !mentions(renderer, {"Arc", "DG1", "DG2", "BMG"}));
  listing_.is_unified = is_integrated && gpu::may_unify_memory();
  if (is_integrated) {
    listing_.memory_bytes = machine_memory_bytes();
  } else if (has("GL_NVX_gpu_memory_info")) {
    listing_.memory_bytes = int64_t{number(video_kilobytes_query)} << 10U;
  }
  // llvmpipe takes its timestamps as it draws, which is not when it computes.
  if (identity.is_software) gl_.QueryCounter = nullptr;
  forget_errors();
}

GLint Context::number(GLenum query) const {
  GLint value = 0;
  gl_.GetIntegerv(query, &value);
  return value;
}

std::string Context::text(GLenum query) const {
  const GLubyte* words = gl_.GetString(query);
  return words == nullptr ? "" : reinterpret_cast<const char*>(words);
}

/// Empties the log, and gives the first: the others may only follow from it.
std::string Context::take_messages() const {
  std::string first;
  if (gl_.GetDebugMessageLog == nullptr) return first;
  std::string message(static_cast<size_t>(number(GL_MAX_DEBUG_MESSAGE_LENGTH)) + 1, '\0');
  while (gl_.GetDebugMessageLog(1, static_cast<GLsizei>(message.size()), nullptr, nullptr, nullptr, nullptr,
                                nullptr, message.data()) == 1) {
    if (first.empty()) first = format(" ({})", message.c_str());
  }
  return first;
}

void Context::forget_errors() const {
  // There is a flag for each kind of error, and a lost context may never stop giving its own.
  constexpr int kinds = 8;
  for (int i = 0; i < kinds && gl_.GetError() != GL_NO_ERROR;) ++i;
  [[maybe_unused]] const std::string dropped = take_messages();
}

void Context::check(std::string_view action) const {
  const GLenum error = gl_.GetError();
  is_lost_ = is_lost_ || error == GL_CONTEXT_LOST ||
             (gl_.GetGraphicsResetStatus != nullptr && gl_.GetGraphicsResetStatus() != GL_NO_ERROR);
  if (error == GL_NO_ERROR && !is_lost_) return;
  const std::string words = take_messages();
  forget_errors();
  refuse(Fault::device, "the OpenGL device '{}' {}could not {}: {}{}", listing_.identity.name,
         is_lost_ ? "was lost, and " : "", action, error_name(is_lost_ ? GL_CONTEXT_LOST : error), words);
}

}  // namespace strop::runtime::opengl
