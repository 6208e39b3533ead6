# Toolchain file for x86-64 from an Arm host, with Debian's g++-x86-64-linux-gnu:
#   cmake -B build-x86_64 --toolchain cmake/x86_64-linux-gnu.cmake -DSTROP_RUNTIME_ONLY=ON
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(CMAKE_C_COMPILER x86_64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER x86_64-linux-gnu-g++)
