strop_component(base)

# Used as headers only, so the host's copies serve a cross build too.
find_path(STROP_FMT_INCLUDE fmt/core.h REQUIRED NO_CMAKE_FIND_ROOT_PATH)
find_path(STROP_XXHASH_INCLUDE xxhash.h REQUIRED NO_CMAKE_FIND_ROOT_PATH)
target_include_directories(strop_base SYSTEM PUBLIC ${STROP_FMT_INCLUDE} PRIVATE ${STROP_XXHASH_INCLUDE})
target_link_libraries(strop_base PUBLIC Threads::Threads)
