#include "borrowed.hpp"

#include <array>
#include <optional>
#include <string_view>

namespace strop::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct Spelling {
  const char* numpy;
  Code code;
};

// In the order of `DType`.
constexpr std::array<Spelling, dtype_count> spellings{{{"float32", Code::Float},
                                                       {"float16", Code::Float},
                                                       {"bfloat16", Code::Bfloat},
                                                       {"float64", Code::Float},
                                                       {"int8", Code::Int},
                                                       {"int16", Code::Int},
                                                       {"int32", Code::Int},
                                                       {"int64", Code::Int},
                                                       {"uint8", Code::UInt},
                                                       {"uint16", Code::UInt},
                                                       {"uint32", Code::UInt},
                                                       {"uint64", Code::UInt},
                                                       {"bool", Code::Bool}}};

bool is_spelled(DType dtype, std::optional<Code> code, int64_t bits) {
  return spellings.at(static_cast<size_t>(dtype)).code == code && size_of(dtype) * 8 == bits;
}

// The kind of element that a buffer's format names, if it is one number in this machine's byte order.
std::optional<Code> code_of(std::string_view format) {
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  if (format.size() != 1) return std::nullopt;
  if (format.find_first_of("efd") == 0) return Code::Float;
  if (format.find_first_of("bhilq") == 0) return Code::Int;
  if (format.find_first_of("BHILQ") == 0) return Code::UInt;
  if (format == "?") return Code::Bool;
  return std::nullopt;
}

std::string text_of(nb::handle object) { return nb::str(object).c_str(); }

template <class Tensor>
bool import_tensor(nb::handle array, nb::ndarray<nb::ro>& result) {
  Tensor tensor;
  if (!nb::try_cast(array, tensor, false)) return false;
  result = nb::ndarray<nb::ro>(tensor);
  return true;
}

}  // namespace

struct BorrowedArrays::Subject {
  const std::string* model;
  Role role;
  const artifact::Port* port;

  [[noreturn]] void refuse_it(const std::string& complaint) const {
    refuse(Fault::input, "{}: {} '{}' {}", *model, role == Role::input ? "input" : "the array for output",
           port->name, complaint);
  }

  [[noreturn]] void refuse_type(nb::handle array) const {
    const char* expected = numpy_name(port->type.dtype);
    const std::string found =
        nb::hasattr(array, "dtype") ? text_of(array.attr("dtype")) : text_of(nb::inst_name(array));
    refuse_it(format("must be {}, but is {}.{}", expected, found,
                     role == Role::input ? format(" Convert it to {} first", expected) : ""));
  }
};

BorrowedArrays::BorrowedArrays(const std::string& model, Role role, const std::vector<artifact::Port>& ports,
                               const nb::list& arrays)
    : loans_(ports.size()), views_(ports.size()) {
  ensure(arrays.size() == ports.size(), "arrays and ports differ in number");
  for (size_t position = 0; position < ports.size(); ++position) {
    const Subject subject{&model, role, &ports[position]};
    const nb::object array = arrays[position];
    Loan& loan = loans_[position];
    runtime::TensorView& view = views_[position];
    // NumPy's buffer is the cheaper way in, and unlike DLPack it can state any stride.
    if (!borrow_buffer(array, subject, loan, view)) borrow_dlpack(array, subject, loan, view);
    const size_t rank = loan.layout.size() / 2;
    view.dtype = ports[position].type.dtype;
    view.shape = std::span(loan.layout).first(rank);
    view.strides = std::span(loan.layout).last(rank);
  }
}

bool BorrowedArrays::borrow_buffer(nb::handle array, const Subject& subject, Loan& loan,
                                   runtime::TensorView& view) {
  Py_buffer& buffer = loan.buffer;
  if (PyObject_CheckBuffer(array.ptr()) == 0) return false;
  // The buffer protocol has no spelling for the bfloat16 of ml_dtypes.
  const bool is_bf16 = subject.port->type.dtype == DType::bf16 &&
                       text_of(nb::getattr(array, "dtype", nb::none())) == "bfloat16";
  const nb::object exporter = is_bf16 ? array.attr("view")("uint16") : nb::borrow(array);
  if (PyObject_GetBuffer(exporter.ptr(), &buffer, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  loan.release.reset(&buffer);
  const std::optional<Code> code = code_of(buffer.format != nullptr ? buffer.format : "B");
  if (!is_bf16 && !is_spelled(subject.port->type.dtype, code, buffer.itemsize * 8))
    subject.refuse_type(array);
  if (subject.role == Role::output && buffer.readonly != 0) subject.refuse_it("is read-only");
  const auto rank = static_cast<size_t>(buffer.ndim);
  loan.layout.resize(2 * rank);
  int64_t dense_stride = buffer.itemsize;
  for (size_t axis = rank; axis-- > 0;) {
    loan.layout[axis] = buffer.shape[axis];
    loan.layout[rank + axis] = buffer.strides != nullptr ? buffer.strides[axis] : dense_stride;
    dense_stride *= buffer.shape[axis];
  }
  view.data = buffer.buf;
  return true;
}

void BorrowedArrays::borrow_dlpack(nb::handle array, const Subject& subject, Loan& loan,
                                   runtime::TensorView& view) {
  if (!nb::hasattr(array, "__dlpack__")) {
    subject.refuse_it(
        format("must be a NumPy array or have DLPack, but is a {}", text_of(nb::inst_name(array))));
  }
  nb::object exporter = nb::borrow(array);
  // PyTorch does not export a tensor that records gradients.
  if (nb::getattr(array, "requires_grad", nb::none()).is(nb::bool_(true))) exporter = array.attr("detach")();
  const bool imported = subject.role == Role::input
                            ? import_tensor<nb::ndarray<nb::ro>>(exporter, loan.tensor)
                            : import_tensor<nb::ndarray<>>(exporter, loan.tensor);
  if (!imported) {
    subject.refuse_it(
        format("must be a dense{} array of {} in host memory, but DLPack could not export it as one",
               subject.role == Role::output ? ", writable" : "", numpy_name(subject.port->type.dtype)));
  }
  const nb::ndarray<nb::ro>& tensor = loan.tensor;
  if (tensor.device_type() != nb::device::cpu::value &&
      tensor.device_type() != nb::device::cuda_host::value) {
    subject.refuse_it("lies on another device, but the model runs on the CPU. Copy it to host memory first");
  }
  const nb::dlpack::dtype dtype = tensor.dtype();
  if (dtype.lanes != 1 || !is_spelled(subject.port->type.dtype, static_cast<Code>(dtype.code), dtype.bits)) {
    subject.refuse_type(array);
  }
  const size_t rank = tensor.ndim();
  loan.layout.resize(2 * rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    loan.layout[axis] = static_cast<int64_t>(tensor.shape(axis));
    loan.layout[rank + axis] = tensor.stride(axis) * static_cast<int64_t>(tensor.itemsize());
  }
  view.data = const_cast<void*>(tensor.data());
}

const char* numpy_name(DType dtype) { return spellings.at(static_cast<size_t>(dtype)).numpy; }

}  // namespace strop::python
