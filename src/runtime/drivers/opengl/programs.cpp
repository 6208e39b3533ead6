// Drivers compile on threads of their own until they are asked for an outcome. So every shader is begun
// before any is linked, and every one linked before any is examined.
#include <cstring>
#include <optional>

#include "base/error.hpp"
#include "base/processors.hpp"
#include "runtime/drivers/binary_cache.hpp"
#include "runtime/drivers/opengl/device.hpp"

namespace strop::runtime::opengl {
namespace {

GLint program_number(const Functions& gl, GLuint program, GLenum query) {
  GLint value = 0;
  gl.GetProgramiv(program, query, &value);
  return value;
}

std::string program_key(const Context& context, const artifact::GpuKernel& kernel) {
  return format("opengl\n{}\n{}\n{}", context.listing().identity.name, context.listing().driver,
                kernel.source);
}

// An entry is the binary's format, and then the binary.
void restore(const Functions& gl, GLuint program, const std::string& key) {
  const std::optional<Bytes> entry = read_cached(key);
  GLenum kind = 0;
  if (!entry || entry->size() <= sizeof kind) return;
  std::memcpy(&kind, entry->data(), sizeof kind);
  gl.ProgramBinary(program, kind, entry->data() + sizeof kind,
                   static_cast<GLsizei>(entry->size() - sizeof kind));
}

void keep(const Functions& gl, GLuint program, const std::string& key) {
  GLsizei bytes = program_number(gl, program, GL_PROGRAM_BINARY_LENGTH);
  if (bytes <= 0) return;
  GLenum kind = 0;
  std::vector<std::byte> entry(sizeof kind + static_cast<size_t>(bytes));
  gl.GetProgramBinary(program, bytes, &bytes, &kind, entry.data() + sizeof kind);
  std::memcpy(entry.data(), &kind, sizeof kind);
  if (gl.GetError() == GL_NO_ERROR) write_cached(key, std::span(entry).first(sizeof kind + bytes));
}

std::string log_of(PFNGLGETSHADERINFOLOGPROC function, GLuint name) {
  std::string log(4096, '\0');
  function(name, static_cast<GLsizei>(log.size()), nullptr, log.data());
  log.erase(log.find_last_not_of(std::string_view(" \n\0", 3)) + 1);
  return log;
}

}  // namespace

void build_programs(const Context& context, std::span<const artifact::GpuKernel> kernels,
                    std::span<GLuint> programs) {
  const Functions& gl = context.gl();
  if (gl.MaxShaderCompilerThreadsKHR != nullptr)
    gl.MaxShaderCompilerThreadsKHR(static_cast<GLuint>(hardware_thread_count()));
  const bool has_binaries = context.number(GL_NUM_PROGRAM_BINARY_FORMATS) > 0;
  for (size_t k = 0; k < kernels.size(); ++k) {
    programs[k] = gl.CreateProgram();
    if (has_binaries) restore(gl, programs[k], program_key(context, kernels[k]));
  }
  context.forget_errors();

  struct Fresh {
    size_t kernel = 0;
    GLuint shader = 0;
  };
  std::vector<Fresh> fresh;
  for (size_t k = 0; k < kernels.size(); ++k) {
    if (program_number(gl, programs[k], GL_LINK_STATUS) == GL_TRUE) continue;
    const GLuint shader = gl.CreateShader(GL_COMPUTE_SHADER);
    const char* text = kernels[k].source.c_str();
    gl.ShaderSource(shader, 1, &text, nullptr);
    gl.CompileShader(shader);
    fresh.push_back({k, shader});
  }
  for (const auto& [k, shader] : fresh) {
    gl.AttachShader(programs[k], shader);
    gl.ProgramParameteri(programs[k], GL_PROGRAM_BINARY_RETRIEVABLE_HINT, GL_TRUE);
    gl.LinkProgram(programs[k]);
  }
  std::optional<size_t> rejected;
  std::string reason;
  for (const auto& [k, shader] : fresh) {
    if (program_number(gl, programs[k], GL_LINK_STATUS) == GL_TRUE) {
      if (has_binaries) keep(gl, programs[k], program_key(context, kernels[k]));
    } else if (!rejected) {
      rejected = k;
      reason =
          format("{}\n{}", log_of(gl.GetShaderInfoLog, shader), log_of(gl.GetProgramInfoLog, programs[k]));
    }
    gl.DetachShader(programs[k], shader);
    gl.DeleteShader(shader);
  }
  if (!rejected) return;
  context.forget_errors();
  context.check("load kernels");
  throw gpu::RejectedKernel(format("the OpenGL device '{}'", context.listing().identity.name), *rejected,
                            reason);
}

Programs::~Programs() {
  device.tidy([&](const Context& context) {
    context.gl().UseProgram(0);
    for (const GLuint name : names) context.gl().DeleteProgram(name);
  });
}

}  // namespace strop::runtime::opengl
