// Python's brackets. Integers, slices and new axes make a view first, and the tensors then index
// it.
#include <heddle/tensor.h>

#include <algorithm>

#include "base/fail.h"
#include "runtime/program.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/indexing/selection.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

bool is_mask(const Tensor& index) {
  return index.dtype() == DType::boolean || index.dtype() == DType::u8;
}

int axes_taken(const Index& index) {
  if (const auto* tensor = std::get_if<Tensor>(&index.item))
    return is_mask(*tensor) ? tensor->dim() : 1;
  const bool takes_one =
      std::holds_alternative<std::int64_t>(index.item) || std::holds_alternative<Slice>(index.item);
  return takes_one ? 1 : 0;
}

class Subscript {
 public:
  Subscript(const char* operation, const Tensor& x, const std::vector<Index>& indices)
      : operation_(operation), view_(x), unnamed_axes_(x.dim()) {
    int ellipses = 0;
    for (const Index& index : indices) {
      unnamed_axes_ -= axes_taken(index);
      ellipses += std::holds_alternative<Ellipsis>(index.item) ? 1 : 0;
    }
    if (ellipses > 1) fail<IndexError>("{}: only one ... is allowed", operation);
    if (unnamed_axes_ < 0) {
      fail<IndexError>("{}: there are too many indices for the shape {}", operation,
                       to_string(x.shape()));
    }
    // The result is another tensor, even where it shows all of this one.
    if (std::ssize(indices) == ellipses) view_ = x.expand(x.shape());
    for (const Index& index : indices) std::visit([&](const auto& item) { add(item); }, index.item);
  }

  const Tensor& view() const { return view_; }
  bool is_view() const { return picks_.empty(); }
  bool is_one_mask() const { return picks_.size() == 1 && is_mask(picks_[0].index); }
  bool is_whole_mask() const { return is_one_mask() && picks_[0].index.dim() == view_.dim(); }

  /// That one mask, which broadcasts to the view.
  Tensor mask() const {
    const auto& [axis, given] = picks_[0];
    Tensor mask = brought_to(operation_, view_, given).to(DType::boolean);
    while (axis + mask.dim() < view_.dim()) mask = mask.unsqueeze(-1);
    return mask;
  }

  Selection selection() const {
    Selection selection{operation_, {}, std::vector<int>(view_.dim()), {}, /*wraps=*/true};
    selection.distinct = selection.checked = is_one_mask();
    for (const auto& [first_axis, index] : picks_) {
      int axis = first_axis;
      for (const Tensor& part : is_mask(index) ? nonzero_tuple(index) : std::vector{index}) {
        selection.axes[axis++] = Selection::kIndexed;
        selection.indices.push_back(part);
      }
    }
    const Shape picked = common_shape(selection.indices);
    const int place = place_of_picked_axes(selection.axes);
    for (int axis = 0; axis < view_.dim(); ++axis) {
      if (selection.axes[axis] == Selection::kIndexed) continue;
      const auto kept = static_cast<int>(selection.shape.size());
      selection.axes[axis] = kept < place ? kept : kept + static_cast<int>(picked.size());
      selection.shape.push_back(view_.size(axis));
      if (kept < place) continue;
      for (Tensor& index : selection.indices) index = index.unsqueeze(-1);
    }
    selection.shape.insert(selection.shape.begin() + place, picked.begin(), picked.end());
    return selection;
  }

 private:
  struct Pick {
    int axis;
    Tensor index;
  };

  void add(std::int64_t position) { view_ = view_.select(axis_, position); }
  void add(const Slice& slice) {
    view_ = view_.slice(axis_++, slice.start, slice.stop, slice.step);
  }
  void add(Ellipsis /*ellipsis*/) { axis_ += unnamed_axes_; }
  void add(NewAxis /*axis*/) { view_ = view_.unsqueeze(axis_++); }
  void add(bool keep) {
    view_ = view_.unsqueeze(axis_);
    picks_.push_back({axis_++, zeros({keep ? 1 : 0}, {DType::i64, view_.device()})});
  }
  void add(const Tensor& index) {
    if (is_mask(index)) return add_mask(index);
    if (!is_integer(index.dtype())) {
      fail<IndexError>("{}: an index holds {}, and must hold integers or bools", operation_,
                       index.dtype());
    }
    if (index.dim() == 0 && !runtime::is_capturing(queue_of(index).stream()))
      return add(index.item<std::int64_t>());
    picks_.push_back({axis_++, index});
  }

