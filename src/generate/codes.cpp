#include "generate/codes.hpp"

namespace strop::generate {
namespace {

kernel::Value limited(kernel::Builder& b, kernel::Value value, Interval range) {
  value = b.apply(ScalarOp::max, {value, b.literal(value.type, static_cast<double>(range.min))});
  return b.apply(ScalarOp::min, {value, b.literal(value.type, static_cast<double>(range.max))});
}

Interval allowed_steps(const graph::Requantisation& map) {
  return {map.allowed.min - map.known_zero, map.allowed.max - map.known_zero};
}

}  // namespace

kernel::Value requantised(kernel::Builder& b, const graph::Requantisation& map, DType dtype,
                          const PartEvaluator& evaluate_part) {
  constexpr Interval beyond_every_code{-512, 512};
  const kernel::Value steps = evaluate_part(*map.steps);
  kernel::Value code =
      b.nearest(limited(b, steps, map.zero != nullptr ? beyond_every_code : allowed_steps(map)), DType::i32);
  if (map.zero == nullptr) {
    code = b.add(code, b.literal(code.type, static_cast<double>(map.known_zero)));
  } else {
    code = b.add(code, b.cast(evaluate_part(*map.zero), DType::i32));
    if (map.allowed != code_range(dtype)) code = limited(b, code, map.allowed);
  }
  if (map.may_be_nan)
    code =
        b.apply(ScalarOp::select, {b.apply(ScalarOp::equal, {steps, steps}), code, b.literal(code.type, 0)});
  return narrowed(b, code, dtype);
}

kernel::Value requantised_and_centred(kernel::Builder& b, const graph::Requantisation& map, DType dtype,
                                      const PartEvaluator& evaluate_part) {
  return b.nearest(limited(b, evaluate_part(*map.steps), allowed_steps(map)), dtype);
}

kernel::Value narrowed(kernel::Builder& b, kernel::Value integers, DType dtype) {
  return b.cast(limited(b, integers, dtype == DType::i16 ? Interval{-32768, 32767} : code_range(dtype)),
                dtype);
}

}  // namespace strop::generate
