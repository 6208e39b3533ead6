#include <gmock/gmock.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <thread>
#include <utility>

#include "artifact/file.hpp"
#include "models.hpp"
#include "runtime/handles.hpp"
#include "strop/runtime.h"
#include "support/scratch_folder.hpp"

namespace strop::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CInterface : public ::testing::Test {
 public:
  void SetUp() override {
    artifact::save(mixing_model(), path, Durability::unsynced);
    ASSERT_EQ(strop_load(path.c_str(), nullptr, &model), STROP_OK) << strop_last_error();
    ASSERT_EQ(strop_context_create(model, &context), STROP_OK);
  }
  void TearDown() override {
    strop_context_free(context);
    strop_model_free(model);
  }
  strop_tensor tensor(std::array<float, 3>& data) const {
    return {data.data(), STROP_F32, 2, shape.data(), nullptr};
  }
  strop_status run() { return strop_run(context, inputs.data(), 2, outputs.data(), 2); }

  ScratchFolder folder;
  std::string path = folder / "mix.strop";
  strop_model* model = nullptr;
  strop_context* context = nullptr;
  std::array<int64_t, 2> shape{1, 3};
  std::array<float, 3> a{1, 2, 3};
  std::array<float, 3> sum{};
  std::array<float, 3> difference{};
  std::array<strop_tensor, 2> inputs{tensor(a), tensor(a)};
  std::array<strop_tensor, 2> outputs{tensor(sum), tensor(difference)};
};

TEST_F(CInterface, DescribesTheModel) {
  EXPECT_EQ(strop_model_input_count(model), 2U);
  EXPECT_EQ(strop_model_input(model, 2), nullptr);
  EXPECT_STREQ(strop_model_device(model), "cpu");
  const strop_port& port = *strop_model_output(model, 1);
  EXPECT_STREQ(port.name, "difference");
  EXPECT_STREQ(strop_dtype_name(port.dtype), "f32");
  EXPECT_EQ(strop_dtype_size(port.dtype), 4U);
  EXPECT_THAT(Extents(port.shape, port.shape + port.rank), ElementsAre(-1, 3));
  EXPECT_THAT(Extents(port.min_shape, port.min_shape + port.rank), ElementsAre(1, 3));
  EXPECT_THAT(Extents(port.max_shape, port.max_shape + port.rank), ElementsAre(8, 3));
  EXPECT_STREQ(port.dimension_names[0], "batch");
  EXPECT_EQ(port.dimension_names[1], nullptr);
  std::array<int64_t, 2> result{};
  EXPECT_EQ(strop_output_shape(model, inputs.data(), 2, 1, result.data()), STROP_OK);
  EXPECT_EQ(result, shape);
  EXPECT_EQ(strop_output_shape(model, inputs.data(), 2, 2, result.data()), STROP_ERROR_INPUT);
}

TEST_F(CInterface, AContextOutlivesItsModelAndFile) {
  strop_model_free(std::exchange(model, nullptr));
  std::filesystem::remove(path);
  const std::array<int64_t, 2> backwards{0, -4};
  inputs[0] = {&a[2], STROP_F32, 2, shape.data(), backwards.data()};
  ASSERT_EQ(run(), STROP_OK) << strop_last_error();
  EXPECT_THAT(sum, ElementsAre(13, 22, 31));
}

TEST_F(CInterface, LoadsFromMemoryThatIsThenReused) {
  std::string contents(read_file(path).text());
  TearDown();
  const strop_load_options options{sizeof options, "cpu", 3};
  ASSERT_EQ(strop_load_memory(contents.data(), contents.size(), &options, &model), STROP_OK);
  std::ranges::fill(contents, 0);
  EXPECT_EQ(strop_model_threads(model), 3);
  ASSERT_EQ(strop_context_create(model, &context), STROP_OK);
  ASSERT_EQ(run(), STROP_OK);
  EXPECT_THAT(difference, ElementsAre(-9, -18, -27));
}

TEST_F(CInterface, EachFailureToLoadHasAStatusAndAMessage) {
  strop_model* other = model;
  EXPECT_EQ(strop_load((path + "x").c_str(), nullptr, &other), STROP_ERROR_SYSTEM);
  EXPECT_THAT(strop_last_error(), HasSubstr("mix.stropx"));
  EXPECT_EQ(other, nullptr);
  EXPECT_EQ(strop_load_memory("<html>", 6, nullptr, &other), STROP_ERROR_MODEL);
  EXPECT_THAT(strop_last_error(), HasSubstr("web page"));
  const strop_load_options gpu{sizeof gpu, "cuda:0"};
  EXPECT_EQ(strop_load(path.c_str(), &gpu, &other), STROP_ERROR_DEVICE);
  const strop_load_options unsized{};
  EXPECT_EQ(strop_load(path.c_str(), &unsized, &other), STROP_ERROR_INPUT);
  EXPECT_THAT(strop_last_error(), HasSubstr("sizeof(strop_load_options)"));
}

TEST_F(CInterface, NewerOptionsServeUnlessANewFieldIsSet) {
  struct {
    strop_load_options known;
    int64_t added;
  } options{{sizeof options}, 0};
  strop_model* other = nullptr;
  EXPECT_EQ(strop_load(path.c_str(), &options.known, &other), STROP_OK);
  strop_model_free(other);
  options.added = 1;
  EXPECT_EQ(strop_load(path.c_str(), &options.known, &other), STROP_ERROR_UNSUPPORTED);
}

TEST_F(CInterface, NullArgumentsAreRefused) {
  strop_model* no_model = nullptr;
  strop_context* no_context = nullptr;
  EXPECT_EQ(strop_load(nullptr, nullptr, &no_model), STROP_ERROR_INPUT);
  EXPECT_EQ(strop_load(path.c_str(), nullptr, nullptr), STROP_ERROR_INPUT);
  EXPECT_EQ(strop_load_memory(nullptr, 8, nullptr, &no_model), STROP_ERROR_INPUT);
  EXPECT_EQ(strop_context_create(nullptr, &no_context), STROP_ERROR_INPUT);
  EXPECT_EQ(strop_run(nullptr, inputs.data(), 2, outputs.data(), 2), STROP_ERROR_INPUT);
  EXPECT_EQ(strop_run(context, nullptr, 2, outputs.data(), 2), STROP_ERROR_INPUT);
  EXPECT_EQ(strop_model_output(nullptr, 0), nullptr);
}

TEST_F(CInterface, AContextServesAgainAfterARefusedRun) {
  inputs[1].dtype = 77;
  EXPECT_EQ(run(), STROP_ERROR_INPUT);
  EXPECT_THAT(strop_last_error(), HasSubstr("inputs[1] has the dtype 77"));
  inputs[1] = {a.data(), STROP_F32, 2, nullptr, nullptr};
  EXPECT_EQ(run(), STROP_ERROR_INPUT);
  std::thread([] { EXPECT_STREQ(strop_last_error(), ""); }).join();
  inputs[1] = tensor(a);
  ASSERT_EQ(run(), STROP_OK);
  EXPECT_THAT(sum, ElementsAre(11, 22, 33));
}

TEST(CStatus, TheSystemsRefusalIsNoBug) {
  const auto fail = [] { throw std::system_error(EMFILE, std::generic_category(), "no socket"); };
  EXPECT_EQ(runtime::guard(fail), STROP_ERROR_SYSTEM);
  EXPECT_THAT(strop_last_error(), ::testing::StartsWith("no socket"));
}

}  // namespace
}  // namespace strop::testing
