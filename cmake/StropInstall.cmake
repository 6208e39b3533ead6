# Installs the runtime, the public headers and the package that `find_package(strop)` reads.
# The compiler library and the executable add themselves to the export set `strop_targets`.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS strop_runtime_library EXPORT strop_targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(STROP_RUNTIME_ONLY)
  install(FILES include/strop/runtime.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/strop)
else()
  install(DIRECTORY include/strop TYPE INCLUDE)
endif()

# The libraries have no public dependencies, so the exported targets are the whole package.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/strop)
install(EXPORT strop_targets NAMESPACE strop:: FILE stropConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/stropConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/stropConfigVersion.cmake DESTINATION ${package_folder})
