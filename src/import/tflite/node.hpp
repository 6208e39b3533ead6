#pragma once

#include <map>
#include <optional>
#include <type_traits>

#include "import/onnx/borrowed.hpp"
#include "import/tflite/tensors.hpp"

// A TFLite graph is translated with the ONNX importer's means, and many of its operators are ONNX's.
namespace strop::import::tflite {

using graph::Scalar;
using graph::ValueId;
using onnx::axes_between;
using onnx::axis_in;
using onnx::Integers;
using onnx::Operands;
using onnx::Scalars;
using onnx::Translation;
using onnx::Values;

/// Translates a file's subgraphs. Each call is inlined.
class Translator {
 public:
  explicit Translator(const File& file) : file_(file) {}

  [[nodiscard]] const File& file() const { return file_; }

  /// The values of the tensors `wanted`, given those of others, by their numbers.
  Values run(int64_t subgraph, Translation& translation, std::map<int64_t, ValueId> given,
             const Integers& wanted);
  /// The subgraph's own outputs, from its own inputs.
  Values call(int64_t subgraph, Translation& translation, const Values& inputs);

 private:
  const File& file_;
  int depth_ = 0;
  int64_t work_ = 0;
};

/// One operator of a TFLite graph, as its function sees it. Its inputs are as the file has them: channels
/// last, and codes where they are quantised.
class Node : public onnx::Node {
 public:
  Node(Translator& translator, Translation& translation, const schema::SubGraph& graph,
       const schema::Operator& op, Operands inputs);

  [[nodiscard]] Translator& translator() const { return translator_; }
  [[nodiscard]] const schema::Operator& stored() const { return op_; }
  [[nodiscard]] const schema::SubGraph& subgraph() const { return graph_; }

  /// With the default of every field, where the file has no such options.
  template <class Options>
  [[nodiscard]] const Options& options() const {
    const Options* given = nullptr;
    if constexpr (std::is_same_v<Options, schema::StableHLOCompositeOptions>) {
      given = op_.builtin_options_2_as<Options>();
    } else {
      given = op_.builtin_options_as<Options>();
    }
    return given != nullptr ? *given : *static_cast<const Options*>(empty_table());
  }

  [[nodiscard]] size_t result_count() const { return count_of(op_.outputs()); }
  [[nodiscard]] const schema::Tensor& declared_input(size_t position) const;
  [[nodiscard]] const schema::Tensor& declared_result(size_t position = 0) const;
  [[nodiscard]] DType result_type(size_t position = 0) const { return dtype_of(declared_result(position)); }

  /// Gives the variable that is an input its value after this operator, as real numbers.
  void update(size_t position, ValueId value) { updates_[position] = value; }
  [[nodiscard]] const std::map<size_t, ValueId>& updates() const { return updates_; }

 private:
  static const void* empty_table();

  Translator& translator_;
  const schema::SubGraph& graph_;
  const schema::Operator& op_;
  std::map<size_t, ValueId> updates_;
};

/// A constant i64 vector.
ValueId integer_list(graph::Builder& builder, const Integers& values);

/// A complex tensor is a container of its real and its imaginary part.
ValueId complex_of(Translation& translation, ValueId real, ValueId imaginary);

}  // namespace strop::import::tflite
