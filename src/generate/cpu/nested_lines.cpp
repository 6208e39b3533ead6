// A task is a band of lines. For one slice of the channels after another, it expands just the lines that the
// window needs next into a ring, and passes the window over them. Then it projects the band. A thread that
// goes on to the next band finds that band's first lines still in its rings.
//
// The sums of a squeeze-and-excite are kept for each band, and a second launch adds the bands in order.
#include "generate/cpu/nested_lines.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "generate/channelwise.hpp"
#include "generate/cpu/contraction.hpp"
#include "generate/cpu/paired_steps.hpp"
#include "generate/cpu/product_form.hpp"
#include "generate/cpu/staging.hpp"
#include "generate/window.hpp"

namespace strop::generate::cpu {
namespace {

bool is_plain_convolution(const Problem& problem) {
  const auto* convolution = problem.as<graph::Convolution>();
  return convolution != nullptr && convolution->groups == 1 && ProductForm::applies_in_any_type(problem) &&
         problem.operands[1].is_constant();
}

bool is_projection(const Problem& problem) {
  return is_plain_convolution(problem) &&
         std::get<graph::Convolution>(problem.operation).window == graph::Window(2) &&
         spatial_part(problem.type.shape) == spatial_part(problem.operands[0].type.shape);
}

bool is_total(const Problem& problem) {
  const auto* reduce = problem.as<graph::Reduce>();
  return reduce != nullptr && *reduce == graph::Reduce{graph::Reduction::sum, {2, 3}};
}

LineStages<Callbacks> callbacks_for(const LineStages<Problem>& stages, const Callbacks& io) {
  const Callbacks* window = stages.projection != nullptr || stages.total != nullptr ? io.inner.get() : &io;
  return {window->inner.get(), window, stages.projection != nullptr ? &io : nullptr,
          stages.total != nullptr ? &io : nullptr};
}

Buffer band_totals(const Callbacks& io, kernel::Memory memory, const Shape& image, const Index& bands) {
  return io.temporary(0, memory, DType::f32, planned(image[0] * bands * image[1]));
}

class LinePipeline {
 public:
  LinePipeline(Builder& b, const LineStages<Problem>& stages, const Callbacks& io, const LineTiling& tiling)
      : b_(b),
        stages_(stages),
        io_(callbacks_for(stages, io)),
        tiling_(tiling),
        target_(stages.window->target),
        down_(channelwise_window(*stages.window)->front()),
        input_(stages.window->operands[0].type.shape),
        output_(stages.window->type.shape),
        lanes_(stages.window->lanes()),
        bands_(ceil_divide(output_[2], tiling.band_lines)) {}

  void build() {
    const Coordinates task = spread_over_tasks(b_, {output_[0], tiling_.cuts, bands_});
    image_ = task[0];
    band_ = task[2];
    lines_ = {band_ * tiling_.band_lines, min((band_ + 1) * tiling_.band_lines, output_[2])};
    if (stages_.projection != nullptr) {
      const int64_t in_step = projected_.emplace(b_, *stages_.projection, *io_.projection).in_step();
      pixel_pitch_ = uncrowded_pitch(ceil_divide(output_[1].value(), in_step)) * in_step;
      kept_ = b_.scratch(projected_->dtype(), tiling_.band_lines * planned(output_[3]) * pixel_pitch_);
    }
    if (stages_.total != nullptr) kept_ = band_totals(*io_.total, kernel::Memory::output, output_, bands_);

    if (stages_.expansion != nullptr) {
      expand_and_pass(task[1]);
    } else {
      const WindowTiles core(b_, *stages_.window, *io_.window, tiling_.window);
      const Range pieces = share(ceil_divide(output_[1], lanes_), tiling_.cuts, task[1]);
      b_.loop(lines_.begin, lines_.end,
              [&](const Index& line) { pass_window(core, io_.window->operands[0], line, pieces); });
    }
    if (stages_.projection != nullptr) project();
  }

