strop_component(artifact USES target)

# The host's flatc and headers serve a cross build too: reading and writing a FlatBuffer needs no library.
find_program(STROP_FLATC flatc REQUIRED NO_CMAKE_FIND_ROOT_PATH)
strop_use_headers(strop_artifact PRIVATE flatbuffers/flatbuffers.h)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/plan_generated.h
  COMMAND ${STROP_FLATC} --cpp --scoped-enums -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/plan.fbs
  DEPENDS plan.fbs
  VERBATIM)
target_sources(strop_artifact PRIVATE ${generated}/plan_generated.h)
target_include_directories(strop_artifact SYSTEM PRIVATE ${generated})
