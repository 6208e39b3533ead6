strop_component(artifact USES target)
