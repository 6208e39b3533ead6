strop_component(kernel USES base)
