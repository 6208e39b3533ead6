// Only public headers are included here, as in a user's program.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <thread>

#include "strop/strop.hpp"

namespace {

// A protobuf field that holds fewer than 128 bytes.
std::string field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number * 8 + 2), static_cast<char>(bytes.size())} + bytes;
}

// y = Relu(x), both f32[n, 2], and beside it found = NonZero(y), which is no output.
std::string relu_model() {
  const std::string shape = field(1, field(2, "n")) + field(1, "\x08\x02");
  const std::string type = field(2, field(1, "\x08\x01" + field(2, shape)));
  const std::string nodes = field(1, field(1, "x") + field(2, "y") + field(4, "Relu")) +
                            field(1, field(1, "y") + field(2, "found") + field(4, "NonZero"));
  const std::string graph = nodes + field(11, field(1, "x") + type) + field(12, field(1, "y") + type);
  return "\x08\x08" + field(7, graph) + field(8, "\x10\x11");
}

class CppInterface : public testing::Test {
 protected:
  void SetUp() override { std::ofstream(source, std::ios::binary) << relu_model(); }
  void TearDown() override {
    std::filesystem::remove(source);
    std::filesystem::remove(saved);
  }

  template <class Action>
  static strop_status status_of(const Action& action) {
    try {
      action();
    } catch (const strop::Error& error) {
      return error.status();
    }
    return STROP_OK;
  }

  std::string source = testing::TempDir() + "strop-interface-" + std::to_string(getpid()) + ".onnx";
  std::string saved = source + ".strop";
  strop::CompileOptions options{.dims = {{"n", {1, 4}}}, .use_cache = false};
};

TEST_F(CppInterface, CompilesSavesLoadsAndRuns) {
  strop::compile(source, options).save(saved);
  const strop::Model model = strop::load(saved, {.threads = 2});
  EXPECT_EQ(model.threads(), 2);
  EXPECT_EQ(model.inputs().at(0).shape, (strop::Shape{-1, 2}));
  EXPECT_EQ(model.outputs().at(0).max_shape, (strop::Shape{4, 2}));

  const std::vector<float> x{1, -2, 3, 4};
  const strop::Input transposed(x.data(), {2, 2}, {4, 8});
  std::vector<float> y(4);
  strop::Context(model).run({transposed}, {{y.data(), model.output_shape({transposed})}});
  EXPECT_EQ(y, (std::vector<float>{1, 3, 0, 4}));
}

class CppInterfaceOnGpu : public CppInterface, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(, CppInterfaceOnGpu, testing::Values("opencl", "vulkan", "opengl"));

TEST_P(CppInterfaceOnGpu, ContextsOfASavedModelRunOnSeveralThreads) {
  try {
    strop::compile(source, options, {.device = GetParam()}).save(saved);
  } catch (const strop::Error& error) {
    if (std::string(error.what()).find("cannot be used") == std::string::npos) throw;
    GTEST_SKIP() << error.what();
  }
  EXPECT_EQ(status_of([&] { strop::load(saved); }), STROP_ERROR_DEVICE);
  const strop::Model model = strop::load(saved, {.device = GetParam()});
  EXPECT_EQ(model.device(), std::string(GetParam()) + ":0");

  std::vector<std::thread> threads;
  for (const float own : {1.0F, 2.0F, 3.0F}) {
    threads.emplace_back([&model, own] {
      strop::Context context(model);
      for (int64_t round = 0; round < 20; ++round) {
        const int64_t rows = 1 + round % 4;
        const std::vector<float> x(static_cast<size_t>(2 * rows), own + static_cast<float>(round));
        std::vector<float> y(x.size());
        context.run({{x.data(), {rows, 2}}}, {{y.data(), {rows, 2}}});
        EXPECT_EQ(y, x);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_F(CppInterface, AResultMayBeSmallerThanItsBuffer) {
  options.outputs = {"found"};
  const strop::Model model = strop::compile(source, options);
  const std::vector<float> x{1, -2, 0, 4};
  const strop::Input input(x.data(), {2, 2});
  const strop::Shape room = model.output_shape({input});
  std::vector<int64_t> found(static_cast<size_t>(room.at(0) * room.at(1)));
  strop::Context context(model);
  EXPECT_EQ(status_of([&] { return context.result_shape(); }), STROP_ERROR_INPUT);
  context.run({input}, {{found.data(), room}});
  EXPECT_EQ(context.result_shape(), (strop::Shape{2, 2}));
  found.resize(4);
  EXPECT_EQ(found, (std::vector<int64_t>{0, 1, 0, 1}));
  EXPECT_EQ(status_of([&] { return context.result_shape(1); }), STROP_ERROR_INPUT);
}

TEST_F(CppInterface, OptionsOfTheFirstVersionStillServe) {
  const strop_named_size size{"n", {1, 1}};
  const char* const absent = "beyond the caller's struct";
  const strop_compile_options old{.size = offsetof(strop_compile_options, outputs),
                                  .dims = &size,
                                  .dim_count = 1,
                                  .no_cache = 1,
                                  .outputs = &absent,
                                  .output_count = 1};
  EXPECT_EQ(strop_compile_to_file(source.c_str(), &old, saved.c_str()), STROP_OK) << strop_last_error();
}

TEST_F(CppInterface, PrecisionIsReadOnlyFromOptionsThatHaveIt) {
  const strop_named_size size{"n", {1, 1}};
  strop_compile_options given{
      .size = sizeof given, .dims = &size, .dim_count = 1, .no_cache = 1, .precision = "f8"};
  EXPECT_EQ(strop_compile_to_file(source.c_str(), &given, saved.c_str()), STROP_ERROR_INPUT);
  given.size = offsetof(strop_compile_options, precision);
  EXPECT_EQ(strop_compile_to_file(source.c_str(), &given, saved.c_str()), STROP_OK) << strop_last_error();
}

TEST_F(CppInterface, FailuresThrowWithTheirStatus) {
  strop::Context context(strop::compile(source, {.shapes = {{"x", {1, 2}}}, .use_cache = false}));
  std::vector<int32_t> integers(2);
  std::vector<float> y(2);
  EXPECT_EQ(status_of([&] { context.run({{integers.data(), {1, 2}}}, {{y.data(), {1, 2}}}); }),
            STROP_ERROR_INPUT);
  EXPECT_EQ(status_of([&] { strop::compile(source); }), STROP_ERROR_INPUT);
  EXPECT_EQ(status_of([&] { strop::load(source); }), STROP_ERROR_MODEL);
  EXPECT_EQ(status_of([&] { strop::compile(source, options, {.device = "cuda:7"}); }), STROP_ERROR_DEVICE);
  EXPECT_EQ(status_of([&] { strop::compile_to_file(source, source, options); }), STROP_ERROR_INPUT);
}

TEST_F(CppInterface, CompilesForAnotherProcessor) {
  options.targets = {strop::compile(source, options).target().starts_with("x86") ? "aarch64" : "x86-64"};
  strop::compile_to_file(source, saved, options);
  EXPECT_EQ(status_of([&] { strop::load(saved); }), STROP_ERROR_DEVICE);
}

static_assert(strop::dtype_of<int64_t>() == STROP_I64 && strop::dtype_of<uint16_t>() == STROP_U16 &&
              strop::dtype_of<bool>() == STROP_BOOL && strop::dtype_of<double>() == STROP_F64);

}  // namespace
