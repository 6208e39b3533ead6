#include <gtest/gtest.h>

#include <algorithm>

#include "io/array.hpp"
#include "measure/samples.hpp"
#include "measure/table.hpp"
#include "measure/tensors.hpp"

namespace strop::measure {
namespace {

TEST(Samples, PercentilesInterpolate) {
  Samples samples;
  for (const double sample : {30, 10, 20, 40}) samples.add(sample);
  const Latency latency = samples.summary();
  EXPECT_DOUBLE_EQ(latency.median, 25);
  EXPECT_DOUBLE_EQ(latency.p90, 37);
  EXPECT_DOUBLE_EQ(latency.p99, 39.7);
  EXPECT_DOUBLE_EQ(latency.min, 10);
}

TEST(Samples, PastCapacityTheyStillSpanTheWholeRun) {
  Samples samples(256);
  for (int sample = 100'000; sample > 0; --sample) samples.add(sample);
  EXPECT_EQ(samples.count(), 100'000);
  EXPECT_NEAR(samples.summary().median, 50'000, 500);
  EXPECT_NEAR(samples.summary().p90, 90'000, 500);
  EXPECT_EQ(samples.summary().min, 1);
}

TEST(MadeUpInputs, AreSeededVariedAndValid) {
  const Index batch = Index::symbol("batch", {1, 8});
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::f64, DType::i64, DType::boolean}) {
    const artifact::Artifact artifact{.symbols = {batch}, .inputs = {{"x", {dtype, {batch, 50}}}}};
    const graph::Tensor tensor = make_up_inputs("model", artifact, {}).at(0);
    EXPECT_EQ(tensor.extents, (Extents{8, 50}));
    EXPECT_EQ(tensor.bytes.text(), make_up_inputs("model", artifact, {}).at(0).bytes.text());
    const auto [least, greatest] = std::ranges::minmax(io::to_doubles({dtype, tensor.extents, tensor.bytes}));
    EXPECT_NEAR(least, is_float(dtype) ? -0.95 : 0, 0.0501) << to_string(dtype);
    EXPECT_NEAR(greatest, 0.95, 0.0501) << to_string(dtype);
  }
}

TEST(Table, AlignsItsColumns) {
  EXPECT_EQ(to_string(Table{.rows = {{"name", "ms"}, {"a", "100", "note"}, {"b"}}, .right_aligned = {1}}),
            "name   ms\na     100  note\nb\n");
  EXPECT_EQ(show_ms(0.04123), "0.0412 ms");
  EXPECT_EQ(show_ms(1830.4), "1830 ms");
}

}  // namespace
}  // namespace strop::measure
