find_package(Threads REQUIRED)

function(strop_compile_options target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -Wno-missing-field-initializers
                                           -ffunction-sections -fno-semantic-interposition)
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${STROP_WARNINGS_AS_ERRORS}
                                             VISIBILITY_INLINES_HIDDEN ON)
endfunction()

# strop_component(NAME [USES folder...]) makes the object library strop_NAME of every source in this folder.
#
# Headers are included as "NAME/file.hpp" through a directory that holds nothing but a link to this folder,
# so including a folder that is not named in USES fails to compile.
function(strop_component name)
  cmake_parse_arguments(PARSE_ARGV 1 component "" "" "USES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(strop_${name} OBJECT ${sources})
  strop_compile_options(strop_${name})

  set(headers ${PROJECT_BINARY_DIR}/headers/${name})
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${headers}/${name} SYMBOLIC)
  target_include_directories(strop_${name} PUBLIC ${headers})

  list(TRANSFORM component_USES PREPEND strop_)
  target_link_libraries(strop_${name} PUBLIC ${component_USES})
endfunction()
