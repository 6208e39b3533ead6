strop_component(target USES base)
