strop_component(import USES graph)
