# The agents that are copied to boards. Zig builds them for both architectures against glibc 2.17.
#
# The compiler library looks for lib/strop/portable/ARCHITECTURE/strop-agent, and then for one that the system's own
# compiler has built, in lib/strop/ARCHITECTURE.
include(ExternalProject)
include(GNUInstallDirs)

add_dependencies(strop_compiler_library strop_agent)
install(TARGETS strop_agent RUNTIME DESTINATION ${CMAKE_INSTALL_LIBDIR}/strop/${strop_own_agent_folder})
if(NOT STROP_PORTABLE_AGENTS)
  # Those of an earlier configuration would grow stale, and still be preferred.
  file(REMOVE_RECURSE ${PROJECT_BINARY_DIR}/lib/strop/portable)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import ziglang; print(ziglang.__path__[0])"
                OUTPUT_VARIABLE zig_folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
if(CMAKE_CXX_COMPILER_LAUNCHER MATCHES "ccache")
  # pip puts Zig in a new folder for each build, so ccache is told what compiler it is.
  execute_process(COMMAND ${zig_folder}/zig version OUTPUT_VARIABLE zig_version OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(zig_launcher ${CMAKE_COMMAND} -E env CCACHE_COMPILERTYPE=clang CCACHE_COMPILERCHECK=string:zig-${zig_version}
                   ${CMAKE_CXX_COMPILER_LAUNCHER})
  list(JOIN zig_launcher "|" zig_launcher)
endif()
foreach(architecture x86_64 aarch64)
  set(folder strop/portable/${architecture})
  ExternalProject_Add(strop_agent_${architecture}
    SOURCE_DIR ${PROJECT_SOURCE_DIR}
    BINARY_DIR ${PROJECT_BINARY_DIR}/agents/${architecture}
    LIST_SEPARATOR |
    CMAKE_ARGS --toolchain ${PROJECT_SOURCE_DIR}/cmake/zig.cmake
               -DSTROP_ZIG=${zig_folder}/zig
               -DSTROP_ZIG_ARCHITECTURE=${architecture}
               -DCMAKE_CXX_COMPILER_LAUNCHER=${zig_launcher}
               -DSTROP_RUNTIME_ONLY=ON
               -DSTROP_AGENT_FOLDER=${PROJECT_BINARY_DIR}/lib/${folder}
    BUILD_COMMAND ${CMAKE_COMMAND} --build . --target strop_agent
    BUILD_ALWAYS ON
    INSTALL_COMMAND "")
  install(PROGRAMS ${PROJECT_BINARY_DIR}/lib/${folder}/strop-agent DESTINATION ${CMAKE_INSTALL_LIBDIR}/${folder})
endforeach()
