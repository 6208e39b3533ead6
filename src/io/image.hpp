#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/array.hpp"

namespace strop::io {

enum class Resize : uint8_t {
  stretch,
  crop,       ///< scale to cover, and keep the centre
  letterbox,  ///< scale to fit, and pad with grey
};

struct ImageOptions {
  Resize resize = Resize::stretch;
  /// For values in 0..1: none, one for all channels, or one for each.
  std::vector<float> mean;
  std::vector<float> deviation;
};

/// The model's input that an image is fitted to.
struct ImageInput {
  std::string name;
  DType dtype = DType::f32;
  /// Channels first or last, with or without a batch. Nothing stands for a free dimension.
  std::vector<std::optional<Interval>> shape;
  std::optional<bool> channels_last;  ///< absent where the shape has to tell
  bool bgr = false;
};

/// By content: PNG, JPEG or BMP.
bool is_image(const Bytes& contents);

/// An image as grey, RGB or RGBA, as the input has 1, 3 or 4 channels: f32 in 0..1 and then normalised, or u8
/// as it is. Where the input leaves the size open, the image keeps its own as far as it may.
Array fit_image(const Bytes& contents, const std::string& file, const ImageInput& input,
                const ImageOptions& options);

}  // namespace strop::io
