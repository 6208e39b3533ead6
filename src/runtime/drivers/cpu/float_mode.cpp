#include "runtime/drivers/cpu/float_mode.hpp"

namespace strop::runtime::cpu {
namespace {

#ifdef __x86_64__
constexpr uint64_t flush_to_zero = 0x8000;
constexpr uint64_t mask_exceptions = 0x1f80;
constexpr uint64_t denormals_are_zero = 0x0040;
constexpr uint64_t kernel_mode = flush_to_zero | mask_exceptions | denormals_are_zero;

uint64_t read_mode() { return __builtin_ia32_stmxcsr(); }
void write_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<uint32_t>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t kernel_mode = uint64_t{1} << 24U;  // FZ, which covers operands and results

uint64_t read_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void write_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "Strop runs on x86-64 and AArch64"
#endif

}  // namespace

KernelFloatMode::KernelFloatMode() : callers_(read_mode()) { write_mode(kernel_mode); }
KernelFloatMode::~KernelFloatMode() { write_mode(callers_); }

}  // namespace strop::runtime::cpu
