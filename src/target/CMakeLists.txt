strop_component(target USES base)

# A description is made once for a model, and the runtime is meant to stay under 1 MB.
target_compile_options(strop_target PRIVATE $<$<CONFIG:Release>:-Os>)
