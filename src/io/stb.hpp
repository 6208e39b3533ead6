#pragma once

// The standard headers come first, so that their declarations keep their visibility.
#include <cstdint>
#include <cstdlib>

#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_FAILURE_USERMSG

// Hidden, because a program that links Strop may have a copy of its own.
#pragma GCC visibility push(hidden)
#include <stb_image.h>
#include <stb_image_resize.h>
#pragma GCC visibility pop
