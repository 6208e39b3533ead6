// A dilated convolution, as a simpler one for other generators. Only coordinates change, so nothing is
// copied.
//
// Taps that never meet the image are dropped. And with unit stride, the results whose positions agree modulo
// the dilation read only such inputs: each of these phases is an image of its own under a plain window, to
// which Winograd's transform applies.
#include <algorithm>
#include <functional>
#include <vector>

#include "base/arithmetic.hpp"
#include "generate/counting.hpp"
#include "generate/cpu/generators.hpp"
#include "generate/cpu/product_form.hpp"
#include "generate/window.hpp"

namespace strop::generate::cpu {
namespace {

using Rewiring = std::function<Callbacks(Builder&, const Callbacks&)>;

// Offers what `generator` makes of `simpler`, through the callbacks that `rewire` makes of the real ones.
void offer_as(std::vector<Candidate>& offers, std::vector<Candidate> (*generator)(const Problem&),
              const Problem& simpler, const Rewiring& rewire, std::string_view how) {
  constexpr size_t most_offers = 4;
  std::vector<Candidate> own = generator(simpler);
  keep_cheapest(own, most_offers);
  for (Candidate& offer : own) {
    offer.configuration = format("{}, {}, {}", how, offer.generator, offer.configuration);
    offer.generator = "dilated";
    if (offer.flops.empty()) offer.flops = {defined_flops(simpler)};
    offer.build = [simpler, rewire, build = std::move(offer.build)](
                      Builder& b, const Problem&, const Callbacks& io) { build(b, simpler, rewire(b, io)); };
    offers.push_back(std::move(offer));
  }
}

void offer_trimmed(std::vector<Candidate>& offers, const Problem& problem) {
  Problem trimmed = problem;
  graph::Window& window = std::get<graph::Convolution>(trimmed.operation).window;
  Operand& filters = trimmed.operands[1];
  Coordinates first(filters.type.shape.size());
  for (const size_t axis : spatial_axes(window)) {
    graph::WindowAxis& own = window[axis - first_spatial_axis];
    const auto misses = [&](int64_t tap) {
      return always_at_most(input_position(own, problem.type.shape[axis] - 1, tap), -1) ||
             always_at_most(problem.operands[0].type.shape[axis], input_position(own, 0, tap));
    };
    while (own.size > 1 && misses(own.size - 1)) --own.size;
    for (; own.size > 1 && misses(0); --own.size) {
      own.padding += -own.dilation;
      first[axis] += 1;
    }
    if (!always_at_most(0, own.padding)) return;
    filters.type.shape[axis] = own.size;
  }
  if (filters.type == problem.operands[1].type) return;
  filters.view->offset = filters.view->at(first);
  filters.stored.reset();
  const Rewiring rewire = [filters](Builder&, Callbacks io) {
    io.operands[1] = {filters};  // they are packed, and so never loaded
    return io;
  };
  offer_as(offers, contraction, trimmed, rewire, "trimmed");
}

// The phases are further images of the batch. They are all as large as the first, so some reach past the end.
void offer_phases(std::vector<Candidate>& offers, const Problem& problem) {
  const graph::Window& window = std::get<graph::Convolution>(problem.operation).window;
  if (std::ranges::any_of(window, [](const graph::WindowAxis& axis) { return axis.stride != 1; })) return;
  Problem phased = problem;
  Operand& input = phased.operands[0];
  input = {input.type, input.order};
  Shape images{problem.type.shape[0]};
  for (const size_t axis : spatial_axes(window)) {
    graph::WindowAxis& own = std::get<graph::Convolution>(phased.operation).window[axis - first_spatial_axis];
    images.emplace_back(own.dilation);
    phased.type.shape[axis] = ceil_divide(problem.type.shape[axis], own.dilation);
    own = {own.size};
    input.type.shape[axis] = reach(own, phased.type.shape[axis]);
  }
  phased.type.shape[0] = input.type.shape[0] = element_count(images);

  const auto whole = [window, images](Coordinates at) {
    const Coordinates image = point_at(at[0], images);
    at[0] = image[0];
    for (size_t i = 0; i < window.size(); ++i)
      at[first_spatial_axis + i] = at[first_spatial_axis + i] * window[i].dilation + image[i + 1];
    return at;
  };
  const Rewiring rewire = [input, window, whole, shape = problem.type.shape](Builder& b,
                                                                             const Callbacks& real) {
    Callbacks io = real;
    io.dense_memory = {};
    io.take_bias = {};
    io.operands[0] = {input, [=, &b, &real](const Coordinates& at, int lanes) {
                        const Coordinates from = under_window(window, whole(at), Coordinates(window.size()));
                        return load_padded(b, real.operands[0], from, lanes, spatial_axes(window), 0);
                      }};
    io.result = [=, &b, &real](const Coordinates& at, Value value) {
      const Coordinates to = whole(at);
      kernel::Condition exists;
      for (const size_t axis : spatial_axes(window)) {
        if (shape[axis] % window[axis - first_spatial_axis].dilation != 0)
          exists = exists && kernel::at_most(to[axis] + 1, shape[axis]);
      }
      b.when(exists, [&] { real.result(to, value); });
    };
    return io;
  };
  offer_as(offers, winograd, phased, rewire, "by phases");
}

}  // namespace

std::vector<Candidate> dilated_convolution(const Problem& problem) {
  const auto* convolution = problem.as<graph::Convolution>();
  if (convolution == nullptr || !ProductForm::applies(problem) || !problem.operands[1].constant ||
      std::ranges::all_of(convolution->window,
                          [](const graph::WindowAxis& axis) { return axis.dilation == 1; }))
    return {};
  std::vector<Candidate> offers;
  offer_trimmed(offers, problem);
  offer_phases(offers, problem);
  return offers;
}

}  // namespace strop::generate::cpu
