#include "kernel/builder.hpp"

#include <gtest/gtest.h>

#include "base/error.hpp"
#include "kernel/instructions.hpp"
#include "kernel/properties.hpp"

namespace strop::kernel {
namespace {

TEST(KernelPrinter, ShowsTheLoopNest) {
  const Index rows = Index::symbol("rows", {1, 4});
  Builder b({rows});
  const Index task = b.tasks(rows);
  const Buffer x = b.argument(Memory::input, DType::f32, 64);
  const Buffer y = b.argument(Memory::output, DType::f32, 32);
  const Register sum = b.declare(b.literal({DType::f32, 8}, 0));
  b.loop(2, [&](const Index& i) {
    const Value next = b.load(x, task * 16 + i * 8, 8);
    b.assign(sum, b.add(b.read(sum), next));
  });
  b.when(at_most(1, task), [&] { b.store(y, task * 8, b.read(sum)); });

  EXPECT_EQ(to_string(std::move(b).finish()), R"(kernel of rows tasks {
  symbol rows in 1 .. 5
  input b0: f32[64]
  output b1: f32[32]
  %0: f32x8 = 0
  register r0: f32x8 = %0
  for $i0 in 0 .. 2 {
    %1: f32x8 = b0[8*$i0 + 16*$task]
    %2: f32x8 = r0
    %3: f32x8 = add %2, %1
    r0 = %3
  }
  if $task - 1 >= 0 {
    %4: f32x8 = r0
    b1[8*$task] = %4
  }
}
)");
}

TEST(KernelBuilder, LeavesOutWhatTheBoundsDecide) {
  Builder b({});
  const Index task = b.tasks(4);
  std::vector<Index> visited;
  b.loop(3, 3, [&](const Index& i) { visited.push_back(i); });
  b.loop(task, task + 1, [&](const Index& i) { visited.push_back(i); });
  b.when(inside(task, 4), [&] { visited.emplace_back(10); });
  b.when(at_most(4, task), [&] { visited.emplace_back(20); });

  EXPECT_TRUE(visited == (std::vector<Index>{task, 10}));
  EXPECT_TRUE(std::move(b).finish().body.empty());
}

TEST(KernelProperties, AreFoundInsideLoopsAndConditions) {
  Builder b({});
  const Index item = b.items(warp_size);
  b.loop(4, [&](const Index& i) { b.when(at_most(i, item), [&] { exchange(b, b.literal({}, 1), 1); }); });
  const Kernel kernel = std::move(b).finish();
  EXPECT_TRUE(issues(kernel, Instruction::exchange));
  EXPECT_FALSE(issues(kernel, Instruction::open_signal));
  EXPECT_FALSE(multiplies_matrices(kernel));
  EXPECT_FALSE(has_dot_products(kernel));
}

std::string complaint(const std::function<void(Builder&, Buffer input, Buffer output)>& build) {
  Builder b({});
  const Buffer input = b.argument(Memory::input, DType::f32, 16);
  build(b, input, b.argument(Memory::output, DType::f32, 16));
  try {
    std::move(b).finish();
  } catch (const InternalError& error) {
    const std::string message = error.what();
    return message.substr(0, message.find(" ("));
  }
  return "none";
}

TEST(KernelVerifier, FindsNamesOutOfScope) {
  EXPECT_EQ(complaint([](Builder& b, Buffer x, Buffer y) {
              Value escaped;
              b.loop(4, [&](const Index& i) { escaped = b.load(x, i, 1); });
              b.store(y, 0, escaped);
            }),
            "a kernel uses a name outside its scope");
  EXPECT_EQ(complaint([](Builder& b, Buffer x, Buffer) {
              Index escaped;
              b.loop(4, [&](const Index& i) { escaped = i; });
              b.load(x, escaped, 1);
            }),
            "a kernel uses an index variable outside its scope");
}

TEST(KernelVerifier, FindsWrongTypes) {
  EXPECT_EQ(complaint([](Builder& b, Buffer x, Buffer) { b.add(b.load(x, 0, 4), b.load(x, 0, 8)); }),
            "a kernel's operand has the wrong type");
  EXPECT_EQ(complaint([](Builder& b, Buffer, Buffer y) { b.store(y, 0, b.literal({DType::i32, 1}, 1)); }),
            "a kernel accesses a buffer as the wrong type");
  EXPECT_EQ(complaint([](Builder& b, Buffer x, Buffer) { b.part(b.load(x, 0, 4), 2, 3); }),
            "a kernel shuffles lanes that do not exist");
}

TEST(KernelVerifier, FindsWrongAccesses) {
  EXPECT_EQ(complaint([](Builder& b, Buffer x, Buffer y) { b.store(y, 8, b.load(x, 8, 8)); }), "none");
  EXPECT_EQ(complaint([](Builder& b, Buffer x, Buffer) { b.load(x, 9, 8); }),
            "a kernel accesses memory outside its buffer");
  EXPECT_EQ(complaint([](Builder& b, Buffer x, Buffer) { b.store(x, 0, b.load(x, 1, 1)); }),
            "a kernel writes to an input");
}

}  // namespace
}  // namespace strop::kernel
