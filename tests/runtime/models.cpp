#include "models.hpp"

#include "target/host.hpp"

namespace strop::testing {
namespace {

using artifact::Space;

template <class T>
Bytes bytes_of(const std::vector<T>& items) {
  return Bytes::copy_of(std::as_bytes(std::span(items)));
}

Bytes doubling_code(Isa isa) {
  if (isa == Isa::aarch64) {
    return bytes_of<uint32_t>({
        0xa9400400,  // ldp x0, x1, [x0]
        0xbc637800,  // ldr s0, [x0, x3, lsl 2]
        0x1e202800,  // fadd s0, s0, s0
        0xbc237820,  // str s0, [x1, x3, lsl 2]
        0xd65f03c0,  // ret
    });
  }
  const uint8_t prefix = isa == Isa::x86_64 ? 0xf3 : 0xc5;
  const uint8_t escape = isa == Isa::x86_64 ? 0x0f : 0xfa;
  return bytes_of<uint8_t>({
      0x48,   0x8b,   0x07,              // mov rax, [rdi]
      0x48,   0x8b,   0x57, 0x08,        // mov rdx, [rdi + 8]
      0xf3,   0x0f,   0x10, 0x04, 0x88,  // movss xmm0, [rax + 4 rcx]
      prefix, escape, 0x58, 0xc0,        // addss xmm0, xmm0, or its AVX form
      0xf3,   0x0f,   0x11, 0x04, 0x8a,  // movss [rdx + 4 rcx], xmm0
      0xc3,                              // ret
  });
}

float& element(void* buffer, int64_t index) { return static_cast<float*>(buffer)[index]; }

void weigh(void* const* buffers, int64_t* symbols, void* /*scratch*/, int64_t column, int64_t /*previous*/) {
  for (int64_t i = column; i < 3 * symbols[0]; i += 3) {
    element(buffers[2], i) = element(buffers[0], i) * element(buffers[1], 0);
  }
}

template <int Sign>
void mix(void* const* buffers, int64_t* /*symbols*/, void* /*scratch*/, int64_t task, int64_t /*previous*/) {
  element(buffers[2], task) = element(buffers[0], task) + Sign * element(buffers[1], task);
}

}  // namespace

artifact::Artifact doubling_model(const std::vector<Isa>& isas) {
  const Index n = Index::symbol("n", {0, 1000});
  artifact::Artifact model{{n}, {{"x", {DType::f32, {n}}}}, {{"y", {DType::f32, {n}}}}};
  const artifact::Launch launch{
      "double", 0, n, {{Space::input, 0, 0, 4000}, {Space::output, 0, 0, 4000, true}}};
  for (const Isa isa : isas) {
    const Bytes code = doubling_code(isa);
    model.programs.push_back({to_string(isa), isa, code, {{0, static_cast<int64_t>(code.size())}}, {launch}});
  }
  return model;
}

artifact::Program program_calling(const std::vector<artifact::KernelFunction>& functions) {
  constexpr uint64_t x86_jump = 0x0000'0000'0002'25ff;  // jmp [rip + 2]
  constexpr uint64_t arm_jump = 0xd61f'0200'5800'0050;  // ldr x16, 8; br x16
  const Isa isa = host_runs(Isa::aarch64) ? Isa::aarch64 : Isa::x86_64;
  artifact::Program program{to_string(isa), isa};
  std::vector<uint64_t> code;
  for (const artifact::KernelFunction function : functions) {
    program.kernels.push_back({8 * std::ssize(code), 8});
    code.push_back(isa == Isa::aarch64 ? arm_jump : x86_jump);
    code.push_back(reinterpret_cast<uint64_t>(function));
  }
  program.code = bytes_of(code);
  return program;
}

artifact::Artifact mixing_model() {
  constexpr int64_t bytes = 8 * 3 * 4;
  const Index batch = Index::symbol("batch", {1, 8});
  const TensorType type{DType::f32, {batch, 3}};
  const artifact::Argument a{Space::input, 0, 0, bytes};
  const artifact::Argument weighted{Space::arena, 0, 64, bytes};
  artifact::Program program = program_calling({weigh, mix<1>, mix<-1>});
  program.arena_bytes = 64 + bytes;
  program.launches = {
      {"weigh",
       0,
       3,
       {{Space::input, 1, 0, bytes}, {Space::segment, 0, 0, 4}, {Space::arena, 0, 64, bytes, true}}},
      {"add", 1, 3 * batch, {a, weighted, {Space::output, 0, 0, bytes, true}}},
      {"subtract", 2, 3 * batch, {a, weighted, {Space::output, 1, 0, bytes, true}}},
  };
  return {{batch},
          {{"a", type}, {"b", type}},
          {{"sum", type}, {"difference", type}},
          {program},
          {bytes_of<float>({10})}};
}

}  // namespace strop::testing
