#include <llvm-c/Disassembler.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.hpp"
#include "emit/cpu_code.hpp"
#include "emit/llvm/processor.hpp"

namespace strop::emit {

std::string disassemble(std::span<const std::byte> instructions, size_t address, Isa isa) {
  const Processor processor = processor_for(isa);
  const std::unique_ptr<void, void (*)(void*)> disassembler(
      LLVMCreateDisasmCPUFeatures(processor.triple, processor.name, processor.features, nullptr, 0, nullptr,
                                  nullptr),
      LLVMDisasmDispose);
  ensure(disassembler != nullptr, "LLVM has no disassembler for a target");

  std::string text;
  std::array<char, 256> line{};
  while (!instructions.empty()) {
    // LLVM only reads the bytes, though its signature does not say so.
    auto* bytes = const_cast<uint8_t*>(reinterpret_cast<const uint8_t*>(instructions.data()));
    const size_t length = LLVMDisasmInstruction(disassembler.get(), bytes, instructions.size(), address,
                                                line.data(), line.size());
    ensure(length > 0, "a kernel holds bytes that are no instruction");
    std::ranges::replace(line, '\t', ' ');
    text += format("{:6x}: {}\n", address, std::string_view(line.data()));
    instructions = instructions.subspan(length);
    address += length;
  }
  return text;
}

}  // namespace strop::emit
