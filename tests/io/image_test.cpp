#include "io/image.hpp"

#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#include <stb/stb_image_write.h>

#include "refusal.hpp"

namespace strop::io {
namespace {

using Values = std::vector<double>;
enum class Format : uint8_t { png, jpeg, bmp };
constexpr int64_t open = -1;

Bytes encode(int width, int channels, const std::vector<uint8_t>& pixels, Format format = Format::png) {
  std::string file;
  const auto append = [](void* text, void* data, int size) {
    static_cast<std::string*>(text)->append(static_cast<const char*>(data), static_cast<size_t>(size));
  };
  const int height = static_cast<int>(pixels.size()) / width / channels;
  switch (format) {
    case Format::png: stbi_write_png_to_func(append, &file, width, height, channels, pixels.data(), 0); break;
    case Format::jpeg:
      stbi_write_jpg_to_func(append, &file, width, height, channels, pixels.data(), 95);
      break;
    case Format::bmp: stbi_write_bmp_to_func(append, &file, width, height, channels, pixels.data()); break;
  }
  return Bytes::copy_of(file);
}

Array fit(const Bytes& image, const Extents& shape, const ImageOptions& options = {},
          DType dtype = DType::u8) {
  ImageInput input{.name = "x", .dtype = dtype};
  for (const int64_t size : shape) {
    input.shape.push_back(size == open ? std::nullopt : std::optional(Interval{size, size}));
  }
  return fit_image(image, "photo", input, options);
}

Bytes two_pixels() { return encode(2, 3, {10, 20, 30, 40, 50, 60}); }

TEST(Image, ChannelsGoWhereTheInputHasThem) {
  EXPECT_EQ(to_doubles(fit(two_pixels(), {1, 3, 1, 2})), (Values{10, 40, 20, 50, 30, 60}));
  EXPECT_EQ(to_doubles(fit(two_pixels(), {1, 1, 2, 3})), (Values{10, 20, 30, 40, 50, 60}));
  EXPECT_EQ(fit(two_pixels(), {open, open, open, open}).extents, (Extents{1, 3, 1, 2}));
  EXPECT_EQ(fit(two_pixels(), {open, open, 3}).extents, (Extents{1, 2, 3}));
}

TEST(Image, ConvertsGreyAndAlpha) {
  EXPECT_EQ(to_doubles(fit(encode(1, 1, {7}), {3, 1, 1})), (Values{7, 7, 7}));
  EXPECT_EQ(to_doubles(fit(encode(1, 4, {1, 2, 3, 128}), {3, 1, 1})), (Values{1, 2, 3}));
  EXPECT_NEAR(to_doubles(fit(encode(1, 3, {0, 200, 0}), {1, 1, 1}))[0], 0.587 * 200, 1);
}

TEST(Image, NormalisesEachChannel) {
  const ImageOptions options{.mean = {0.5F}, .deviation = {0.5F, 0.25F, 2}};
  EXPECT_EQ(to_doubles(fit(encode(1, 3, {255, 0, 255}), {1, 3, 1, 1}, options, DType::f32)),
            (Values{1, -2, 0.25}));
}

TEST(Image, ShrinkingAveragesRatherThanAliases) {
  std::vector<uint8_t> stripes(90);
  for (size_t x = 0; x < stripes.size(); x += 3) stripes[x] = 240;
  EXPECT_NEAR(to_doubles(fit(encode(90, 1, stripes), {1, 1, 10}))[5], 80, 1);
}

TEST(Image, CropKeepsTheCentreAndLetterboxPads) {
  const Bytes wide = encode(4, 1, {1, 2, 3, 4, 5, 6, 7, 8});
  EXPECT_EQ(to_doubles(fit(wide, {1, 2, 2}, {.resize = Resize::crop})), (Values{2, 3, 6, 7}));
  EXPECT_EQ(to_doubles(fit(wide, {1, 4, 4}, {.resize = Resize::letterbox})),
            (Values{114, 114, 114, 114, 1, 2, 3, 4, 5, 6, 7, 8, 114, 114, 114, 114}));
}

TEST(Image, EachFormatIsReadAndRefusedWhenTruncated) {
  std::vector<uint8_t> pixels(64 * 64 * 3);
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<uint8_t>(90 + i * i % 21);
  for (const Format format : {Format::png, Format::jpeg, Format::bmp}) {
    const Bytes whole = encode(64, 3, pixels, format);
    EXPECT_TRUE(is_image(whole));
    EXPECT_NEAR(to_doubles(fit(whole, {3, 1, 1}))[1], 97, 4);
    EXPECT_TRUE(refused([&] { fit(whole.slice(0, whole.size() * 3 / 4), {3, 8, 8}); }, "truncated"));
  }
}

TEST(Image, RefusesAnInputThatIsNoImage) {
  EXPECT_TRUE(refused([] { fit(two_pixels(), {1, 1000}); }, "rank 2"));
  EXPECT_TRUE(refused([] { fit(two_pixels(), {1, 8, 8, 8}); }, "channels"));
  EXPECT_TRUE(refused([] { fit(two_pixels(), {4, 3, 8, 8}); }, "batch of 4"));
  EXPECT_TRUE(refused([] { fit(two_pixels(), {1, 3, 8, 8}, {}, DType::i64); }, "i64"));
  EXPECT_TRUE(refused([] { fit(two_pixels(), {1, 3, 8, 8}, {.mean = {0.5F}}); }, "normalised"));
  EXPECT_TRUE(refused([] { fit(two_pixels(), {1, 3, 8, 8}, {.mean = {0, 1}}, DType::f32); }, "2 values"));
}

}  // namespace
}  // namespace strop::io
