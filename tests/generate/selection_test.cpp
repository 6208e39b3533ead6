// The generators that scatter, scan and choose, against the reference interpreter.
#include "generate/harness.hpp"

namespace strop::testing {
namespace {

using graph::Reduction;
using graph::Scalar;
using graph::ValueId;
using Scalars = std::vector<Scalar>;

DType any_type(Case& c) {
  using enum DType;
  return c.random.among({f32, f32, f64, i8, i16, i32, i64, u8, u32, u64});
}

// In any layout, with one long axis, and now and then empty.
ValueId any_tensor(Case& c, DType dtype, int64_t longest) {
  const int64_t rank = c.random.between(1, 3);
  const int64_t long_axis = c.random.between(0, rank - 1);
  Shape shape;
  for (int64_t axis = 0; axis < rank; ++axis) {
    shape.push_back(
        c.size(format("n{}", axis), c.random.one_in(3) ? 0 : 1, axis == long_axis ? longest : 9, 3));
  }
  const auto any_axis = [&] { return static_cast<size_t>(c.random.between(0, rank - 1)); };
  const size_t from = any_axis();
  return c.b.move_axis(c.input(shape, dtype), from, any_axis());
}

size_t any_axis(Case& c, ValueId value) {
  return static_cast<size_t>(c.random.between(0, std::ssize(c.b.shape(value)) - 1));
}

// Updates along one axis go where a hash of random numbers says.
void scatter_into(Case& c, ValueId data, int64_t updates, std::optional<Reduction> reduction) {
  const DType dtype = c.b.type(data).dtype;
  const size_t axis = any_axis(c, data);
  Shape domain = c.b.shape(data);
  const Index size = domain[axis];
  domain[axis] = min(size, 1) * updates;
  Shape varying = domain;
  for (size_t other = 0; other < domain.size(); ++other) {
    if (other != axis && !c.random.one_in(3)) varying[other] = 1;
  }
  const ValueId indices = c.b.map({c.input(varying, DType::i64)}, [&](const Scalars& x) {
    return graph::apply(ScalarOp::remainder, {x[0] * 19, graph::size_value(max(size, 1), DType::i64)});
  });

  const auto same = [](const Coordinates& at) { return at; };
  c.b.output("y", c.b.scatter(data, c.input(domain, dtype), {axis}, {indices}, same, reduction));
}

void any_scatter(Case& c) {
  const ValueId data = any_tensor(c, any_type(c), 2000);
  const auto reduction = c.random.among<std::optional<Reduction>>(
      {std::nullopt, std::nullopt, Reduction::sum, Reduction::product, Reduction::min, Reduction::max});
  scatter_into(c, data, c.random.between(1, 12), reduction);
}

void any_scan(Case& c) {
  const ValueId x = any_tensor(c, any_type(c), 150);
  const auto reduction = c.random.among({Reduction::sum, Reduction::product, Reduction::min, Reduction::max});
  c.b.output("y", c.b.scan(x, reduction, any_axis(c, x)));
}

void any_sort(Case& c) {
  const DType dtype = any_type(c);
  ValueId x = any_tensor(c, dtype, 700);
  if (is_float(dtype) && c.random.one_in(2)) {
    // Ties, both zeros, both infinities and NaN.
    x = c.b.map({x}, [](const Scalars& v) {
      return graph::apply(ScalarOp::round, {v[0] * 5}) / graph::apply(ScalarOp::round, {v[0] * v[0] * 2}) *
             graph::apply(ScalarOp::round, {v[0] - 0.4});
    });
  }
  const Index length = c.b.shape(x).back();
  const Index count = min(length, c.random.among<int64_t>({1, 3, 20, 1000}));
  const ValueId order = c.b.sort(x, c.random.one_in(2), count);
  if (c.random.one_in(4)) {
    const ValueId mask = c.b.map({c.input(c.b.shape(x))},
                                 [](const Scalars& v) { return less(v[0], graph::literal(0, DType::f32)); });
    c.b.output("masked", c.b.add(c.graph[order].operation, {x, mask}, c.b.type(order)));
  }
  c.b.output("y", order);
}

void compact_up_to(Case& c, int64_t longest) {
  const Index length = c.size("length", 0, longest, 2);
  const double limit = c.random.among({-0.9, 0.0, 2.0});
  const ValueId mask = c.b.map(
      {c.input({length})}, [&](const Scalars& x) { return less(x[0], graph::literal(limit, DType::f32)); });
  if (c.random.one_in(2)) c.b.output("mask", mask);
  c.b.output("y", c.b.compact(mask));
}

void any_suppression(Case& c) {
  const Index batch = c.size("batch", 1, 2, 4);
  const Index count = c.size("count", 0, 200, 2);
  const auto coarse = [&](ValueId value) {
    return c.b.map({value}, [](const Scalars& x) { return graph::apply(ScalarOp::round, {x[0] * 8}); });
  };
  const ValueId boxes = coarse(c.input({batch, count, 4}));
  const ValueId scores = coarse(c.b.transpose(c.input({batch, count, c.random.between(1, 5)}), {0, 2, 1}));
  const ValueId overlap_limit = c.b.scalar(c.random.among({0.0, 0.2, 0.25, 1.0 / 3, 0.5, 1.0}), DType::f32);
  const ValueId score_limit = c.b.scalar(c.random.among({-9.0, 0.0, 6.0}), DType::f32);
  c.b.output("y",
             c.b.suppress(boxes, scores, overlap_limit, score_limit, c.random.among<int64_t>({1, 20, 500})));
}

class Selection : public OnEveryMachine {};

TEST_P(Selection, Scatters) { check("scatter", 6, any_scatter); }
TEST_P(Selection, Scans) { check("scan", 4, any_scan); }
TEST_P(Selection, Sorts) { check("selection", 6, any_sort); }
TEST_P(Selection, Compacts) {
  check("selection", 3, [](Case& c) { compact_up_to(c, 300); });
}
TEST_P(Selection, Suppresses) { check(best_estimates, 3, any_suppression); }

STROP_ON_EVERY_MACHINE(Selection);
STROP_ON_EVERY_GPU(Selection);

// Rows that take several work-groups and launches.
class LongSelection : public OnEveryMachine {};

TEST_P(LongSelection, Scatters) {
  check("scatter", 18, [](Case& c) {
    const auto reduction =
        c.random.among<std::optional<Reduction>>({std::nullopt, Reduction::sum, Reduction::max});
    const Shape shape{c.size("rows", 0, c.random.among<int64_t>({3, 5000}), 2)};
    const ValueId data =
        c.input(c.random.one_in(2) ? shape : Shape{2, 4}, c.random.among({DType::i32, DType::i64}));
    scatter_into(c, data, c.random.among<int64_t>({700, 9000}), reduction);
  });
}

TEST_P(LongSelection, Scans) {
  check("scan", 2, [](Case& c) {
    const ValueId x = c.input({c.size("rows", 1, 2, 2), c.size("length", 0, 20000, 2)},
                              c.random.among({DType::i32, DType::i64}));
    c.b.output("y", c.b.scan(x, Reduction::sum, 1));
  });
}

TEST_P(LongSelection, Sorts) {
  check("selection", 2, [](Case& c) {
    const Index length = c.size("length", 0, 10000, 2);
    const ValueId x = c.input({c.size("rows", 1, 2, 2), length}, any_type(c));
    c.b.output("y", c.b.sort(x, c.random.one_in(2), min(length, c.random.among<int64_t>({1, 700, 10000}))));
  });
}

TEST_P(LongSelection, Compacts) {
  check("selection", 2, [](Case& c) { compact_up_to(c, 20000); });
}

// Small work-groups make the most launches. The other families wait for a long run.
std::vector<Machine> gpus_for_long_rows() {
  std::vector<Machine> all = gpu_machines();
  if (all.size() > 1 && !is_long_run())
    std::erase_if(all, [](const Machine& machine) {
      return machine.target.gpu->family != "mali-valhall" && machine.name != "sm_80" &&
             machine.name != "metal_amd" && machine.name != "metal_device";
    });
  return all;
}

INSTANTIATE_TEST_SUITE_P(Gpu, LongSelection, ::testing::ValuesIn(gpus_for_long_rows()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace strop::testing
