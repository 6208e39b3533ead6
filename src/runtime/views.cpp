#include "runtime/views.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace strop::runtime {
namespace {

struct Footprint {
  intptr_t begin;
  intptr_t end;
};

// `count` elements, `stride` bytes apart.
struct Row {
  std::byte* start;
  int64_t count;
  int64_t stride;
};

bool is_dense(const TensorView& view) {
  int64_t expected = size_of(view.dtype);
  for (size_t axis = view.strides.size(); axis-- > 0;) {
    if (view.shape[axis] != 1 && view.strides[axis] != expected) return false;
    expected *= view.shape[axis];
  }
  return true;
}

Footprint footprint(const TensorView& view) {
  const auto origin = reinterpret_cast<intptr_t>(view.data);
  if (view.strides.empty()) return {origin, origin + static_cast<intptr_t>(dense_bytes(view))};
  Footprint range{origin, origin + size_of(view.dtype)};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    const int64_t reach = (view.shape[axis] - 1) * view.strides[axis];
    (reach < 0 ? range.begin : range.end) += reach;
  }
  return range;
}

template <class Visit>
void visit_rows(const TensorView& view, size_t axis, std::byte* start, const Visit& visit) {
  if (axis + 1 == view.shape.size()) {
    visit(Row{start, view.shape[axis], view.strides[axis]});
    return;
  }
  for (int64_t i = 0; i < view.shape[axis]; ++i)
    visit_rows(view, axis + 1, start + i * view.strides[axis], visit);
}

// In row-major order.
template <class Visit>
void for_each_row(const TensorView& view, const Visit& visit) {
  auto* start = static_cast<std::byte*>(view.data);
  const int64_t element = size_of(view.dtype);
  const int64_t count = static_cast<int64_t>(dense_bytes(view)) / element;
  if (count == 0) return;
  if (is_dense(view)) {
    visit(Row{start, count, element});
  } else {
    visit_rows(view, 0, start, visit);
  }
}

template <size_t Size>
void copy_elements(Row from, Row to) {
  for (int64_t i = 0; i < from.count; ++i)
    std::memcpy(to.start + i * to.stride, from.start + i * from.stride, Size);
}

void copy_row(Row from, Row to, int64_t element) {
  if (from.stride == element && to.stride == element) {
    std::memcpy(to.start, from.start, static_cast<size_t>(from.count * element));
    return;
  }
  switch (element) {
    case 1: copy_elements<1>(from, to); break;
    case 2: copy_elements<2>(from, to); break;
    case 4: copy_elements<4>(from, to); break;
    case 8: copy_elements<8>(from, to); break;
    default: bug("an element has an unknown size");
  }
}

}  // namespace

size_t dense_bytes(const TensorView& view) {
  int64_t bytes = size_of(view.dtype);
  for (const int64_t extent : view.shape) bytes *= extent;
  return static_cast<size_t>(bytes);
}

bool is_usable_in_place(const TensorView& view) {
  return is_dense(view) && reinterpret_cast<intptr_t>(view.data) % size_of(view.dtype) == 0;
}

bool may_overlap(const TensorView& a, const TensorView& b) {
  if (dense_bytes(a) == 0 || dense_bytes(b) == 0) return false;
  const Footprint first = footprint(a);
  const Footprint second = footprint(b);
  return first.begin < second.end && second.begin < first.end;
}

bool overlap(const TensorView& a, const TensorView& b) {
  if (!may_overlap(a, b)) return false;
  if (is_dense(a) && is_dense(b)) return true;
  std::vector<intptr_t> starts;
  for_each_row(a, [&](Row row) {
    for (int64_t i = 0; i < row.count; ++i)
      starts.push_back(reinterpret_cast<intptr_t>(row.start + i * row.stride));
  });
  std::ranges::sort(starts);
  bool shared = false;
  for_each_row(b, [&](Row row) {
    for (int64_t i = 0; i < row.count && !shared; ++i) {
      const auto start = reinterpret_cast<intptr_t>(row.start + i * row.stride);
      const auto nearest = std::ranges::upper_bound(starts, start - size_of(a.dtype));
      shared = nearest != starts.end() && *nearest < start + size_of(b.dtype);
    }
  });
  return shared;
}

bool repeats_elements(const TensorView& view) {
  if (dense_bytes(view) == 0) return false;
  for (size_t axis = 0; axis < view.strides.size(); ++axis) {
    if (view.shape[axis] > 1 && std::abs(view.strides[axis]) < size_of(view.dtype)) return true;
  }
  return false;
}

void copy_to_dense(const TensorView& view, std::byte* dense) {
  const int64_t element = size_of(view.dtype);
  for_each_row(view, [&](Row row) {
    copy_row(row, {dense, row.count, element}, element);
    dense += row.count * element;
  });
}

void copy_from_dense(const std::byte* dense, const TensorView& view) {
  const int64_t element = size_of(view.dtype);
  for_each_row(view, [&](Row row) {
    copy_row({const_cast<std::byte*>(dense), row.count, element}, row, element);
    dense += row.count * element;
  });
}

}  // namespace strop::runtime
