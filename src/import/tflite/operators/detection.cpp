// Non-max suppression, alone and as the last layer of a single-shot detector. The results have fixed sizes,
// and zeros where there are fewer detections.
#include <flatbuffers/flexbuffers.h>

#include <cmath>
#include <limits>

#include "graph/elements.hpp"
#include "import/onnx/operators/operands.hpp"
#include "import/tflite/codes.hpp"
#include "import/tflite/operators.hpp"

namespace strop::import::tflite {
namespace {

// Positions, where -1 stands for none.
class Picks {
 public:
  Picks(Node& node, ValueId positions, const Index& count) : node_(node) {
    graph::Builder& builder = node.builder();
    const Index given = element_count(node.shape(positions));
    positions_ = builder.pad(builder.reshape(positions, {given}), {0}, {count - given}, -1);
    rows_ =
        builder.map({positions_}, [](const Scalars& x) { return max(x[0], graph::literal(0, DType::i64)); });
  }

  /// With 0 for none, so that they can be looked up.
  [[nodiscard]] ValueId rows() const { return rows_; }
  [[nodiscard]] ValueId take(ValueId data) const { return node_.builder().take(data, rows_, 0); }

  /// Of a row for each position, with zeros for none.
  [[nodiscard]] ValueId masked(ValueId value, DType dtype) const {
    Shape column(node_.shape(value).size(), 1);
    column[0] = node_.shape(positions_)[0];
    return node_.builder().map({node_.builder().reshape(positions_, column), value}, [&](const Scalars& x) {
      return select(is_pick(x[0]), cast(x[1], dtype), graph::literal(0, dtype));
    });
  }

  /// How many there are, as a vector of one element.
  [[nodiscard]] ValueId count(DType dtype) const {
    const ValueId flags =
        node_.builder().map({positions_}, [&](const Scalars& x) { return cast(is_pick(x[0]), dtype); });
    return node_.builder().reduce(flags, graph::Reduction::sum, {0});
  }

 private:
  static Scalar is_pick(const Scalar& position) { return less(graph::literal(-1, DType::i64), position); }

  Node& node_;
  ValueId positions_ = 0;
  ValueId rows_ = 0;
};

Values non_max_suppression(Node& node) {
  graph::Builder& builder = node.builder();
  if (node.constant_number(5, "soft_nms_sigma").value_or(0) != 0)
    refuse(Fault::unsupported, "soft suppression is not supported: its sigma must be 0");
  const Index count = shape_of_rank(node, node.input(0), 2, "boxes")[0];
  const ValueId scores = shaped(node, node.input(1), {count}, "scores");
  const Index most = node.as_size(node.input(2), "max_output_size");
  builder.require(most, {{"its 'max_output_size' is ", ""}}, {most});
  const Picks kept(
      node,
      builder.suppress(builder.reshape(node.input(0), {1, count, 4}), builder.reshape(scores, {1, 1, count}),
                       node.input(3), node.input(4), most),
      most);
  Values results{node.cast(kept.rows(), DType::i32), builder.reshape(kept.count(DType::i32), {})};
  if (node.optional_input(5)) results.insert(results.begin() + 1, kept.masked(kept.take(scores), DType::f32));
  return results;
}

class DetectionOptions {
 public:
  explicit DetectionOptions(const Node& node)
      : bytes_(Bytes::copy_of(node.translator().file().custom_options_of(node.stored()).span())) {
    std::vector<uint8_t> visited;
    constexpr size_t most_bytes = 1U << 16U;
    if (bytes_.size() > most_bytes || !flexbuffers::VerifyBuffer(data(), bytes_.size(), &visited) ||
        !root().IsMap())
      refuse(Fault::model, "its options are no valid FlexBuffer. The file is damaged");
  }

  [[nodiscard]] double number(const char* name, std::optional<double> otherwise = {}) const {
    const flexbuffers::Reference value = root().AsMap()[name];
    if (value.IsNull()) return onnx::required(otherwise, name);
    if (!value.IsNumeric() && !value.IsBool()) refuse(Fault::model, "its option '{}' must be a number", name);
    return value.AsDouble();
  }

