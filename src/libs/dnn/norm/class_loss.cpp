// Cross-entropy and NLL. With `p` for the logarithms of a row's probabilities, its loss is
// `-(1 - smoothing) * w[target] * p[target] - smoothing * mean(w * p)`.
#include <heddle/dnn/losses.h>

#include "base/fail.h"
#include "libs/dnn/loss_checks.h"
#include "libs/dnn/norm/row.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

/// It is a kernel of its own, since one that asserts has each of its accesses checked.
void trace_targets(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const Value target = cast(libs::load_at(inputs.array("targets"), at), DType::i64);
  const Value classes = inputs.scalar("classes");
  assert_(((target >= 0) & (target < classes)) | (target == inputs.scalar("ignore_index")),
          "the target {} is not among the {} classes of a loss", target, classes);
}

void trace_class_loss(const RowTeam& team, const libs::Inputs& inputs) {
  Row row(team, inputs);
  const DType dtype = row.dtype();
  const Value classes = inputs.scalar("length");
  const Value target = cast(row.of("targets").load({}, 1, {.when = row.exists()}), DType::i64);
  const Value counts = row.exists() & (target != inputs.scalar("ignore_index"));
  const Value known = (target >= 0) & (target < classes);
  const auto at_target = [&](const libs::Array& vector) {
    return cast(vector.load({target}, 1, {.when = counts & known}), dtype);
  };
  const auto weights = [&](const Row::Piece& piece) {
    return inputs.has("weights") ? piece.load(inputs.array("weights"))
                                 : splat(cast(piece.inside, dtype), piece.values.lanes());
  };

  const bool takes_logits = inputs.has("logits");
  const Value zero = constant(dtype, 0);
  const Summary whole = takes_logits ? row.exponentials() : Summary{zero, zero + 1, zero};
  const auto minus_p = [&](const Value& x) { return whole.centre - x + log(whole.spread); };
  const Value smoothing = inputs.scalar("smoothing");
  const Value own =
      (1 - smoothing) * (inputs.has("weights") ? at_target(inputs.array("weights")) : zero + 1);
  const Value spread = smoothing / cast(classes, dtype);
  Variable loss = own * minus_p(at_target(row.of("x")));
  Variable mass = own;
  if (inputs.has("smooths")) {
    const Summary sums = row.sums([&](const Row::Piece& piece) {
      return std::array{weights(piece), weights(piece) * minus_p(piece.values)};
    });
    mass += spread * sums.centre;
    loss += spread * sums.spread;
  }
  if (inputs.has("losses"))
    row.of("losses").store({}, select(counts, loss, 0), {.when = row.leads()});
  if (!inputs.has("gradient")) return;

  const Value scale =
      inputs.has("scales") ? cast(row.of("scales").load({}, 1, {.when = counts}), dtype) : zero + 1;
  row.each([&](const Row::Piece& piece) {
    const Value is_target =
        piece.column + iota(DType::i32, piece.values.lanes()) == cast(target, piece.column.dtype());
    Variable share = select(is_target, own, 0);
    if (inputs.has("smooths")) share += spread * weights(piece);
    const Value slope = takes_logits ? row.softmax(piece, whole) * mass - share : -share;
    row.of("gradient").store({piece.column}, select(counts, slope * scale, 0), piece.access());
  });
}

void class_loss(std::string_view name, const Stream& stream, const LossOutputs& given, View x,
                View targets, const ClassLossOptions& options) {
  static libs::Family<RowTeam> family("class_loss", trace_class_loss);
  static libs::Map check_targets("class_targets", trace_targets);
  const libs::Checks check(name, stream);
  check.any_floats("the input", x, x.shape());
  check.axis(x, -1);
  check.indices("the targets", targets, libs::lines_shape(x));
  if (options.weight.defined()) check.any_floats("the weights", options.weight, {x.size(-1)});
  check_loss_outputs(check, given, x, targets, options.weight);
  HEDDLE_REQUIRE(options.label_smoothing >= 0 && options.label_smoothing <= 1,
                 "{}: the smoothing is {}, and must be from 0 to 1", name, options.label_smoothing);
  if (libs::is_empty(targets)) return;

  LossOutputs out = given;
  const std::vector<View*> scalars{&targets, &out.losses, &out.scales};
  for (View* view : scalars) *view = libs::with_axis(*view, view->rank());
  libs::merge_axes({&x, &out.gradient, &targets, &out.losses, &out.scales}, 1);
  for (View* view : scalars) {
    if (view->defined()) *view = view->select(view->rank() - 1, 0);
  }
  libs::Arguments limits;
  limits.in("targets", targets).size("classes", x.size(-1));
  check_targets.launch(stream, targets.shape(), limits.size("ignore_index", options.ignore_index));

  const Target& target = stream.device().target();
  const RowTeam team = RowTeam::of(target, x);
  libs::Arguments arguments;
  arguments.out("losses", out.losses).out("gradient", out.gradient).in("scales", out.scales);
  arguments.in("targets", targets)
      .in("weights", options.weight)
      .size("ignore_index", options.ignore_index);
  arguments.flag("logits", name == "cross_entropy").flag("smooths", options.label_smoothing > 0);
  arguments.scalar("smoothing", libs::wide_dtype(x.dtype()), options.label_smoothing);
  const LaunchOptions size = team.bind(arguments, target, x);
  family.launch(stream, team, team.options(target), size, arguments);
}

}  // namespace

void cross_entropy(const Stream& stream, const LossOutputs& out, const View& logits,
                   const View& targets, const ClassLossOptions& options) {
  class_loss("cross_entropy", stream, out, logits, targets, options);
}

void nll_loss(const Stream& stream, const LossOutputs& out, const View& log_probabilities,
              const View& targets, const ClassLossOptions& options) {
  class_loss("nll_loss", stream, out, log_probabilities, targets, options);
}

}  // namespace heddle::dnn