  void add_mask(Tensor mask) {
    if (mask.dim() == 0) {
      view_ = view_.unsqueeze(axis_);
      mask = mask.unsqueeze(0);
    }
    const Shape masked(view_.shape().begin() + axis_, view_.shape().begin() + axis_ + mask.dim());
    if (mask.shape() != masked) {
      fail<IndexError>("{}: a mask has the shape {}, and its axes have {}", operation_,
                       to_string(mask.shape()), to_string(masked));
    }
    picks_.push_back({axis_, mask});
    axis_ += mask.dim();
  }

  Shape common_shape(const std::vector<Tensor>& indices) const {
    try {
      Shape shape;
      for (const Tensor& index : indices)
        shape = broadcast_shapes(operation_, shape, index.shape());
      return shape;
    } catch (const ValueError& error) {
      throw IndexError(error.what());
    }
  }

  /// The indices' own axes stand where the indexed ones did, or first if those are not neighbours.
  int place_of_picked_axes(const std::vector<int>& axes) const {
    std::optional<int> place;
    for (const auto& [axis, index] : picks_) {
      if (index.dim() == 0) continue;  // It counts as an integer.
      const int kept = axis - std::count(axes.begin(), axes.begin() + axis, Selection::kIndexed);
      if (place.value_or(kept) != kept) return 0;
      place = kept;
    }
    return place.value_or(0);
  }

  const char* operation_;
  Tensor view_;
  int unnamed_axes_;
  int axis_ = 0;
  std::vector<Pick> picks_;
};

/// As in NumPy, values may have spare leading axes of size 1.
Tensor without_spare_axes(Tensor values, std::int64_t rank) {
  while (values.dim() > rank && values.size(0) == 1) values = values.squeeze(0);
  return values;
}

void write_view(const Tensor& view, const TensorOrScalar& values, bool accumulate) {
  const std::optional<Scalar>& number = Access::scalar_of(values);
  if (accumulate) {
    view.add_(number ? values : without_spare_axes(Access::tensor_of(values), view.dim()));
  } else if (number) {
    view.fill_(*number);
  } else {
    view.copy_(without_spare_axes(Access::tensor_of(values), view.dim()));
  }
}

}  // namespace

Tensor index(const Tensor& x, const std::vector<Index>& indices) {
  const Subscript subscript("index", x, indices);
  if (subscript.is_view()) return subscript.view();
  if (subscript.is_whole_mask()) return masked_select(subscript.view(), subscript.mask());
  return take(subscript.view(), subscript.selection());
}

const Tensor& index_put_(const Tensor& x, const std::vector<Index>& indices,
                         const TensorOrScalar& values, bool accumulate) {
  const char* name = "index_put";
  const Subscript subscript(name, x, indices);
  const Tensor& view = subscript.view();
  const Tensor& given = Access::tensor_of(values);
  if (subscript.is_view()) {
    write_view(view, values, accumulate);
  } else if (subscript.is_one_mask() && !accumulate && (!given.defined() || given.numel() == 1)) {
    view.masked_fill_(subscript.mask(),
                      given.defined() ? brought_to(name, x, given.reshape({})) : values);
  } else {
    Selection selection = subscript.selection();
    const Tensor source = without_spare_axes(values_for(x, values), std::ssize(selection.shape));
    put_(view, {std::move(selection), brought_to(name, x, source),
                accumulate ? Writing::add : Writing::replace});
  }
  return x;
}

Tensor index_put(const Tensor& x, const std::vector<Index>& indices, const TensorOrScalar& values,
                 bool accumulate) {
  if (Access::scalar_of(values)) return index_put_(x.clone(), indices, values, accumulate);
  const std::vector<Tensor> cast = autocast("index_put", {x, Access::tensor_of(values)});
  return index_put_(cast[0].clone(), indices, cast[1], accumulate);
}

}  // namespace heddle
