// A convolution is one sum over three tensors: its input, its weight and its output's gradient. Any
// two of them give the third's gradient, so each of the three calls has the other two as
// derivatives.
#include <heddle/tensor.h>

#include <numeric>

#include "base/fail.h"
#include "libs/dnn/spatial.h"
#include "tensor/call.h"
#include "tensor/libraries/images.h"
#include "tensor/operators/gemm_record.h"
#include "tensor/operators/library.h"
#include "tensor/operators/reduce.h"

namespace heddle {

using namespace tensors;

namespace {

enum Corner : std::uint8_t { kImage, kInput, kWeight };

/// `given` lacks the one that is `wanted`.
Tensor third_of(const char* name, Corner wanted, const std::array<Tensor, 3>& given,
                const Tensor& bias, const ImageForm& form, const dnn::Convolution& asked) {
  dnn::Convolution options = asked;
  options.tf32 = asked.tf32 || product_options().tf32;
  Primitive call(name, {given[0], given[1], given[2], bias});
  std::array<ImageForm, 3> forms;
  for (int i = 0; i < 3; ++i) {
    forms.at(i) = i == wanted ? form : ImageForm::of(given.at(i));
    call.save(i != wanted && call.wants(3 - wanted - i) ? given.at(i) : Tensor());
  }
  const Tensor out = form.result_beside(given.at((wanted + 1) % 3));
  run_library(
      name, {out}, {given[0], given[1], given[2], bias},
      [=](const Stream& stream, Views writes, Views reads) {
        if (wanted == kImage)
          return dnn::convolve(stream, writes[0], reads[kInput], reads[kWeight], reads[3], options);
        if (wanted == kInput)
          return dnn::convolve_transposed(stream, writes[0], reads[kImage], reads[kWeight],
                                          reads[3], options);
        dnn::convolution_weight_gradient(stream, writes[0], reads[kInput], reads[kImage], options);
      });
  return call.result(out, [=](const Backward& back) {
    Gradients gradients(4);
    for (const Corner other : {kImage, kInput, kWeight}) {
      if (other == wanted || !back.wants(other)) continue;
      std::array<Tensor, 3> known;
      known.at(wanted) = back.grad();
      known.at(3 - wanted - other) = back.saved(3 - wanted - other);
      gradients[other] = third_of(name, other, known, {}, forms.at(other), asked);
    }
    Dims pixels(form.shape.size());
    std::iota(pixels.begin(), pixels.end(), 0);
    erase(pixels, 1);
    if (back.wants(3)) gradients[3] = sum(back.grad(), pixels);
    return gradients;
  });
}

/// The operands of a public call, with a batch axis.
struct ConvOperands {
  ConvOperands(const char* name, const Tensor& input, const Tensor& filters, const Tensor& shift)
      : is_single(input.dim() + 1 == filters.dim()),
        x(autocast(name, is_single ? input.unsqueeze(0) : input)),
        weight(autocast(name, filters)),
        bias(autocast(name, shift)) {
    require_floating(name, x);
    HEDDLE_REQUIRE(x.dim() == weight.dim(),
                   "{}: an input of shape {} does not go with a weight of shape {}", name,
                   to_string(input.shape()), to_string(weight.shape()));
    for (const Tensor& other : {weight, bias.defined() ? bias : weight})
      HEDDLE_REQUIRE(other.dtype() == x.dtype(),
                     "{}: the dtypes {} and {} differ; convert one with `to`", name, x.dtype(),
                     other.dtype());
  }

  ImageForm form(Shape shape) const {
    return {std::move(shape), has_channels_last(x) || has_channels_last(weight)};
  }
  Tensor finished(const Tensor& out) const { return is_single ? out.squeeze(0) : out; }

  bool is_single;
  Tensor x;
  Tensor weight;
  Tensor bias;
};

}  // namespace

Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias,
                   const dnn::Convolution& options) {
  const char* name = "convolution";
  const ConvOperands given(name, x, weight, bias);
  const ImageForm form = given.form(dnn::convolved_shape(given.x.shape(), weight.shape(), options));
  return given.finished(
      third_of(name, kImage, {Tensor(), given.x, given.weight}, given.bias, form, options));
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const dnn::Convolution& options, const Shape& output_padding) {
  const char* name = "conv_transpose";
  ConvOperands given(name, x, weight, bias);
  const int axes = dnn::spatial_axes(name, given.x.shape());
  const Shape stride = dnn::for_each_axis(name, "stride", options.stride, axes, 1);
  const Shape padding = dnn::for_each_axis(name, "padding", options.padding, axes, 0);
  const Shape dilation = dnn::for_each_axis(name, "dilation", options.dilation, axes, 1);
  const Shape extra = dnn::for_each_axis(name, "output padding", output_padding, axes, 0);
  dnn::spatial_axes(name, weight.shape());
  HEDDLE_REQUIRE(given.x.size(1) == weight.size(0) && options.groups >= 1 &&
                     options.groups <= std::max<std::int64_t>(weight.size(0), 1),
                 "{}: an input of shape {} and a weight of shape {} do not form {} groups", name,
                 to_string(x.shape()), to_string(weight.shape()), options.groups);
  Shape shape{given.x.size(0), weight.size(1) * options.groups};
  Shape widths;
  for (int i = 0; i < axes; ++i) {
    HEDDLE_REQUIRE(extra[i] < std::max(stride[i], dilation[i]),
                   "{}: the output padding {} must be less than the stride or the dilation", name,
                   to_string(extra));
    shape.push_back((given.x.size(2 + i) - 1) * stride[i] - 2 * padding[i] +
                    (weight.size(2 + i) - 1) * dilation[i] + extra[i] + 1);
    HEDDLE_REQUIRE(shape.back() > 0 && given.x.size(2 + i) > 0,
                   "{}: an input of shape {} leaves no output", name, to_string(x.shape()));
    // A whole stride of output padding is one more place of the input.
    widths.insert(widths.begin(), {0, extra[i] / stride[i]});
  }
  const ImageForm form = given.form(shape);
  if (std::ranges::max(widths) > 0) given.x = pad(given.x, widths);
  return given.finished(
      third_of(name, kInput, {given.x, Tensor(), given.weight}, given.bias, form, options));
}

}  // namespace heddle
