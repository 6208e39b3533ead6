# The program that tests run under qemu-user. It is built for this processor as part of the tests, and for the
# other architecture as a project of its own, together with the cross-built runtime and agent.
cmake_minimum_required(VERSION 3.25)
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(strop_runner LANGUAGES C CXX)
  set(STROP_RUNTIME_ONLY ON)
  add_subdirectory(${root} strop)
endif()

add_executable(strop_runner runner.cpp ../support/guarded_run.cpp ../support/tensor_file.cpp)
strop_compile_options(strop_runner)
target_compile_features(strop_runner PRIVATE cxx_std_20)
target_include_directories(strop_runner PRIVATE ${root}/tests ${root}/src)
target_link_libraries(strop_runner PRIVATE strop::runtime)
if(PROJECT_NAME STREQUAL "strop_runner")
  return()
endif()

add_custom_target(strop_runners)
add_dependencies(strop_runners strop_runner)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(other x86_64)
else()
  set(other aarch64)
endif()
find_program(STROP_QEMU_X86_64 qemu-x86_64)
find_program(STROP_CROSS_QEMU qemu-${other})
find_program(STROP_CROSS_COMPILER ${other}-linux-gnu-g++)

# An empty string stands for what is missing.
set(qemu_x86_64 "")
# qemu would fill the memory with its tables of a sanitizer's terabytes of address space.
if(STROP_QEMU_X86_64 AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  set(qemu_x86_64 ${STROP_QEMU_X86_64})
endif()
set(cross_runner "")
if(STROP_CROSS_QEMU AND STROP_CROSS_COMPILER)
  include(ExternalProject)
  set(cross_folder ${CMAKE_CURRENT_BINARY_DIR}/${other})
  set(cross_runner ${cross_folder}/strop_runner)
  ExternalProject_Add(strop_cross_runner
    SOURCE_DIR ${CMAKE_CURRENT_SOURCE_DIR}
    BINARY_DIR ${cross_folder}
    CMAKE_ARGS --toolchain ${root}/cmake/${other}-linux-gnu.cmake
               -DCMAKE_BUILD_TYPE=Release
               -DSTROP_AGENT_FOLDER=${PROJECT_BINARY_DIR}/lib/strop/${other}
               -DCMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}
               -DSTROP_WARNINGS_AS_ERRORS=${STROP_WARNINGS_AS_ERRORS}
    BUILD_ALWAYS ON
    INSTALL_COMMAND "")
  add_dependencies(strop_runners strop_cross_runner)
else()
  message(STATUS "Tests of ${other} code will be skipped: they need ${other}-linux-gnu-g++ and qemu-${other}")
endif()

set(strop_runner_definitions
  STROP_NATIVE_RUNNER="${CMAKE_CURRENT_BINARY_DIR}/strop_runner"
  STROP_QEMU_X86_64="${qemu_x86_64}"
  STROP_CROSS_RUNNER="${cross_runner}"
  STROP_CROSS_QEMU="${STROP_CROSS_QEMU}"
  STROP_CROSS_LIBRARIES="/usr/${other}-linux-gnu"
  PARENT_SCOPE)
