// The numbers by which the PCI bus knows the makers of GPUs.
#pragma once

#include <cstdint>

namespace strop::pci {

inline constexpr uint32_t amd = 0x1002;
inline constexpr uint32_t apple = 0x106b;
inline constexpr uint32_t intel = 0x8086;
inline constexpr uint32_t nvidia = 0x10de;
inline constexpr uint32_t qualcomm = 0x5143;

}  // namespace strop::pci
