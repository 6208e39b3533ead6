strop_component(generate USES graph kernel)
