# Toolchain file for a 64-bit Arm board, with Debian's g++-aarch64-linux-gnu:
#   cmake -B build-aarch64 --toolchain cmake/aarch64-linux-gnu.cmake -DSTROP_RUNTIME_ONLY=ON
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
