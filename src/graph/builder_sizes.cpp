// The builder's part in sizes that only the run knows: new symbols, requirements and broadcasting.
#include <algorithm>

#include "graph/builder.hpp"

namespace strop::graph {
namespace {

Index distance(const Index& a, const Index& b) { return max(a - b, b - a); }

bool may_equal(const Index& a, const Index& b) {
  return !always_at_most(a + 1, b) && !always_at_most(b + 1, a);
}

Shape with_rank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

auto real_axes(const Shape& shape) {
  return std::ranges::count_if(shape, [](const Index& extent) { return extent != 1; });
}

// The size that two different expressions broadcast to. Where either might be 1 and `first` belongs to a
// tensor with more axes, as attention scores have beside their mask, `first` is taken: that keeps the larger
// tensor's shape plain, and `align` requires it of the other.
Index broadcast_size(const Index& first, const Index& second, bool first_leads) {
  if (!may_equal(first, 1)) return second.is_constant() ? second : first;
  if (!may_equal(second, 1)) return second;
  if (first_leads) return first;
  if (first.bounds().min >= 1 && second.bounds().min >= 1) return max(first, second);
  return min(max(first, second),
             std::max(first.bounds().max, second.bounds().max) * min(min(first, second), 1));
}

}  // namespace

Index Builder::new_symbol(std::string_view role, Interval bounds) {
  const std::string stem = source_.empty() ? std::string(role) : format("{}.{}", source_, role);
  std::string name = stem;
  for (int number = 2; !names_->taken.insert(name).second; ++number) name = format("{}{}", stem, number);
  const auto requested = names_->requested.find(name);
  if (requested != names_->requested.end()) {
    // One number is a limit here: no other value could be promised of a size that depends on data.
    bounds = {std::min(bounds.min, requested->second.min), requested->second.max};
  }
  names_->made.insert(name);
  return Index::symbol(std::move(name), bounds);
}

Index Builder::bind_size(ValueId value, std::string_view role, Interval bounds) {
  if (is_float(type(value).dtype)) refuse(Fault::model, "a size must be an integer, but is {}", type(value));
  const ValueId number = cast(reshape(value, {}), DType::i64);
  Index symbol = new_symbol(role, bounds);
  add(BindSize{symbol}, {number}, {DType::i64, {}});
  return symbol;
}

void Builder::require(const Index& slack, const Failure& failure, const std::vector<Index>& numbers) {
  if (always_at_most(0, slack) || required_.contains(slack)) return;
  if (always_at_most(slack, -1)) {
    std::string sentence = failure.pieces.at(0);
    for (size_t i = 0; i < numbers.size(); ++i) sentence += name_of(numbers[i]) + failure.pieces.at(i + 1);
    for (const Index& number : numbers) {
      for (const Index& leaf : leaves(number)) {
        if (!depends_on_data(leaf)) continue;
        refuse(
            Fault::model,
            "{0}. The size '{1}' depends on data, and is taken to lie in {2}..{3}. For a wider range: --dim "
            "'{1}={2}..N'",
            sentence, name_of(leaf), leaf.bounds().min, leaf.bounds().max);
      }
    }
    refuse(Fault::model, "{}", sentence);
  }
  required_.insert(slack);
  add(Require{slack, failure, numbers}, {}, no_tensor());
}

bool Builder::depends_on_data(const Index& size) const {
  return std::ranges::any_of(leaves(size),
                             [&](const Index& leaf) { return names_->made.contains(leaf.as_atom()->name); });
}

void Builder::require_size(const Index& size) {
  if (size.bounds().min >= 0 || !depends_on_data(size)) return;
  require(size, {{"its result would have the size ", ""}}, {size});
}

void Builder::require_equal(const Index& a, const Index& b, std::string_view what) {
  if (a == b) return;
  require(may_equal(a, b) ? -distance(a, b) : -1, {{format("{} must be equal, but are ", what), " and ", ""}},
          {a, b});
}

ValueId Builder::with_shape(ValueId input, Shape shape, std::string_view what) {
  const TensorType from = type(input);
  if (from.shape == shape) return input;
  if (from.shape.size() != shape.size()) {
    refuse(Fault::model, "{} must be equal, but are {} and {}", what, from.shape, shape);
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) require_equal(from.shape[axis], shape[axis], what);
  Reindex same{axis_variables(shape), std::nullopt, axis_variables(from.shape)};
  return add(std::move(same), {input}, {from.dtype, std::move(shape)});
}

Shape Builder::broadcast_together(const std::vector<Shape>& shapes) {
  std::vector<Shape> largest_first = shapes;
  std::ranges::stable_sort(largest_first, std::greater{}, real_axes);
  size_t rank = 0;
  for (const Shape& shape : shapes) rank = std::max(rank, shape.size());

  Shape result(rank, 1);
  for (const Shape& shape : largest_first) {
    const bool result_leads = real_axes(result) > real_axes(shape);
    for (size_t axis = rank - shape.size(); const Index& size : shape) {
      Index& common = result[axis++];
      if (common == 1) common = size;
      if (size == 1 || size == common) continue;
      if (!may_equal(size, common) && !may_equal(size, 1) && !may_equal(common, 1)) {
        refuse(Fault::model, "the shapes {} do not broadcast: {} is not {}", join(shapes, " and "), common,
               size);
      }
      common = broadcast_size(common, size, result_leads);
    }
  }
  return result;
}

ValueId Builder::align(ValueId input, const Shape& shape) {
  const Shape given = this->shape(input);
  if (given.size() > shape.size())
    refuse(Fault::model, "the shape {} does not broadcast to {}", given, shape);
  const Shape from = with_rank(given, shape.size());
  input = reshape(input, from);

  Shape aligned = from;
  Shape steps(from.size(), 1);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Index& size = from[axis];
    if (size == 1 || size == shape[axis]) continue;
    aligned[axis] = shape[axis];
    if (!may_equal(size, 1) && !may_equal(size, shape[axis])) {
      refuse(Fault::model, "the shape {} does not broadcast to {}", given, shape);
    }
    if (!may_equal(size, 1) || shape[axis] == 1) continue;
    require(-min(distance(size, shape[axis]), distance(size, 1)),
            {{"the size ", " does not broadcast to ", format(" along axis {}", axis)}}, {size, shape[axis]});
    steps[axis] = clamp(size - 1, 0, 1);
  }
  if (steps == Shape(from.size(), 1)) return with_shape(input, aligned, "sizes that broadcast together");
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (steps[axis] == 1) require_equal(from[axis], aligned[axis], "sizes that broadcast together");
  }
  return reindex(input, aligned, [&](Coordinates at) {
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] *= steps[axis];
    return at;
  });
}

}  // namespace strop::graph
