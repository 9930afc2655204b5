// The compressor: for each channel, a softmax-weighted mean over a block of tokens.
#include "libs/dnn/compressed/lists.h"
#include "libs/dnn/softmax.h"
#include "libs/map.h"

namespace heddle::dnn::compressed {

using namespace kernel;

namespace {

/// The row at which the entry of that number ends, or -1.
Value last_row(const libs::Inputs& inputs, const Value& number) {
  const Value ratio = inputs.scalar("ratio");
  const Value span = inputs.has("offsets") ? Value(1) : ratio;
  Variable last = -1;
  const Value end = min(number * span + span, inputs.scalar("rows"));
  for (const Value row : range(number * span, end).unroll(8)) {
    const Value position = inputs.array("positions").load({row});
    last = select((position >= 0) & (position % ratio == ratio - 1), row, last);
  }
  return last;
}

void trace_compress(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const Value number = cast(at[0], DType::i32);
  const Value channel = cast(at[1], DType::i32);
  const Value ratio = inputs.scalar("ratio");
  const Value width = inputs.scalar("width");
  const Value last = last_row(inputs, number);
  const Token token(inputs, max(last, 0));
  const Value count = select(last < 0, 0, min(inputs.scalar("window"), token.position() + 1));
  const Value local = min(count, token.earlier() + 1);
  Variable peak = -kInfinity;
  Variable total = 0.0F;
  Variable sum = 0.0F;
  Variable any = false;
  const auto pool = [&](std::string_view table, std::string_view flags, const Value& back,
                        const Value& row) {
    const Value is_own_block = back < ratio;
    const Value column = select(is_own_block, channel + (width - inputs.scalar("size")), channel);
    const Value valid = token.admits(flags, row, true);
    const Value value = inputs.array(table).load_f32({row, column}, 1, {.when = valid});
    const Value bias =
        inputs.array("bias").load_f32({select(is_own_block, ratio, 2 * ratio) - 1 - back, column});
    const Value gate = inputs.array(table).load_f32({row, width + column}) + bias;
    const Value score = select(valid, gate, -kInfinity);
    const Value higher = max(peak, score);
    const Value reference = select(higher == -kInfinity, 0, higher);
    const Value factor = exp(peak - reference);
    const Value weight = exp(score - reference);
    total = total * factor + weight;
    sum = sum * factor + weight * value;
    peak = higher;
    any |= valid;
  };
  for (const Value back : range(local).unroll(8)) pool("local", "valid", back, last - back);
  if (inputs.has("ring")) {
    for (const Value back : range(local, count).unroll(8))
      pool("ring", "ring_valid", back, token.ring_row(token.position() - back));
  }
  inputs.array("means").store({number, channel}, select(total == 0, 0, sum / total));
  if (inputs.has("log_totals"))
    inputs.array("log_totals")
        .store({number, channel}, select(total == 0, kInfinity, peak + log(total)));
  if_(channel == 0, [&] {
    inputs.array("starts").store({number}, select(last < 0, 0, token.position() + 1 - ratio));
    if (inputs.has("pooled_valid")) inputs.array("pooled_valid").store({number}, any);
  });
}

/// Each value and gate belongs to one entry at most.
void trace_compress_backward(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const Token token(inputs, at[0]);
  const Value column = cast(at[1], DType::i32);
  const Value ratio = inputs.scalar("ratio");
  const Value width = inputs.scalar("width");
  const Value first_own = width - inputs.scalar("size");
  const Value place = token.position() % ratio;
  const Value ahead = select(column < first_own, 2 * ratio, ratio) - 1 - place;
  const Value last = token.row() + ahead;
  const Value is_inside = last < inputs.scalar("rows");
  const Value is_pooled = is_inside & (inputs.array("positions").load({last}, 1, {is_inside}) ==
                                       token.position() + ahead);
  const Value counts = token.admits("valid", token.row(), is_pooled);
  const auto of_entry = [&](std::string_view name) {
    const Value channel = select(column < first_own, column, column - first_own);
    return inputs.array(name).load_f32({last / ratio, channel}, 1, {.when = counts});
  };
  const libs::Array local = inputs.array("local");
  const Value gate =
      local.load_f32({at[0], width + column}) + inputs.array("bias").load_f32({place, column});
  const Value share = exp(gate - of_entry("log_totals")) * of_entry("means_gradient");
  const Value spread = local.load_f32({at[0], column}) - of_entry("means");
  inputs.array("gradient").store({at[0], column}, select(counts, share, 0));
  inputs.array("gradient").store({at[0], width + column}, select(counts, share * spread, 0));
}

libs::Arguments pooling_arguments(const Pooled& out, const Keys& keys, const View& bias) {
  libs::Arguments arguments;
  bind_keys(arguments, keys);
  arguments.in("bias", bias).count("rows", keys.local.size(0)).count("width", bias.size(1));
  return arguments.count("size", out.means.size(1));
}

}  // namespace

void compress(const Stream& stream, const Pooled& out, const Keys& keys, const View& bias) {
  static libs::Map map("compress", trace_compress);
  libs::Arguments arguments = pooling_arguments(out, keys, bias);
  arguments.out("means", out.means).out("log_totals", out.log_totals);
  map.launch(stream, out.means.shape(),
             arguments.out("starts", out.positions).out("pooled_valid", out.valid));
}

void compress_backward(const Stream& stream, const View& gradient, const View& means_gradient,
                       const Pooled& out, const Keys& keys, const View& bias) {
  static libs::Map map("compress_backward", trace_compress_backward);
  libs::Arguments arguments = pooling_arguments(out, keys, bias);
  arguments.in("means", out.means).in("log_totals", out.log_totals);
  map.launch(stream, {gradient.size(0), bias.size(1)},
             arguments.in("means_gradient", means_gradient).out("gradient", gradient));
}

}  // namespace heddle::dnn::compressed
