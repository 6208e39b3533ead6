#include "io/image.hpp"

#include <algorithm>
#include <climits>
#include <cmath>
#include <memory>

#include "base/limits.hpp"
#include "io/little_endian.hpp"
#include "io/orientation.hpp"
#include "io/stb.hpp"

namespace strop::io {
namespace {

// The grey that detectors are usually trained with.
constexpr uint8_t padding_grey = 114;

struct Layout {
  size_t channel_axis = 0;
  size_t height_axis = 0;  ///< the width follows it
  int channels = 3;
};

/// A rectangle of interleaved 8-bit pixels.
struct Pixels {
  uint8_t* data = nullptr;
  int width = 0;
  int height = 0;
  int channels = 0;
  int row_bytes = 0;

  [[nodiscard]] Pixels centre(double inner_width, double inner_height) const {
    const int w = std::clamp(static_cast<int>(std::lround(inner_width)), 1, width);
    const int h = std::clamp(static_cast<int>(std::lround(inner_height)), 1, height);
    return {row((height - h) / 2) + ptrdiff_t{(width - w) / 2} * channels, w, h, channels, row_bytes};
  }
  [[nodiscard]] uint8_t* row(int y) const { return data + ptrdiff_t{y} * row_bytes; }
};

[[noreturn]] void refuse_input(const std::string& file, const ImageInput& input, std::string_view why) {
  refuse(Fault::input, "{} is an image, but input '{}' {}. Give it an array (.npy) instead", file, input.name,
         why);
}

Layout layout_of(const std::string& file, const ImageInput& input) {
  const auto& shape = input.shape;
  if (input.dtype != DType::f32 && input.dtype != DType::u8) {
    refuse_input(file, input, format("is {}, and an image can only become real numbers or u8", input.dtype));
  }
  if (shape.size() != 3 && shape.size() != 4) {
    refuse_input(file, input,
                 format("has rank {}, and an image has rank 3, or 4 with a batch", shape.size()));
  }
  const size_t first = shape.size() - 3;
  const size_t last = shape.size() - 1;
  if (const Interval batch = shape[0].value_or(Interval{1, 1});
      first == 1 && (batch.min > 1 || batch.max < 1)) {
    refuse_input(file, input, format("takes a batch of {}", batch.min));
  }
  const auto admits = [&](size_t axis, int channels, bool exactly) {
    const Interval sizes = shape[axis].value_or(Interval{0, INT64_MAX});
    return exactly ? sizes == Interval{channels, channels} : sizes.min <= channels && channels <= sizes.max;
  };
  for (const bool exactly : {true, false}) {
    for (const int channels : {3, 1, 4}) {
      if (input.channels_last != true && admits(first, channels, exactly))
        return {first, first + 1, channels};
      if (input.channels_last != false && admits(last, channels, exactly)) return {last, first, channels};
    }
  }
  refuse_input(file, input, "has neither 1, 3 nor 4 channels, first or last");
}

void check_normalisation(const ImageInput& input, const ImageOptions& options, int channels) {
  for (const std::vector<float>* values : {&options.mean, &options.deviation}) {
    if (!values->empty() && input.dtype == DType::u8) {
      refuse(Fault::input, "input '{}' is u8 and takes the pixels as they are, so they cannot be normalised",
             input.name);
    }
    if (values->size() > 1 && values->size() != static_cast<size_t>(channels)) {
      refuse(Fault::input,
             "the image for input '{}' has {} channel(s), but the mean or deviation has {} values",
             input.name, channels, values->size());
    }
  }
}

struct DecodedImage {
  std::unique_ptr<uint8_t, void (*)(void*)> owner;
  Pixels pixels;
};

DecodedImage decode_image(const Bytes& contents, const std::string& file, int channels) {
  // stb reads zeros past the end of a BMP, so its declared length is checked here.
  const std::string_view text = contents.text();
  if (text.starts_with("BM")) part_of(text, 0, read_number<uint32_t>(text, 2, file), file);

  const auto* bytes = reinterpret_cast<const uint8_t*>(contents.data());
  const int length = static_cast<int>(std::min<size_t>(contents.size(), INT_MAX));
  int width = 0;
  int height = 0;
  int stored_channels = 0;
  // A BMP that is stored from the top has a negative height.
  if (stbi_info_from_memory(bytes, length, &width, &height, &stored_channels) != 0 &&
      std::abs(int64_t{width} * height) > limits::image_pixels) {
    refuse(Fault::input, "{} has {}x{} pixels, and the limit is {} in all. Scale it down", file, width,
           std::abs(int64_t{height}), limits::image_pixels);
  }

  uint8_t* const data = stbi_load_from_memory(bytes, length, &width, &height, &stored_channels, channels);
  DecodedImage image{{data, stbi_image_free}};
  if (data == nullptr || width < 1 || height < 1) {
    const char* reason = stbi_failure_reason();
    refuse(Fault::input,
           "{} is a truncated, damaged or unusual image ({}). Save it again as an ordinary PNG or JPEG", file,
           reason != nullptr ? reason : "it has no pixels");
  }
  image.pixels = {data, width, height, channels, width * channels};
  return image;
}

// `room` then holds the pixels.
Pixels upright(const Pixels& stored, Orientation how, std::vector<uint8_t>& room) {
  if (how == Orientation{}) return stored;
  const int width = how.is_transposed ? stored.height : stored.width;
  const int height = how.is_transposed ? stored.width : stored.height;
  room.resize(static_cast<size_t>(stored.row_bytes) * static_cast<size_t>(stored.height));
  uint8_t* next = room.data();
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      int across = how.is_mirrored ? width - 1 - x : x;
      int down = how.is_flipped ? height - 1 - y : y;
      if (how.is_transposed) std::swap(across, down);
      next = std::copy_n(stored.row(down) + ptrdiff_t{across} * stored.channels, stored.channels, next);
    }
  }
  return {room.data(), width, height, stored.channels, width * stored.channels};
}

