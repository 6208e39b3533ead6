# Read only by `pip install`.
find_program(STROP_CCACHE ccache)
if(STROP_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Paths relative to the checkout let a build reuse the objects of one in another folder.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${STROP_CCACHE})
endif()