  void add_bands() {
    const Buffer totals = band_totals(*io_.total, kernel::Memory::input, output_, bands_);
    const Index image = b_.tasks(output_[0]);
    for_pieces(b_, output_[1], lanes_, [&](const Index& channel, int lanes) {
      const kernel::Register sum = b_.declare(b_.literal({DType::f32, lanes}, 0));
      b_.loop(bands_, [&](const Index& band) {
        b_.assign(sum, b_.add(b_.read(sum), b_.load(totals, total_at(image, band, channel), lanes)));
      });
      io_.total->result({image, channel + lane(lanes), 0, 0}, b_.read(sum));
    });
  }

 private:
  // The left operand of the expansion, for each of its lines.
  using LineReader = std::function<LeftMatrix(const Index& line)>;

  [[nodiscard]] Index total_at(const Index& image, const Index& band, const Index& channel) const {
    return (image * bands_ + band) * output_[1] + channel;
  }
  [[nodiscard]] Index kept_at(const Index& line, const Index& x) const {
    return ((line - lines_.begin) * output_[3] + x) * pixel_pitch_;
  }

  // The lines that a line of the result needs, less those of the line before it unless `is_first` is 1.
  [[nodiscard]] Range needed_for(const Index& line, const Index& is_first) const {
    const Index top = input_position(down_, line, 0);
    const Index span = reach(down_, 1);
    return {max(top + max(span - down_.stride, 0) * (1 - is_first), 0), min(top + span, input_[2])};
  }

  LineReader read_lines(const Range& lines) {
    const Problem& problem = *stages_.expansion;
    const LeftElements elements(b_, problem, *io_.expansion);
    const Source source = elements.source();
    const graph::Window& window = std::get<graph::Convolution>(problem.operation).window;
    const ProductForm form(problem);
    const auto reader = [&](Buffer buffer, const StridedView& view) -> LineReader {
      return
          [this, buffer, view, &window, elements, depth = form.depth_loops(view.strides)](const Index& line) {
            return LeftMatrix{buffer,
                              [=, &window, image = image_](const Index& x) {
                                return view.at(under_window(window, {image, 0, line, x}, {0, 0}));
                              },
                              depth, elements.in_step(), elements.dot()};
          };
    };
    if (source.view && form.access() == LeftAccess::in_place) return reader(source.buffer(), *source.view);

    const Index most_lines = min(reach(down_, tiling_.band_lines), input_[2]);
    const Shape room{1, source.type.shape[1], reach(window[0], most_lines), reach(window[1], input_[3])};
    Shape extents = room;
    extents[2] = reach(window[0], lines.end - lines.begin);
    const Coordinates origin = under_window(window, {image_, 0, lines.begin, 0}, {0, 0});
    const StagedBox box(b_, room, form.left_order(), elements);
    b_.when(kernel::at_most(lines.begin + 1, lines.end) &&
                enters_run(b_, planned(bands_) == 1 ? tiling_.cuts : 1),
            [&] { box.fill(source, origin, extents); });
    return reader(box.buffer(), box.view_from(origin));
  }

  // What a first layer will read of the planes of its image, for `count` of its lines from `first` on.
  [[nodiscard]] std::vector<DenseMemory> next_lines(const Index& first, int64_t count) const {
    const Operand& image = stages_.expansion->operands[0];
    constexpr int64_t most_planes = 4;
    if (image.order != graph::row_major(4) || planned(image.type.shape[1]) > most_planes) return {};
    std::vector<DenseMemory> planes;
    for (const DenseMemory& whole : io_.expansion->dense_memory(image.order)) {
      if (!whole.is_operand || !is_worth_fetching(target_, 4 * static_cast<double>(whole.elements))) continue;
      const int64_t channels = image.type.shape[1].value();
      const int64_t plane = whole.elements / (planned(input_[0]) * channels);
      const int64_t line = plane / planned(input_[2]);
      for (int64_t channel = 0; channel < channels; ++channel)
        planes.push_back({whole.buffer, whole.offset + (image_ * channels + channel) * plane + first * line,
                          count * line});
    }
    return planes;
  }

