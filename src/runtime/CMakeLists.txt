strop_component(runtime USES artifact)
