# Stand-ins for libcuda.so.1 and NVRTC, which run CUDA on the host. They lie in this folder of the build, where
# nothing finds them unless it is told to, and they are never installed.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=address")
  # Items run as fibers, whose stacks are reused without being unwound.
  add_compile_options(--param=asan-stack=0)
endif()

function(strop_standin_part name kind)
  set(sources "")
  foreach(folder IN LISTS ARGN)
    strop_find_sources(found ${folder})
    list(APPEND sources ${found})
  endforeach()
  add_library(${name} ${kind} ${sources})
  strop_compile_options(${name})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE strop_base)
  if(kind STREQUAL SHARED)
    target_link_libraries(${name} PRIVATE strop_standin_compiler ${CMAKE_DL_LIBS})
    target_link_options(${name} PRIVATE LINKER:--gc-sections LINKER:--no-undefined LINKER:-Bsymbolic
                        LINKER:-z,nodelete LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  endif()
endfunction()

strop_standin_part(strop_standin_compiler OBJECT compiler cuda/compiler)
target_compile_definitions(strop_standin_compiler PRIVATE STROP_HOST_COMPILER="${CMAKE_CXX_COMPILER}")
strop_standin_part(strop_standin_nvrtc SHARED cuda/nvrtc)
set_target_properties(strop_standin_nvrtc PROPERTIES OUTPUT_NAME nvrtc_standin)
strop_standin_part(strop_standin_cuda SHARED cuda/driver groups)
set_target_properties(strop_standin_cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
target_compile_options(strop_standin_cuda PRIVATE -O2)
add_library(strop_standin_nvml SHARED nvml/nvml.cpp)
strop_compile_options(strop_standin_nvml)
set_target_properties(strop_standin_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1)

# Metal's compiler is a Clang, and only Clang knows address spaces and vectors as Metal has them.
find_program(STROP_CLANG NAMES clang++ clang++-22 clang++-19)
if(NOT STROP_CLANG)
  set(STROP_CLANG clang++)
endif()
strop_standin_part(strop_standin_shaders STATIC metal compiler groups)
target_sources(strop_standin_shaders PRIVATE ${PROJECT_SOURCE_DIR}/src/runtime/drivers/cpu/float_mode.cpp)
target_include_directories(strop_standin_shaders PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(strop_standin_shaders PRIVATE STROP_CLANG="${STROP_CLANG}")
target_compile_options(strop_standin_shaders PRIVATE -O2)
target_link_libraries(strop_standin_shaders PRIVATE ${CMAKE_DL_LIBS})
file(READ metal/host_calls.hpp host_calls)
file(READ metal/metal_stdlib metal_stdlib)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS metal/host_calls.hpp metal/metal_stdlib)
file(CONFIGURE OUTPUT metal_stdlib_generated.h @ONLY
     CONTENT "constexpr char metal_stdlib_text[] = R\"text(@host_calls@@metal_stdlib@)text\";\n")

foreach(header portable.hpp portable_instructions.hpp)
  configure_file(cuda/${header} ${header} COPYONLY)
endforeach()

configure_file(with-cuda with-cuda COPYONLY)

add_custom_target(strop_standins DEPENDS strop_standin_cuda strop_standin_nvrtc strop_standin_nvml)

add_subdirectory(objc)