  [[nodiscard]] int64_t count(const char* name, std::optional<double> otherwise = {}) const {
    constexpr double most = 1U << 24U;
    const double value = number(name, otherwise);
    if (std::isnan(value) || value < 1 || value > most)
      refuse(Fault::model, "its option '{}' must be from 1 to {}, but is {}", name, most, value);
    return static_cast<int64_t>(value);
  }

 private:
  [[nodiscard]] const uint8_t* data() const { return reinterpret_cast<const uint8_t*>(bytes_.data()); }
  [[nodiscard]] flexbuffers::Reference root() const { return flexbuffers::GetRoot(data(), bytes_.size()); }

  Bytes bytes_;
};

class Detector {
 public:
  explicit Detector(Node& node)
      : node_(node), builder_(node.builder()), options_(node), most_(options_.count("max_detections")) {
    const Shape shape = shape_of_rank(node, node.input(1), 3, "class_predictions");
    anchors_ = shape[1];
    classes_ = options_.count("num_classes");
    // The background comes first, where the model scores it.
    const Index background = shape[2] - classes_;
    if (background != 0 && background != 1)
      refuse(Fault::model, "it has {} classes, so it needs as many scores or one more, but has {}", classes_,
             shape[2]);
    const ValueId all = builder_.reshape(
        shaped(node, node.input(1), {1, anchors_, shape[2]}, "class_predictions"), {anchors_, shape[2]});
    scores_ = builder_.slice(all, 1, {background, classes_});
    if (!quantisation_of(node.declared_input(1)))
      scores_ = dequantised(node, scores_, node.declared_input(1));
    boxes_ = decoded_boxes();
  }

  Values run() { return options_.number("use_regular_nms", 0) != 0 ? for_each_class() : by_best_class(); }

 private:
  // Anchors and encodings are (y, x, height, width), and boxes are (top, left, bottom, right).
  ValueId decoded_boxes() {
    const Index width = shape_of_rank(node_, node_.input(0), 3, "box_encodings")[2];
    builder_.require(width - 4, {{"a box has only ", " numbers"}}, {width});
    const ValueId encodings = builder_.reshape(
        shaped(node_, real_input(node_, 0), {1, anchors_, width}, "box_encodings"), {anchors_, width});
    const ValueId anchors = shaped(node_, real_input(node_, 2), {anchors_, 4}, "anchors");
    Values operands;
    for (const ValueId matrix : {encodings, anchors}) {
      for (const int64_t first : {0, 2}) {
        operands.push_back(builder_.reindex(matrix, {anchors_, 4}, [&](const Coordinates& at) {
          return Coordinates{at[0], first + at[1] % 2};
        }));
      }
    }
    const auto row = [&](double a, double b, double c, double d) {
      return builder_.constant(graph::from_doubles(DType::f32, {4}, {a, b, c, d}));
    };
    const auto twice = [&](const char* first, const char* second) {
      return row(options_.number(first), options_.number(second), options_.number(first),
                 options_.number(second));
    };
    operands.insert(operands.end(),
                    {twice("y_scale", "x_scale"), twice("h_scale", "w_scale"), row(-0.5, -0.5, 0.5, 0.5)});
    return builder_.map(operands, [](const Scalars& x) {
      const Scalar centre = x[0] / x[4] * x[3] + x[2];
      return centre + graph::apply(ScalarOp::exp, {x[1] / x[5]}) * x[3] * x[6];
    });
  }

  ValueId real(ValueId scores) {
    return is_float(node_.dtype(scores)) ? scores : dequantised(node_, scores, node_.declared_input(1));
  }

  // Of scores [classes, anchors]. A score that equals the threshold passes.
  ValueId suppressed(ValueId scores, int64_t most) {
    const float least = std::nextafter(static_cast<float>(options_.number("nms_score_threshold")),
                                       -std::numeric_limits<float>::infinity());
    // Kernels flush denormal numbers, such as the one just below 0.
    const float limit = std::fpclassify(least) == FP_SUBNORMAL ? -std::numeric_limits<float>::min() : least;
    const ValueId overlap = builder_.scalar(options_.number("nms_iou_threshold"), DType::f32);
    return builder_.suppress(builder_.reshape(boxes_, {1, anchors_, 4}),
                             builder_.reshape(scores, onnx::joined({1}, node_.shape(scores))), overlap,
                             builder_.scalar(limit, DType::f32), most);
  }