void resample(const Pixels& from, const Pixels& to) {
  // A triangle filter widens with the reduction, so it antialiases. Inside the border, it is Pillow's
  // bilinear.
  if (stbir_resize_uint8_generic(from.data, from.width, from.height, from.row_bytes, to.data, to.width,
                                 to.height, to.row_bytes, from.channels, STBIR_ALPHA_CHANNEL_NONE, 0,
                                 STBIR_EDGE_CLAMP, STBIR_FILTER_TRIANGLE, STBIR_COLORSPACE_LINEAR,
                                 nullptr) == 0) {
    throw std::bad_alloc();
  }
}

void resize(const Pixels& from, const Pixels& to, Resize how) {
  const double across = static_cast<double>(to.width) / from.width;
  const double down = static_cast<double>(to.height) / from.height;
  const double cover = std::max(across, down);
  const double fit = std::min(across, down);
  switch (how) {
    case Resize::stretch: resample(from, to); break;
    case Resize::crop: resample(from.centre(to.width / cover, to.height / cover), to); break;
    case Resize::letterbox: resample(from, to.centre(from.width * fit, from.height * fit)); break;
  }
}

void store(const Pixels& pixels, bool channels_last, bool bgr, const ImageOptions& options,
           const Array& array) {
  const auto channels = static_cast<size_t>(pixels.channels);
  const size_t area = static_cast<size_t>(pixels.width) * static_cast<size_t>(pixels.height);
  for (size_t channel = 0; channel < channels; ++channel) {
    const float mean = options.mean.empty() ? 0 : options.mean[channel % options.mean.size()];
    const float deviation =
        options.deviation.empty() ? 1 : options.deviation[channel % options.deviation.size()];
    for (size_t pixel = 0; pixel < area; ++pixel) {
      const uint8_t value = pixels.data[pixel * channels + (bgr ? channels - 1 - channel : channel)];
      const size_t position = channels_last ? pixel * channels + channel : channel * area + pixel;
      if (array.dtype == DType::u8) {
        array.bytes.writable()[position] = std::byte{value};
      } else {
        reinterpret_cast<float*>(array.bytes.writable())[position] =
            (static_cast<float>(value) / 255 - mean) / deviation;
      }
    }
  }
}

}  // namespace

bool is_image(const Bytes& contents) {
  const std::string_view text = contents.text();
  return text.starts_with("\x89PNG") || text.starts_with("\xff\xd8\xff") || text.starts_with("BM");
}

Array fit_image(const Bytes& contents, const std::string& file, const ImageInput& input,
                const ImageOptions& options) {
  const Layout layout = layout_of(file, input);
  check_normalisation(input, options, layout.channels);
  const DecodedImage decoded = decode_image(contents, file, layout.channels);
  std::vector<uint8_t> turned;
  const Pixels picture = upright(decoded.pixels, orientation_of(contents.text()), turned);

  const auto side = [&](size_t axis, int own) {
    const Interval sizes = input.shape[axis].value_or(Interval{1, limits::fitted_side});
    const int64_t size = std::clamp<int64_t>(own, sizes.min, sizes.max);
    if (size < 1 || size > limits::fitted_side)
      refuse_input(file, input,
                   format("has a side of {} pixels, and the limit is {}", size, limits::fitted_side));
    return static_cast<int>(size);
  };
  const int height = side(layout.height_axis, picture.height);
  const int width = side(layout.height_axis + 1, picture.width);
  Array array{.dtype = input.dtype, .extents = Extents(input.shape.size(), 1)};
  array.extents[layout.channel_axis] = layout.channels;
  array.extents[layout.height_axis] = height;
  array.extents[layout.height_axis + 1] = width;
  array.bytes = Bytes::allocate(byte_count(array.dtype, array.extents, file));

  std::vector<uint8_t> canvas(byte_count(DType::u8, array.extents, file), padding_grey);
  const Pixels fitted{canvas.data(), width, height, layout.channels, width * layout.channels};
  resize(picture, fitted, options.resize);
  store(fitted, layout.channel_axis > layout.height_axis, input.bgr, options, array);
  return array;
}

}  // namespace strop::io
