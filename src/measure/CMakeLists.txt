strop_component(measure USES compile runtime)
