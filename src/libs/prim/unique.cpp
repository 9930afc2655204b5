// A key that differs from the one before it starts a run, and a scan of those marks numbers the
// runs.
#include <heddle/prim.h>

#include "libs/checks.h"
#include "libs/nest.h"
#include "libs/prim/keys.h"
#include "libs/views.h"

namespace heddle::prim {

using namespace kernel;

namespace {

void trace_marks(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const libs::Array keys = inputs.array("keys");
  const auto key = [&](const Value& i) {
    return cast(keys.load({i}), libs::wide_dtype(keys.dtype()));
  };
  const Value& i = at[0];
  inputs.array("runs").store({i}, (i == 0) | (key(i) != key(max(i - 1, 0))));
}

/// `runs` counts from 1.
void trace_runs(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const libs::Array runs = inputs.array("runs");
  const Value& i = at[0];
  const Value length = inputs.scalar("length");
  const Value run = runs.load({i});
  if (inputs.has("inverse")) {
    const Value source = inputs.has("order") ? inputs.array("order").load({i}) : i;
    inputs.array("inverse").store({source}, run - 1);
  }
  if (inputs.has("total")) inputs.array("total").store({}, run, {.when = i == length - 1});
  if_(runs.load({i - 1}, 1, {.when = i > 0}) != run, [&] {
    if (inputs.has("values"))
      inputs.array("values").store({run - 1}, inputs.array("keys").load({i}));
    if (!inputs.has("counts")) return;
    // The run's end is found by doubling first, so the searches together take linear time.
    const auto within = [&](const Value& step) {
      return runs.load({i + step}, 1, {.when = step < length - i}) == run;
    };
    Variable reach = std::int64_t{1};
    while_([&] { return within(reach); }, [&] { reach *= 2; });
    inputs.array("counts").store({run - 1}, count_while(reach, within));
  });
}

void check_unique(std::string_view name, const Stream& stream, const Unique& out,
                  const View& keys) {
  const libs::Checks check(name, stream);
  const auto& [values, counts, inverse, total] = out;
  check.numbers("the keys", keys, {libs::kAny});
  if (values.defined()) check.array("the values", values, keys.shape(), {keys.dtype()});
  if (counts.defined()) check.array("the counts", counts, keys.shape(), {DType::i64});
  if (inverse.defined()) check.array("the inverse", inverse, keys.shape(), {DType::i64});
  if (total.defined()) check.array("the total", total, {}, {DType::i64});
  check.writable("the values", values, {&keys, &counts, &inverse, &total});
  check.writable("the counts", counts, {&keys, &inverse, &total});
  check.writable("the inverse", inverse, {&keys, &total});
  check.writable("the total", total, {&keys});
}

void describe_runs(const Stream& stream, const Unique& out, const View& keys, const View& order) {
  static libs::Map mark("unique_marks", trace_marks);
  static libs::Map describe("unique_runs", trace_runs);
  const std::int64_t length = keys.size(0);
  if (length == 0 && out.total.defined()) stream.zero(out.total.buffer());
  const View runs = libs::scratch(stream, libs::counter_for(length), {length});
  const DType bits = libs::bits_dtype(keys.dtype());
  const View compared = is_floating(keys.dtype()) ? keys : libs::seen_as(keys, bits);
  mark.launch(stream, {length}, libs::Arguments().out("runs", runs).in("keys", compared));
  inclusive_scan(stream, runs, runs, 0);
  libs::Arguments arguments;
  arguments.out("values", libs::seen_as(out.values, bits)).out("counts", out.counts);
  arguments.out("inverse", out.inverse).out("total", out.total).in("order", order);
  arguments.in("runs", runs).in("keys", libs::seen_as(keys, bits)).size("length", length);
  describe.launch(stream, {length}, arguments);
}

}  // namespace

void unique(const Stream& stream, const Unique& out, const View& keys) {
  check_unique("unique", stream, out, keys);
  const View sorted = libs::scratch(stream, keys.dtype(), keys.shape());
  const View order =
      out.inverse.defined() ? libs::scratch(stream, DType::i32, keys.shape()) : View();
  sort(stream, sorted, order, keys, 0);
  describe_runs(stream, out, sorted, order);
}

void unique_consecutive(const Stream& stream, const Unique& out, const View& keys) {
  check_unique("unique_consecutive", stream, out, keys);
  describe_runs(stream, out, keys, {});
}

}  // namespace heddle::prim
