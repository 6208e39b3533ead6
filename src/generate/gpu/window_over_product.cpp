#include "generate/gpu/window_over_product.hpp"

#include "generate/channelwise.hpp"
#include "generate/gpu/product.hpp"
#include "generate/window.hpp"

namespace strop::generate::gpu {
namespace {

std::optional<graph::Window> window_over_images(const Problem& problem) {
  if (const graph::Window* window = channelwise_window(problem)) return *window;
  const auto* reduce = problem.as<graph::Reduce>();
  const Shape image = spatial_part(problem.inner->type.shape);
  if (reduce == nullptr || !is_static(image)) return std::nullopt;
  graph::Window whole;
  for (const Index& extent : image) whole.push_back({extent.value()});
  return reduce->axes == spatial_axes(whole) ? std::optional(whole) : std::nullopt;
}

}  // namespace

std::optional<NestedWindow> NestedWindow::of(const Problem& problem) {
  const Problem& inner = *problem.inner;
  const auto* convolution = inner.as<graph::Convolution>();
  if (convolution == nullptr || convolution->groups != 1 || inner.inner || !Product(inner).is_packed() ||
      inner.type.dtype != DType::f32 || problem.type.dtype != DType::f32 ||
      problem.operands[0].type != inner.type) {
    return std::nullopt;
  }
  const std::optional<graph::Window> window = window_over_images(problem);
  const Shape& input = inner.type.shape;
  if (!window || window->empty() || window->size() > 2 || problem.type.shape[1] != input[1] ||
      input[1] % 4 != 0)
    return std::nullopt;

  NestedWindow nested{.rank = window->size(), .channels = input[1].value()};
  if (const auto* pool = problem.as<graph::WindowReduce>()) nested.reduction = pool->reduction;
  if (const auto* reduce = problem.as<graph::Reduce>()) nested.reduction = reduce->reduction;
  for (size_t i = 0; i < nested.rank; ++i) {
    const size_t axis = first_spatial_axis + i;
    // A window that is all padding would still multiply the nearest pixel.
    if (input[axis].bounds().min < 1) return std::nullopt;
    nested.axes[2 - nested.rank + i] = {(*window)[i], input[axis], max(problem.type.shape[axis], 0)};
  }
  return nested;
}

}  // namespace strop::generate::gpu
