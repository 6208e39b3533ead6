strop_component(graph USES target)