  // Each of these has a row for each of `picks`, with a column for each class of that box.
  Values results(const Picks& picks, ValueId boxes, ValueId classes, ValueId scores) {
    const int64_t slots = most_ * options_.count("max_classes_per_detection");
    const Index taken = element_count(node_.shape(scores));
    const auto listed = [&](ValueId value, const Shape& rest) {
      const ValueId flat = builder_.reshape(picks.masked(value, DType::f32), onnx::joined({1, taken}, rest));
      Shape after(2 + rest.size(), 0);
      after[1] = slots - taken;
      return builder_.pad(flat, Shape(after.size(), 0), after, 0);
    };
    const Index per_box = node_.shape(scores)[1];
    boxes = builder_.broadcast(builder_.reshape(boxes, {most_, 1, 4}), {most_, per_box, 4});
    return {listed(boxes, {4}), listed(classes, {}), listed(scores, {}), picks.count(DType::f32)};
  }

  // Boxes compete by their best score, whichever class that is for.
  Values by_best_class() {
    const ValueId best = real(builder_.reduce(scores_, graph::Reduction::max, {1}));
    const Picks kept(node_, suppressed(builder_.reshape(best, {1, anchors_}), most_), most_);
    const ValueId rows = real(kept.take(scores_));
    const ValueId classes =
        builder_.sort(rows, true, std::min(options_.count("max_classes_per_detection"), classes_));
    return results(kept, kept.take(boxes_), classes, builder_.take_along(rows, classes, 1));
  }

  // Each class suppresses its own boxes, and the best of all that remain are taken.
  Values for_each_class() {
    constexpr double usual_per_class = 100;
    const ValueId scores = real(builder_.transpose(scores_, {1, 0}));
    // No class has more among the best than there are in all.
    const ValueId slots =
        suppressed(scores, std::min(options_.count("detections_per_class", usual_per_class), most_));
    const Index per_class = node_.shape(slots)[2];
    const Index count = classes_ * per_class;
    const Picks kept(node_, slots, count);
    const ValueId kept_scores = builder_.reshape(
        builder_.take_along(scores, builder_.reshape(kept.rows(), {classes_, per_class}), 1), {count});
    const ValueId flat = builder_.reshape(slots, {count});
    const auto where_kept = [&](ValueId slot, ValueId value, double otherwise) {
      return builder_.map({slot, value}, [&](const Scalars& x) {
        return select(less(x[0], graph::literal(0, DType::i64)), graph::literal(otherwise, x[1].dtype), x[1]);
      });
    };
    const ValueId order = builder_.sort(
        where_kept(flat, kept_scores, -std::numeric_limits<double>::infinity()), true, min(count, most_));
    const Picks best(node_, where_kept(builder_.take(flat, order, 0), order, -1), most_);
    const ValueId classes = builder_.map({best.rows()}, [&](const Scalars& x) {
      return x[0] / graph::size_value(max(per_class, 1), DType::i64);
    });
    return results(best, builder_.take(boxes_, best.take(kept.rows()), 0),
                   builder_.reshape(classes, {most_, 1}),
                   builder_.reshape(best.take(kept_scores), {most_, 1}));
  }

  Node& node_;
  graph::Builder& builder_;
  DetectionOptions options_;
  int64_t most_;
  int64_t classes_ = 0;
  Index anchors_;
  ValueId scores_ = 0;  // [anchors, classes], perhaps as codes
  ValueId boxes_ = 0;
};

}  // namespace

std::vector<Operator> detection_operators() {
  return {
      {"NON_MAX_SUPPRESSION_V4", non_max_suppression},
      {"NON_MAX_SUPPRESSION_V5", non_max_suppression, "Without soft suppression."},
      {detection_operator, [](Node& node) { return Detector(node).run(); },
       "Both the fast and the regular suppression, for a batch of 1."},
  };
}

}  // namespace strop::import::tflite