  void expand_and_pass(const Index& cut) {
    const int width = tiling_.expansion.vectors * lanes_;
    const int64_t all_slices = ceil_divide(input_[1].value(), width);
    const Range slices = share(all_slices, tiling_.cuts, cut);
    const Blocking blocking{tiling_.expansion};
    const RowTiling pixels(input_[3], blocking);
    RightPanels weights = pack_weights(b_, *stages_.expansion, *io_.expansion, blocking, {0, 0});
    weights.rounds = std::min(tiling_.band_lines * down_.stride, planned(input_[2]));
    const WindowTiles core(b_, *stages_.window, *io_.window, tiling_.window);

    const Index gap = b_.task() - b_.previous_task() - 1;
    const Index starts_afresh = b_.named(max(min(max(gap, -gap), 1), 1 - min(band_, 1)), {0, 1});
    const Range band{needed_for(lines_.begin, starts_afresh).begin, needed_for(lines_.end - 1, 0).end};
    const LineReader left = read_lines(band);
    Lookahead ahead{next_lines(band.end, weights.rounds),
                    ceil_divide(all_slices, tiling_.cuts) * weights.rounds};

    // With one band, no line outlasts its slice.
    const int64_t rings = planned(bands_) == 1 ? 1 : ceil_divide(all_slices, tiling_.cuts);
    const int64_t slots = reach(down_, 1).value();
    const int64_t line_pitch = uncrowded_pitch(planned(input_[3]) * width);
    const Buffer ring = b_.scratch(DType::f32, rings * slots * line_pitch);

    b_.loop(slices.begin, slices.end, [&](const Index& slice) {
      const Index first_slot = rings == 1 ? 0 : (slice - slices.begin) * slots;
      const auto ring_at = [&](const Coordinates& at) {
        return (first_slot + at[2] % slots) * line_pitch + at[3] * width + at[1] - slice * width;
      };
      const Source expanded{stages_.window->operands[0], [&](const Coordinates& at, int lanes) {
                              return load_vector(b_, ring, ring_at(at), lanes);
                            }};
      b_.loop(lines_.begin, lines_.end, [&](const Index& line) {
        const Range needed = needed_for(line, min(starts_afresh, 1 - clamp(line - lines_.begin, 0, 1)));
        b_.loop(needed.begin, needed.end, [&](const Index& y) {
          weights.round = y - band.begin;
          ahead.round = (slice - slices.begin) * weights.rounds + weights.round;
          const auto place = [&](const Index& x, const Index& channel) {
            return Coordinates{image_, channel, y, x};
          };
          multiply_block(
              b_, target_, blocking, pixels, pixels.tiles_of(0), {slice, slice + 1}, left(y), weights,
              [&](const Index& x, const Index& channel, Value value) {
                const Coordinates at = place(x, channel);
                store_vector(b_, ring, ring_at(at),
                             io_.expansion->prepare_epilogue(at, value.type.lanes)(value));
              },
              start_from_bias(*io_.expansion, place), ahead);
        });
        const int vectors = tiling_.expansion.vectors;
        pass_window(core, expanded, line, {slice * vectors, (slice + 1) * vectors});
      });
    });
  }

  void pass_window(const WindowTiles& core, const Source& input, const Index& line, const Range& pieces) {
    for_pieces(b_, output_[1], lanes_, pieces, [&](const Index& channel, int lanes) {
      const auto pass = [&](const Sink& sink) {
        core.along_line([&](const WindowTiles::Run& run) {
          core.compute(input, {image_, channel, line, 0}, lanes, run, sink);
        });
      };
      const auto finished = [&](const Coordinates& at, Value value) {
        return io_.window->prepare_epilogue(at, lanes)(value);
      };
      if (stages_.projection != nullptr) {
        pass([&](const Coordinates& at, Value value) {
          store_vector(b_, kept_, kept_at(line, at[3]) + at[1], projected_->from(finished(at, value)));
        });
      } else if (stages_.total != nullptr) {
        const kernel::Register sum = b_.declare(b_.literal({DType::f32, lanes}, 0));
        pass([&](const Coordinates& at, Value value) {
          const Value element = finished(at, value);
          io_.window->result(at, element);
          b_.assign(sum, b_.add(b_.read(sum), element));
        });
        const Index place = total_at(image_, band_, channel);
        b_.when(kernel::at_most(lines_.begin + 1, line),
                [&] { b_.assign(sum, b_.add(b_.load(kept_, place, lanes), b_.read(sum))); });
        b_.store(kept_, place, b_.read(sum));
      } else {
        pass(io_.window->result);
      }
    });
  }

