strop_component(compile USES artifact import generate emit)
