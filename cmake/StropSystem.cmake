# What differs between Linux and macOS in the build. Folders named linux/ and macos/ are compiled only for their own.
if(APPLE)
  set(strop_other_system linux)
  set(strop_own_agent_folder macOS)
  set(strop_origin @loader_path)
  # GCC contracts nothing in standard C++, and the reference interpreter should round alike everywhere.
  set(strop_system_compile_options -ffp-contract=off)
  # Apple's linker refuses undefined symbols, and binds a library's own, without being asked.
  set(strop_library_link_options LINKER:-dead_strip)
  set(strop_lasting_link_options "")
  set(strop_hiding_link_options "LINKER:-unexported_symbol,*llvm*" "LINKER:-unexported_symbol,_LLVM*")
  set(strop_agent_link_options LINKER:-dead_strip LINKER:-x)
else()
  set(strop_other_system macos)
  set(strop_own_agent_folder ${CMAKE_SYSTEM_PROCESSOR})
  set(strop_origin $ORIGIN)
  set(strop_system_compile_options -ffunction-sections -fno-semantic-interposition)
  set(strop_library_link_options LINKER:--gc-sections LINKER:--no-undefined LINKER:-Bsymbolic-functions)
  set(strop_lasting_link_options LINKER:-z,nodelete)
  set(strop_hiding_link_options LINKER:--exclude-libs,ALL LINKER:--as-needed
                                LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/hidden.map)
  set(strop_agent_link_options LINKER:--gc-sections -s
                               "$<$<CXX_COMPILER_ID:GNU>:-static-libstdc++;-static-libgcc>")
endif()

# Homebrew does not link these two formulae into its prefix. The agents for boards take their headers from it too.
if(CMAKE_HOST_APPLE)
  find_program(STROP_BREW brew PATHS /opt/homebrew/bin /usr/local/bin)
  if(STROP_BREW)
    execute_process(COMMAND ${STROP_BREW} --prefix OUTPUT_VARIABLE brew OUTPUT_STRIP_TRAILING_WHITESPACE)
    list(APPEND CMAKE_PREFIX_PATH ${brew}/opt/llvm@22 ${brew}/opt/opencl-headers ${brew})
  endif()
endif()
