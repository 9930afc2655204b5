// Compaction in two passes. The flags are cut into a bounded number of parts, one for each block.
// The first pass counts each part; in the second, a block sums the counts before its own to learn
// where its results go.
#include <heddle/prim.h>

#include "base/fail.h"
#include "base/math.h"
#include "libs/checks.h"
#include "libs/nest.h"

namespace heddle::prim {

using namespace kernel;
using libs::Flat;

namespace {

constexpr int kCompactionThreads = 256;
// The flags whose set ones a block lists before it writes their results.
constexpr int kChunk = 2048;
// Enough to fill any device, and few enough for each block to sum.
constexpr std::int64_t kMostParts = 2048;

struct CompactionConfig {
  DType counter;
  friend bool operator==(const CompactionConfig&, const CompactionConfig&) = default;
};

/// This block's flags.
struct Part {
  Part(const CompactionConfig& config, const libs::Inputs& inputs)
      : flags(inputs, "flags", "flag_loops"),
        length(cast(inputs.scalar("part_length"), config.counter)),
        begin(block_index() * length),
        end(min(begin + length, cast(inputs.scalar("length"), config.counter))) {}

  /// 1 or 0, as i32.
  Value is_set(const Value& position) const {
    const Value flag = flags.load(position, {.when = position < end});
    const bool is_narrow_float = is_floating(flag.dtype()) && size_of(flag.dtype()) < 4;
    return cast((is_narrow_float ? cast(flag, DType::f32) : flag) != 0, DType::i32);
  }

  Flat flags;
  Value length;
  Value begin;
  Value end;
};

/// The sum of the first `parts` counts, in every thread.
Value sum_counts(const libs::Inputs& inputs, const Value& parts) {
  Variable sum = constant(DType::i64, 0);
  for (const Value first : range(0, parts, block_size())) {
    const Value part = first + thread_index();
    sum += inputs.array("counts").load({part}, 1, {.when = part < parts});
  }
  return block_reduce(sum);
}

void trace_count(const CompactionConfig& config, const libs::Inputs& inputs) {
  const Part part(config, inputs);
  const int batch = 8;  // Loads that are in flight together.
  Variable count = 0;
  for (const Value first : range(part.begin, part.end, batch * block_size())) {
    for (int i = 0; i < batch; ++i) count += part.is_set(first + i * block_size() + thread_index());
  }
  const Value total = block_reduce(cast(count, DType::i64));
  if_(thread_index() == 0, [&] { inputs.array("counts").store({block_index()}, total); });
}

void trace_total(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  const Value total = sum_counts(inputs, inputs.scalar("parts"));
  if_(thread_index() == 0, [&] { inputs.array("total").store({}, total); });
}

/// Lists the places in a chunk of its set flags, and gives how many there are.
Value list_chunk(const Part& part, const Value& first, const Shared<std::int32_t>& list) {
  if (block_size() == 1) {
    Variable next = 0;
    // Every place is stored and the next overwrites it, as a branch would be mispredicted.
    for (const Value place : range(cast(min(part.end - first, kChunk), DType::i32))) {
      list[next] = place;
      next += part.is_set(first + place);
    }
    return next;
  }
  const int each = kChunk / block_size();
  const Value mine = thread_index() * each;
  std::vector<Value> before{constant(DType::i32, 0)};
  for (int i = 0; i < each; ++i) before.push_back(before.back() + part.is_set(first + mine + i));
  const Scan<Dynamic> scan = block_scan(before.back());
  for (int i = 0; i < each; ++i)
    list.store(scan.exclusive + before[i], mine + i, {.when = before[i + 1] > before[i]});
  return scan.total;
}

void write_result(const libs::Inputs& inputs, const Value& row, const Value& position) {
  const libs::Array out = inputs.array("out");
  if (inputs.has("values"))
    return out.store({row}, Flat(inputs, "values", "value_loops").load(position));
  const std::vector<Value> coordinates = libs::coordinates_at(inputs.scalars("shape"), position);
  for (int axis = 0; axis < std::ssize(coordinates); ++axis)
    out.store({row, axis}, coordinates[axis]);
}

void trace_write(const CompactionConfig& config, const libs::Inputs& inputs) {
  const Part part(config, inputs);
  const Shared<std::int32_t> list(kChunk);
  Variable row = sum_counts(inputs, block_index());
  const Value is_clear = inputs.array("counts").load({block_index()}) == 0;
  for (const Value first : range(part.begin, select(is_clear, part.begin, part.end), kChunk)) {
    const Value listed = list_chunk(part, first, list);
    barrier();
    const Value kept = cast(min(max(inputs.scalar("capacity") - row, 0), listed), DType::i32);
    for (const Value i : range(thread_index(), kept, block_size()))
      write_result(inputs, row + i, first + list[i]);
    row += listed;
    barrier();
  }
}

/// Counts the flags of each part when it is made.
class Passes {
 public:
  Passes(const Stream& stream, const View& flags)
      : stream_(stream),
        target_(stream.device().target()),
        length_(element_count(flags.shape())),
        config_{libs::counter_for(length_)} {
    const std::int64_t part_length = std::max<std::int64_t>(
        is_serial() ? 32 * kChunk : kChunk, round_up(ceil_div(length_, kMostParts), kChunk));
    parts_ = ceil_div(length_, part_length);
    const std::int64_t room = std::max<std::int64_t>(parts_, 1);
    counts_ = View(stream.allocate(DType::i64, room), {room});
    Flat::bind(flags_, "flags", "flag_loops", flags,
               is_floating(flags.dtype()) ? flags.dtype() : libs::bits_dtype(flags.dtype()));
    flags_.size("length", length_).size("part_length", part_length);
    static libs::Family<CompactionConfig> family("compact_count", trace_count);
    family.launch(stream, config_,
                  {.block = is_serial() ? target_.subgroup_size : kCompactionThreads},
                  {.blocks = parts_}, libs::Arguments(flags_).out("counts", counts_));
  }

