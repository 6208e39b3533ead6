// Headless contexts of OpenGL 4.3 and OpenGL ES 3.1, through EGL.
#pragma once

#define GL_GLEXT_PROTOTYPES
#include <GL/glcorearb.h>

#include <set>
#include <string>
#include <string_view>

#include "runtime/drivers/common.hpp"
#include "runtime/drivers/gpu.hpp"
#include "runtime/drivers/opengl/egl.hpp"

// The two APIs give these the same signatures, and their constants the same values.
// clang-format off
#define STROP_OPENGL_FUNCTIONS(X) \
  X(GetError) X(GetString) X(GetStringi) X(GetIntegerv) X(GetInteger64v) X(GetIntegeri_v) X(Enable) X(Flush) \
  X(Finish) X(GenBuffers) X(DeleteBuffers) X(BindBuffer) X(BindBufferRange) X(BufferData) X(BufferSubData) \
  X(CopyBufferSubData) X(MapBufferRange) X(UnmapBuffer) X(CreateShader) X(ShaderSource) X(CompileShader) \
  X(GetShaderInfoLog) X(DeleteShader) X(CreateProgram) X(AttachShader) X(DetachShader) X(LinkProgram) \
  X(ProgramParameteri) X(GetProgramiv) X(GetProgramInfoLog) X(GetProgramBinary) X(ProgramBinary) \
  X(DeleteProgram) X(UseProgram) X(DispatchCompute) X(MemoryBarrier) X(GenQueries) X(DeleteQueries) \
  X(FenceSync) X(ClientWaitSync) X(DeleteSync)
#define STROP_OPENGL_OPTIONAL_FUNCTIONS(X) \
  X(BufferStorage) X(BindBuffersRange) X(QueryCounter) X(GetQueryObjectui64v) X(GetGraphicsResetStatus) \
  X(MaxShaderCompilerThreadsKHR) X(DebugMessageControl) X(GetDebugMessageLog)
// clang-format on

namespace strop::runtime::opengl {

struct Functions {
#define STROP_OPENGL_MEMBER(name) decltype(&gl##name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  STROP_OPENGL_FUNCTIONS(STROP_OPENGL_MEMBER)  // NOLINT(readability-identifier-naming): the API's own names
  /// Null where the context lacks them.
  STROP_OPENGL_OPTIONAL_FUNCTIONS(STROP_OPENGL_MEMBER)  // NOLINT(readability-identifier-naming)
#undef STROP_OPENGL_MEMBER
};

/// It is current on the thread that made it, which must be one of Strop's own, and serves no other.
class Context {
 public:
  /// Refuses with a phrase.
  Context(EGLDisplay display, Api api);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  [[nodiscard]] const Functions& gl() const { return gl_; }
  [[nodiscard]] const gpu::Listing& listing() const { return listing_; }
  [[nodiscard]] GLint number(GLenum query) const;
  /// Refuses if a call has failed since the last check. `action` completes "could not ...".
  void check(std::string_view action) const;
  void forget_errors() const;

 private:
  void create();
  void release();
  void bind_functions();
  void describe();
  [[nodiscard]] GpuLimits limits() const;
  [[nodiscard]] std::string text(GLenum query) const;
  [[nodiscard]] bool has(const char* extension) const { return extensions_.contains(extension); }
  [[nodiscard]] bool is_es() const { return listing_.identity.api == Api::opengl_es; }
  [[nodiscard]] std::string take_messages() const;

  EGLDisplay display_;
  EGLContext context_ = EGL_NO_CONTEXT;
  Functions gl_;
  std::set<std::string> extensions_;
  gpu::Listing listing_;
  mutable bool is_lost_ = false;
};

}  // namespace strop::runtime::opengl
