// The drivers that take source, OpenCL, OpenGL and Metal, each on its first device or the one that is
// named for tests.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/files.hpp"
#include "base/thread.hpp"
#include "runtime/devices.hpp"
#include "runtime/drivers/common.hpp"
#include "runtime/drivers/gpu.hpp"
#include "runtime/drivers/opencl/marks.hpp"
#include "support/gpus.hpp"
#include "support/refusal.hpp"
#include "support/scratch_folder.hpp"

namespace strop::runtime {
namespace {

class SourceDriver : public ::testing::TestWithParam<Api> {
 protected:
  using Kind = gpu::Command::Kind;
  static constexpr int64_t part_bytes = 256;

  void TearDown() override { setenv("STROP_CACHE_DIR", usual_cache.c_str(), 1); }

  void SetUp() override {
    setenv("STROP_CACHE_DIR", cache.path().c_str(), 1);
    std::optional<Device> device = testing::requested_gpu();
    try {
      if (!device || device->gpu->api != GetParam()) device = find_device(to_string(GetParam()));
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
    connection = &device->connect();
  }

  /// Computes `y = expression` of each int `x`, through a function whose name every kernel shares.
  static artifact::GpuKernel mapping(const std::string& expression) {
    const std::string helper = format("int f(int x) {{ return {}; }}\n", expression);
    if (GetParam() == Api::opencl) {
      return {helper + R"(kernel __attribute__((reqd_work_group_size(32, 1, 1)))
                void run(global int* x, uint x_offset, global int* y, uint y_offset) {
                  y[4 * y_offset + get_global_id(0)] = f(x[4 * x_offset + get_global_id(0)]);
                })",
              {},
              32,
              2};
    }
    if (GetParam() == Api::metal) {
      return {"#include <metal_stdlib>\n" + helper + R"([[max_total_threads_per_threadgroup(32)]]
                kernel void run(const device int* x [[buffer(0)]], device int* y [[buffer(1)]],
                                uint group [[threadgroup_position_in_grid]],
                                uint item [[thread_position_in_threadgroup]]) {
                  y[32 * group + item] = f(x[32 * group + item]);
                })",
              {},
              32,
              2};
    }
    return {(GetParam() == Api::opengl ? "#version 430\n" : "#version 310 es\n") + helper + R"(
              layout(local_size_x = 32) in;
              layout(std430, binding = 0) buffer X { int x[]; };
              layout(std430, binding = 1) buffer Y { int y[]; };
              void main() { y[gl_GlobalInvocationID.x] = f(x[gl_GlobalInvocationID.x]); })",
            {},
            32,
            2};
  }

  /// An exchange buffer of three parts, and calls of kernel 0 from the first to the second and of kernel 1
  /// from that to the third.
  struct Chain {
    Chain(gpu::Connection& connection, const gpu::Kernels& kernels)
        : buffer(connection.allocate(3 * part_bytes, artifact::Residence::exchange)), queue(kernels.queue()) {
      for (int k = 0; k < 2; ++k) queue->prepare(k, std::vector{part(k), part(k + 1, true)});
    }
    [[nodiscard]] gpu::Range part(int index, bool written = false) const {
      return {buffer.get(), index * part_bytes, part_bytes, written};
    }
    [[nodiscard]] std::span<int32_t> host(int index) const {
      return {reinterpret_cast<int32_t*>(buffer->host() + index * part_bytes), part_bytes / 4};
    }
    [[nodiscard]] gpu::Command copy(Kind kind, int index) const {
      return {.kind = kind, .range = part(index)};
    }
    static gpu::Command launch(size_t call) { return {.call = call, .groups = 2}; }
    [[nodiscard]] int32_t of(int32_t x) const {
      std::ranges::fill(host(0), x);
      queue->run(std::vector{copy(Kind::upload, 0), launch(0), launch(1), copy(Kind::download, 2)}, {});
      return host(2).back();
    }

    std::unique_ptr<gpu::Buffer> buffer;
    std::unique_ptr<gpu::Queue> queue;
  };

  [[nodiscard]] std::unique_ptr<gpu::Kernels> load_pair() const {
    return connection->load(std::vector{mapping("x + 1"), mapping("x * 2")}, 0);
  }

  std::filesystem::path usual_cache = cache_folder();
  testing::ScratchFolder cache;
  gpu::Connection* connection = nullptr;
};

TEST_P(SourceDriver, WritesAndCopiesKeepTheirPlaceAmongLaunches) {
  const auto kernels = load_pair();
  const Chain chain(*connection, *kernels);
  std::ranges::fill(chain.host(0), 10);
  const gpu::Command write{.kind = Kind::write, .range = {chain.buffer.get(), 0, 8}, .words = {7}};
  const gpu::Command mark{.kind = Kind::mark};
  std::vector<double> seconds(3);
  chain.queue->run(
      std::vector{mark, chain.copy(Kind::upload, 0), Chain::launch(0), Chain::launch(1), mark, write,
                  Chain::launch(0), chain.copy(Kind::download, 1), chain.copy(Kind::download, 2), mark},
      seconds);
  EXPECT_THAT(std::vector(chain.host(1).begin(), chain.host(1).begin() + 3),
              ::testing::ElementsAre(8, 1, 11));
  EXPECT_EQ(std::ranges::count(chain.host(2), 22), 64);
  EXPECT_TRUE(std::ranges::is_sorted(seconds));
  EXPECT_LT(seconds.front(), seconds.back());
}