  void project() {
    const Callbacks& io = *io_.projection;
    const Blocking blocking{.tile = tiling_.projection, .order = LoopOrder::rows_outermost};
    const RowTiling pixels(output_[3], blocking);
    RightPanels weights = tiling_.projects_in_pairs
                              ? pack_pairs(*stages_.projection, io, blocking.tile)
                              : pack_weights(b_, *stages_.projection, io, blocking, {0, 0});
    weights.rounds = tiling_.band_lines;
    const Range panels{0, ceil_divide(weights.columns, blocking.tile.vectors * lanes_)};
    b_.loop(lines_.begin, lines_.end, [&](const Index& line) {
      weights.round = line - lines_.begin;
      const auto place = [&](const Index& x, const Index& filter) {
        return Coordinates{image_, filter, line, x};
      };
      const int in_step = projected_->in_step();
      const LeftMatrix left{kept_,
                            [&](const Index& x) { return kept_at(line, x); },
                            {{ceil_divide(output_[1], in_step), in_step}},
                            in_step,
                            projected_->dot()};
      const auto store = [&](const Index& x, const Index& filter, Value value) {
        io.result(place(x, filter), value);
      };
      const Range tiles = pixels.tiles_of(0);
      if (tiling_.projects_in_pairs) {
        multiply_block(b_, target_, blocking, pixels, tiles, panels, paired(left), weights,
                       adding_pairs(b_, store));
      } else {
        multiply_block(b_, target_, blocking, pixels, tiles, panels, left, weights, store,
                       start_from_bias(io, place));
      }
    });
  }

  Builder& b_;
  LineStages<Problem> stages_;
  LineStages<Callbacks> io_;
  const LineTiling& tiling_;
  const Target& target_;
  const graph::WindowAxis& down_;
  const Shape& input_;  // of the window
  const Shape& output_;
  int lanes_;
  Index bands_;
  Index image_;
  Index band_;
  Range lines_;
  Buffer kept_;  // the band of the window's result for a projection, or the bands' totals
  int64_t pixel_pitch_ = 0;
  std::optional<LeftElements> projected_;
};

}  // namespace

std::optional<LineStages<Problem>> line_stages(const Problem& outermost) {
  LineStages<Problem> stages{.window = &outermost};
  if (is_projection(outermost)) stages = {.window = outermost.inner.get(), .projection = &outermost};
  if (is_total(outermost)) stages = {.window = outermost.inner.get(), .total = &outermost};
  if (stages.window == nullptr || outermost.inner == nullptr) return std::nullopt;
  // Only a sum's operand is stored as well.
  if (outermost.operands[0].stored.has_value() != (stages.total != nullptr)) return std::nullopt;

  const TensorType& image = stages.window->type;
  if (image.dtype != DType::f32 || image.shape.size() != 4 || !image.shape[1].is_constant() ||
      window_tiles(*stages.window).empty()) {
    return std::nullopt;
  }
  stages.expansion = stages.window->inner.get();
  if (stages.expansion != nullptr && (stages.expansion->inner || !is_plain_convolution(*stages.expansion)))
    return std::nullopt;
  return stages;
}

void build_lines(Builder& b, const Problem& outermost, const Callbacks& io, const LineTiling& tiling) {
  const std::optional<LineStages<Problem>> stages = line_stages(outermost);
  if (!stages) bug("layers are nested that have no lines in common");
  LinePipeline pipeline(b, *stages, io, tiling);
  if (io.launch == 0) {
    pipeline.build();
  } else {
    pipeline.add_bands();
  }
}

}  // namespace strop::generate::cpu
