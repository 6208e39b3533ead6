// The one file that compiles stb. It includes stb.hpp for the settings and the hidden declarations.
#include "io/stb.hpp"

#define STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <stb_image_resize.h>
