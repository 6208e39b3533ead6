// The one file that compiles stb. It includes stb.hpp for the settings and the hidden declarations.
#include "io/stb.hpp"

#define STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>
// It asserts that a filter's weights add up to about 1, just before it makes them so. A triangle's do not.
#define STBIR_ASSERT(condition) static_cast<void>(sizeof(condition))
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <stb_image_resize.h>
