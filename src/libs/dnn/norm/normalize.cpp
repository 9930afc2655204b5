// What scales each row by a statistic of its own.
#include <heddle/dnn/layers.h>

#include "libs/checks.h"
#include "libs/dnn/norm/row.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

enum class RowNorm : std::uint8_t { softmax, log_softmax, rms, layer };

void trace_rows(const RowTeam& team, const libs::Inputs& inputs) {
  Row row(team, inputs);
  const auto write = [&](const std::function<Value(const Row::Piece&)>& unit) {
    row.each([&](const Row::Piece& piece) {
      Variable result = unit(piece);
      if (inputs.has("weight")) result *= piece.load(inputs.array("weight"));
      if (inputs.has("bias")) result += piece.load(inputs.array("bias"));
      row.of("out").store({piece.column}, result, piece.access());
    });
  };
  const auto norm = inputs.choice<RowNorm>("norm");
  if (norm == RowNorm::softmax || norm == RowNorm::log_softmax) {
    const Summary whole = row.exponentials();
    const Value rest = log(whole.spread);
    return write([&](const Row::Piece& piece) {
      return norm == RowNorm::softmax ? row.softmax(piece, whole)
                                      : piece.values - whole.centre - rest;
    });
  }
  const Summary whole =
      norm == RowNorm::layer ? row.moments() : row.sums([&](const Row::Piece& piece) {
        return std::array{constant(row.dtype(), 0), piece.values * piece.values};
      });
  const Value scale =
      rsqrt(whole.spread / cast(inputs.scalar("length"), row.dtype()) + inputs.scalar("epsilon"));
  write([&](const Row::Piece& piece) {
    return (norm == RowNorm::layer ? piece.values - whole.centre : piece.values) * scale;
  });
}

void normalize_rows(std::string_view name, RowNorm norm, const Stream& stream, const View& out,
                    const View& x, int axis, const Affine& affine) {
  static libs::Family<RowTeam> family("normalize_rows", trace_rows);
  const libs::Checks check(name, stream);
  check.any_floats("x", x, x.shape());
  axis = check.axis(x, axis);
  check.any_floats("the output", out, x.shape());
  if (affine.weight.defined()) check.any_floats("the weight", affine.weight, {x.size(axis)});
  if (affine.bias.defined()) check.any_floats("the bias", affine.bias, {x.size(axis)});
  check.writable("the output", out, {&affine.weight, &affine.bias}, x);
  if (libs::is_empty(x)) return;

  View rows = libs::moved_last(x, axis);
  View results = libs::moved_last(out, axis);
  libs::merge_axes({&rows, &results}, 1);
  const Target& target = stream.device().target();
  const RowTeam team = RowTeam::of(target, rows);
  libs::Arguments arguments;
  arguments.out("out", results).in("weight", affine.weight).in("bias", affine.bias);
  arguments.choice("norm", norm).scalar("epsilon", libs::wide_dtype(x.dtype()), affine.epsilon);
  const LaunchOptions size = team.bind(arguments, target, rows);
  family.launch(stream, team, team.options(target), size, arguments);
}

}  // namespace

void softmax(const Stream& stream, const View& out, const View& x, int axis) {
  normalize_rows("softmax", RowNorm::softmax, stream, out, x, axis, {});
}

void log_softmax(const Stream& stream, const View& out, const View& x, int axis) {
  normalize_rows("log_softmax", RowNorm::log_softmax, stream, out, x, axis, {});
}

void rms_norm(const Stream& stream, const View& out, const View& x, const View& weight,
              double epsilon) {
  normalize_rows("rms_norm", RowNorm::rms, stream, out, x, -1, {weight, {}, epsilon});
}

void layer_norm(const Stream& stream, const View& out, const View& x, const Affine& affine) {
  normalize_rows("layer_norm", RowNorm::layer, stream, out, x, -1, affine);
}

}  // namespace heddle::dnn