TEST(OpenclMarks, LeaveOutTheWaitForALoneCommandButNotThoseAmongSeveral) {
  // Each command with an event takes 2 s, and then the device waits 8 s for the next.
  constexpr int64_t second = 1'000'000'000;
  const auto start_of = [](size_t event) { return (5 + 10 * static_cast<int64_t>(event)) * second; };
  const auto times_of = [&](const std::vector<opencl::Mark>& marks) {
    std::vector<double> seconds(marks.size());
    opencl::read_marks(marks, start_of, [&](size_t event) { return start_of(event) + 2 * second; }, seconds);
    return seconds;
  };
  const auto are = [](const std::vector<double>& seconds) {
    return ::testing::Pointwise(::testing::DoubleEq(), seconds);
  };
  EXPECT_THAT(times_of({{0, 0}, {0, 1}, {1, 1}, {1, 0}, {2, 1}}), are({0, 2, 4, 4, 6}));
  EXPECT_THAT(times_of({{0, 0}, {1, 2}, {2, 30}, {3, 1}}), are({0, 12, 22, 24}));
}

TEST_P(SourceDriver, TimesEachOfManyWritesAndLaunches) {
  const auto kernels = load_pair();
  const Chain chain(*connection, *kernels);
  std::vector<gpu::Command> commands;
  for (int64_t i = 0; i < 100; ++i) {
    commands.push_back({.kind = Kind::write, .range = {chain.buffer.get(), i % 32 * 8, 8}, .words = {i}});
    commands.push_back(Chain::launch(0));
    commands.push_back({.kind = Kind::mark});
  }
  commands.push_back(chain.copy(Kind::download, 1));
  std::vector<double> seconds(100);
  chain.queue->run(commands, seconds);
  for (int i = 68; i < 100; ++i) EXPECT_EQ(chain.host(1)[i % 32 * 2], i + 1);
  EXPECT_TRUE(std::ranges::is_sorted(seconds));
  EXPECT_LT(seconds.front(), seconds.back());
}

TEST_P(SourceDriver, ReadsAndWritesAnyBytesOfAnyBuffer) {
  for (const auto residence : {artifact::Residence::weights, artifact::Residence::exchange}) {
    const auto buffer = connection->allocate(64, residence);
    connection->write(*buffer, 3, std::as_bytes(std::span(std::string_view("abcdefg"))));
    std::string text(3, ' ');
    connection->read(*buffer, 5, std::as_writable_bytes(std::span(text)));
    EXPECT_EQ(text, "cde");
    connection->write(*buffer, 6, std::as_bytes(std::span(std::string_view("X"))));
    connection->read(*buffer, 5, std::as_writable_bytes(std::span(text)));
    EXPECT_EQ(text, "cXe");
  }
}

TEST_P(SourceDriver, ServesSeveralThreadsAtOnce) {
  const auto kernels = load_pair();
  std::vector<Thread> threads;
  for (int first = 0; first < 300; first += 100) {
    threads.emplace_back([&, first] {
      const Chain chain(*connection, *kernels);
      for (int x = first; x < first + 20; ++x) EXPECT_EQ(chain.of(x), (x + 1) * 2);
    });
  }
}

TEST_P(SourceDriver, QuotesTheDriverOnARejectedKernelAndGoesOn) {
  const auto load = [&] { connection->load(std::vector{mapping("x"), mapping("x + nowhere")}, 0); };
  EXPECT_THAT(load, ::testing::ThrowsMessage<gpu::RejectedKernel>(::testing::AllOf(
                        ::testing::HasSubstr("rejected kernel 1"), ::testing::HasSubstr("nowhere"))));
  EXPECT_EQ(Chain(*connection, *load_pair()).of(1), 4);
}

TEST_P(SourceDriver, RefusesABufferThatDoesNotFit) {
  const auto allocate = [&] { connection->allocate(int64_t{1} << 46U, artifact::Residence::arena); };
  EXPECT_THAT(testing::refusal_of(Fault::device, allocate), ::testing::HasSubstr("could not allocate"));
  EXPECT_EQ(Chain(*connection, *load_pair()).of(1), 4);
}

TEST_P(SourceDriver, RebuildsDamagedBinaries) {
  const std::filesystem::path folder = cache / "drivers";
  EXPECT_EQ(Chain(*connection, *load_pair()).of(1), 4);
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << "no binaries are kept of this driver";
  EXPECT_EQ(Chain(*connection, *load_pair()).of(2), 6);

  const std::filesystem::path entry = std::filesystem::directory_iterator(folder)->path();
  const uintmax_t half = std::filesystem::file_size(entry) / 2;
  std::filesystem::resize_file(entry, half);
  EXPECT_EQ(Chain(*connection, *load_pair()).of(3), 8);
  EXPECT_GT(std::filesystem::file_size(entry), half);
}

TEST_P(SourceDriver, RefusesInAForkedChild) {
  const auto kernels = load_pair();
  const Chain chain(*connection, *kernels);
  const pid_t child = fork();
  if (child == 0) {
    const std::string refusal = testing::refusal_of(Fault::device, [&] { return chain.of(1); });
    _exit(refusal.find("forked") == std::string::npos ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(chain.of(1), 4);
}

INSTANTIATE_TEST_SUITE_P(Apis, SourceDriver,
                         ::testing::Values(Api::opencl, Api::opengl, Api::opengl_es, Api::metal),
                         [](const auto& each) {
                           return each.param == Api::opengl_es ? "embedded" : to_string(each.param);
                         });

}  // namespace
}  // namespace strop::runtime
