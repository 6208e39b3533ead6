strop_component(verify USES measure)