  void write_total(const View& total) const {
    if (!total.defined()) return;
    static libs::Family<> family("compact_total", trace_total);
    libs::Arguments arguments;
    arguments.out("total", total).in("counts", counts_).size("parts", parts_);
    family.launch(stream_, {}, {.block = block()}, {.blocks = 1}, arguments);
  }

  /// What the second pass needs besides the values or the shape.
  libs::Arguments arguments(const View& out) const {
    return libs::Arguments(flags_)
        .in("counts", counts_)
        .out("out", out)
        .size("capacity", out.size(0));
  }

  void write(const libs::Arguments& arguments) const {
    static libs::Family<CompactionConfig> family("compact_write", trace_write);
    family.launch(stream_, config_, {.block = block()}, {.blocks = parts_}, arguments);
  }

 private:
  bool is_serial() const { return target_.has(Feature::serial_blocks); }
  int block() const { return is_serial() ? 1 : kCompactionThreads; }

  const Stream& stream_;
  const Target& target_;
  std::int64_t length_;
  CompactionConfig config_;
  std::int64_t parts_ = 0;
  View counts_;
  libs::Arguments flags_;
};

void check_count(const libs::Checks& check, const View& count, const View& flags) {
  check.array("the count", count, {}, {DType::i64});
  check.writable("the count", count, {&flags});
}

}  // namespace

void count_nonzero(const Stream& stream, const View& count, const View& flags) {
  const libs::Checks check("count_nonzero", stream);
  check.reals("the flags", flags);
  check_count(check, count, flags);
  Passes(stream, flags).write_total(count);
}

void nonzero(const Stream& stream, const View& out, const View& flags, const View& count) {
  const libs::Checks check("nonzero", stream);
  check.reals("the flags", flags);
  check.array("the output", out, {libs::kAny, flags.rank()}, {DType::i64});
  check.writable("the output", out, {&flags, &count});
  if (count.defined()) check_count(check, count, flags);
  const Passes passes(stream, flags);
  libs::Arguments arguments = passes.arguments(out);
  for (const std::int64_t size : flags.shape()) arguments.size("shape", size);
  if (out.buffer().size() > 0) passes.write(arguments);
  passes.write_total(count);
}

void compact(const Stream& stream, const View& out, const View& values, const View& flags,
             const View& count) {
  const libs::Checks check("compact", stream);
  check.reals("the flags", flags);
  check.reals("the values", values);
  HEDDLE_REQUIRE(values.shape() == flags.shape(),
                 "compact: the values have the shape {}, and the flags {}",
                 to_string(values.shape()), to_string(flags.shape()));
  check.array("the output", out, {libs::kAny}, {values.dtype()});
  check.writable("the output", out, {&values, &flags, &count});
  if (count.defined()) check_count(check, count, flags);
  const Passes passes(stream, flags);
  const DType bits = libs::bits_dtype(values.dtype());
  libs::Arguments arguments =
      passes.arguments({out.buffer().reinterpret(bits), out.shape(), out.strides()});
  Flat::bind(arguments, "values", "value_loops", values, bits);
  if (out.size(0) > 0) passes.write(arguments);
  passes.write_total(count);
}

}  // namespace heddle::prim
