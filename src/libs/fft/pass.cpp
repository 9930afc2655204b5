// Stockham's transform, which needs no reordering, at two levels. A long line is several passes
// over memory, each of them one butterfly of a large radix. A block computes such a butterfly in
// stages, with the points in registers and an exchange through shared memory between them.
#include <algorithm>
#include <bit>

#include "base/math.h"
#include "libs/fft/butterfly.h"
#include "libs/fft/plan.h"
#include "libs/map.h"
#include "libs/views.h"

namespace heddle::fft {

using namespace kernel;

namespace {

constexpr int kUsualBlockPoints = 1024;
// Neighbouring lines that are read across should cover this many bytes.
constexpr int kAcrossBytes = 64;

struct PassConfig {
  int length;
  std::vector<int> radices;
  int lines = 1;
  int team = 1;  // The threads of a line.
  // Whether neighbouring threads take neighbouring lines, and not neighbouring points.
  bool reads_across;
  bool writes_across;

  friend bool operator==(const PassConfig&, const PassConfig&) = default;
};

using Points = std::vector<Complex>;

class BlockTransform {
 public:
  BlockTransform(const PassConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs) {}

  void trace() {
    std::vector<int> radices = config_.radices;
    const std::size_t turn = radices.size() - 1;
    const bool convolves = inputs_.has("spectrum");
    if (convolves)
      radices.insert(radices.end(), config_.radices.rbegin() + 1, config_.radices.rend());
    for (std::size_t stage = 0; stage < radices.size(); ++stage) {
      const bool is_last = stage + 1 == radices.size();
      const Seat seat(config_,
                      is_last ? config_.writes_across : stage == 0 && config_.reads_across);
      const int radix = radices[stage];
      const int count = config_.length / radix;
      std::vector<Points> held;
      for (int first = 0; first < count; first += config_.team) {
        const Value own = seat.butterfly(first, count);
        held.push_back(butterfly(stage == 0 ? load(seat, own, radix)
                                            : twiddled(receive(seat, own, radix), own)));
        // A last stage leaves each thread what a first one of its radix takes.
        if (convolves && stage == turn) held.back() = butterfly(filtered(held.back(), own));
      }
      if (stage > 0) table_ += (radix - 1) * done_;
      if (convolves && stage == turn) done_ = 1;
      if (stage > 0 && !is_last) barrier();
      padded_radix_ = done_ == 1 && pads(radix) ? radix : 0;
      for (int first = 0; const Points& points : held) {
        const Value exists =
            first + config_.team <= count ? Value(true) : seat.member < count - first;
        const Value own = seat.butterfly(first, count);
        if_(exists, [&] { is_last ? store(seat, own, points) : send(seat, own, points); });
        first += config_.team;
      }
      if (!is_last) barrier();
      done_ *= radix;
    }
  }

 private:
  struct Seat {
    Seat(const PassConfig& config, bool across)
        : team(config.team),
          line(across ? thread_index() % config.lines : thread_index() / team),
          member(across ? thread_index() / config.lines : thread_index() % team) {}

    /// A thread that has none repeats the last.
    Value butterfly(int first, int count) const {
      return first + team <= count ? first + member : min(first + member, count - 1);
    }

    int team;
    Value line;
    Value member;
  };

  /// A line of a pass: some points of a whole line, which are `columns` apart.
  struct Column {
    libs::Coordinates batch;
    Value high;
    Value low;  // Its place within the product of the earlier passes' lengths.
    Value exists;
  };

  Column column_of(const Seat& seat) const {
    const Value line = cast(block_index(), DType::i64) * config_.lines + seat.line;
    const Value exists = config_.lines == 1 ? Value(true) : line < inputs_.scalar("line_count");
    const libs::Coordinates at = libs::unravel(inputs_, "lines", line);
    if (!inputs_.has("columns")) return {at, 0, 0, exists};
    return {{at.begin(), at.end() - 2},
            cast(at.end()[-2], DType::i32),
            cast(at.back(), DType::i32),
            exists};
  }
  Value number_or_one(std::string_view name) const {
    return inputs_.has(name) ? inputs_.scalar(name) : Value(1);
  }

  Complex entry(std::string_view table, const Value& i, const Value& when = true) const {
    return Complex::of(
        inputs_.array(table).memory().load(2 * i, 2, {.when = when, .aligned = true}));
  }

  Value index_in(const libs::Array& line, const Value& position, int parts,
                 std::string_view dense) const {
    return inputs_.has(dense) ? line.index({0, 0}) + position * parts : line.index({position, 0});
  }

  /// A point of the whole line.
  Complex read(const libs::Array& line, const Value& position, const Value& exists) const {
    const Value length = inputs_.scalar("length");
    const bool hermitian = inputs_.has("hermitian");
    const Value source = hermitian ? min(position, length - position) : position;
    const Value present = inputs_.has("given")
                              ? exists & (position < length) & (source < inputs_.scalar("given"))
                              : exists;
    const int parts = inputs_.choice("input_parts");
    const Value loaded = line.memory().load(index_in(line, source, parts, "dense_input"), parts,
                                            {.when = present, .aligned = true});
    Variable im = parts == 1 ? constant(dtype_, 0) : lane(loaded, 1) * inputs_.scalar("input_sign");
    if (hermitian)
      im = select((source == 0) | (2 * source == length), 0, select(source == position, im, -im));
    const Complex point{lane(loaded, 0), im};
    return inputs_.has("before") ? point * entry("before", position, present) : point;
  }

  Points load(const Seat& seat, const Value& own, int radix) const {
    const Column column = column_of(seat);
    const libs::Array line = inputs_.array("x").select(column.batch);
    const int count = config_.length / radix;
    const Value first = column.high * number_or_one("done") + column.low;
    Points points;
    for (int j = 0; j < radix; ++j)
      points.push_back(
          read(line, first + (own + j * count) * number_or_one("columns"), column.exists));
    if (!inputs_.has("coarse")) return points;

    // Scattered lookups are slow, so most of the roots are products of a few.
    const auto root = [&](const Value& place) {
      const Value k = place * column.low * inputs_.scalar("root_step");
      return entry("coarse", k >> Plan::kFineBits) *
             entry("fine", k & ((1 << Plan::kFineBits) - 1));
    };
    Points roots{root(own)};
    for (int bit = 1; bit < radix; bit *= 2) {
      const Complex step = root(bit * count);
      for (int j = 0; j < bit && bit + j < radix; ++j) roots.push_back(roots[j] * step);
    }
    Points turned;
    for (int j = 0; j < radix; ++j) turned.push_back(points[j] * roots[j]);
    return turned;
  }

  void store(const Seat& seat, const Value& own, const Points& points) const {
    const Column column = column_of(seat);
    const libs::Array line = inputs_.array("out").select(column.batch);
    const int parts = inputs_.choice("output_parts");
    const Value done = number_or_one("done");
    for (int j = 0; j < std::ssize(points); ++j) {
      const Value position = (column.high * config_.length + own + j * done_) * done + column.low;
      const Value kept =
          inputs_.has("kept") ? column.exists & (position < inputs_.scalar("kept")) : column.exists;
      // The second transform of a convolution is the conjugate of an inverse.
      const Complex point = inputs_.has("undoes") ? points[j].conjugate() : points[j];
      const Complex result = inputs_.has("after") ? point * entry("after", position, kept) : point;
      const Complex scaled{result.re * inputs_.scalar("scale"),
                           result.im * inputs_.scalar("imaginary_scale")};
      line.memory().store(index_in(line, position, parts, "dense_output"),
                          parts == 1 ? scaled.re : scaled.pair(), {.when = kept, .aligned = true});
    }
  }

  /// Only the roots of powers of two are loaded, as a product takes less time than a load.
  Points twiddled(const Points& points, const Value& own) const {
    Points turned{points[0]};
    Points roots{points[0]};
    for (int j = 1; j < std::ssize(points); ++j) {
      const int top = static_cast<int>(std::bit_floor<unsigned>(j));
      roots.push_back(top == j ? entry("twiddles", table_ + (j - 1) * done_ + own % done_)
                               : roots[top] * roots[j - top]);
      turned.push_back(points[j] * roots[j]);
    }
    return turned;
  }

  Points filtered(const Points& points, const Value& own) const {
    Points result;
    for (int j = 0; j < std::ssize(points); ++j)
      result.push_back((points[j] * entry("spectrum", own + j * done_)).conjugate());
    return result;
  }

  /// A first stage writes at a stride of its radix, and an odd stride meets every bank.
  static bool pads(int radix) { return radix % 2 == 0 && radix >= 6; }
  int pitch() const {
    int needed = config_.length;
    for (const int radix :
         {config_.radices.front(), inputs_.has("spectrum") ? config_.radices.back() : 1})
      needed = std::max(needed, pads(radix) ? config_.length / radix * (radix + 1) : 0);
    if (!config_.reads_across && !config_.writes_across) return needed;
    // The lines that are taken across start evenly spread over the banks.
    const int step = std::max(64 / size_of(dtype_) / config_.lines, 1);
    return static_cast<int>(round_up(needed, step) / step | 1) * step;
  }
  Value padded(const Value& position) const {
    return padded_radix_ > 0 ? position + position / padded_radix_ : position;
  }

  void send(const Seat& seat, const Value& own, const Points& points) const {
    const int radix = static_cast<int>(points.size());
    const Value first = seat.line * pitch() +
                        own / done_ * (done_ * radix + (padded_radix_ > 0 ? 1 : 0)) + own % done_;
    for (int j = 0; j < radix; ++j)
      exchange_.store(2 * (first + j * done_), points[j].pair(), {.aligned = true});
  }

  Points receive(const Seat& seat, const Value& own, int radix) const {
    const int count = config_.length / radix;
    const int step = count + (padded_radix_ > 0 ? count / padded_radix_ : 0);
    const Value first = seat.line * pitch() + padded(own);
    Points points;
    for (int j = 0; j < radix; ++j)
      points.push_back(Complex::of(exchange_.load(2 * (first + j * step), 2, {.aligned = true})));
    return points;
  }

  const PassConfig& config_;
  const libs::Inputs& inputs_;
  const DType dtype_ = inputs_.array("x").dtype();
  const Shared<Dynamic> exchange_{
      dtype_, config_.radices.size() > 1 ? std::int64_t{2} * config_.lines* pitch() : 2};
  int done_ = 1;          // The product of the earlier stages' radices.
  int table_ = 0;         // Where this stage's twiddles start.
  int padded_radix_ = 0;  // After how many points the exchange has a gap; 0 for none.
};

/// Chooses the lines of a block, and the team that leaves the fewest threads idle.
void seat_threads(PassConfig& config, const Capacity& capacity, DType real, std::int64_t lines,
                  const Tiling& tiling) {
  const int across =
      config.reads_across || config.writes_across ? kAcrossBytes / (2 * size_of(real)) : 1;
  const int usual = std::max(kUsualBlockPoints / config.length, across) * tiling.line_halves / 2;
  const auto most = std::min<std::int64_t>(
      {usual, capacity.points / config.length, capacity.threads / 2, 2 * lines - 1});
  config.lines = static_cast<int>(std::bit_floor<std::uint64_t>(std::max<std::int64_t>(most, 1)));
  double least = std::numeric_limits<double>::infinity();
  for (int team = std::min(capacity.threads / config.lines, config.length); team > 0; --team) {
    double work = 0;
    std::int64_t held = 0;
    for (const int radix : config.radices) {
      const std::int64_t points = ceil_div(config.length / radix, team) * radix;
      work += static_cast<double>(points * team);
      held = std::max(held, points);
    }
    const double cost = work * (1 + static_cast<double>(held) / 128) *
                        (held > capacity.thread_points ? static_cast<double>(held) : 1);
    if (cost < least) config.team = team;
    least = std::min(least, cost);
  }
}

/// What a transform does to its input and to its output, besides what `Lines` says.
struct Ends {
  std::int64_t length;  // The input's points from here on are zeros.
  View before;
  View spectrum;
  bool undoes = false;
  View after;
};

void run_pass(const Stream& stream, const Plan& plan, const Pass& pass, std::int64_t done,
              const Lines& lines, const Ends& ends, const Tiling& tiling) {
  static libs::Family<PassConfig> family("fft",
                                         [](const PassConfig& config, const libs::Inputs& inputs) {
                                           release_next();
                                           await_previous();
                                           BlockTransform(config, inputs).trace();
                                         });
  const View x = lines.x.select(lines.x.rank() - 1, 0);
  const View out = lines.out.select(lines.out.rank() - 1, 0);
  const DType real = x.dtype();
  const std::int64_t columns = plan.size / pass.length;
  libs::Arguments arguments;
  arguments.flag("dense_input", x.stride(-1) == lines.x.size(-1))
      .flag("dense_output", out.stride(-1) == lines.out.size(-1));
  arguments.out("out", lines.out)
      .in("x", lines.x)
      .in("twiddles", pass.twiddles)
      .count("length", ends.length);
  arguments.choice("input_parts", lines.x.size(-1)).choice("output_parts", lines.out.size(-1));
  arguments.in("before", ends.before).in("spectrum", ends.spectrum).in("after", ends.after);
  arguments.flag("hermitian", lines.hermitian).flag("undoes", ends.undoes);
  arguments.scalar("input_sign", real, lines.conjugates_input ? -1 : 1)
      .scalar("scale", real, lines.scale);
  arguments.scalar("imaginary_scale", real, lines.conjugates_output ? -lines.scale : lines.scale);
  if (x.size(-1) < plan.size) arguments.count("given", x.size(-1));
  if (out.size(-1) < plan.size) arguments.count("kept", out.size(-1));
  Shape shape = libs::lines_shape(x);
  if (columns > 1) {
    shape.insert(shape.end(), {columns / done, done});
    arguments.count("columns", columns);
  }
  if (done > 1)
    arguments.count("done", done)
        .count("root_step", columns / done)
        .in("coarse", plan.coarse)
        .in("fine", plan.fine);
  const std::int64_t count = element_count(shape);
  libs::bind_shape(arguments.size("line_count", count), "lines", shape);

  const auto is_across = [](const View& view) {
    return libs::fastest_axis(view) != view.rank() - 1;
  };
  PassConfig config{.length = pass.length,
                    .radices = pass.radices,
                    .reads_across = columns > 1 || is_across(x),
                    .writes_across = columns > 1 ? done > 1 : is_across(out)};
  if (pass.radices.size() == 1) config.reads_across = config.writes_across = false;
  seat_threads(config, Capacity(stream.device().target(), real), real, count, tiling);
  // A second block hides the first's loads, where a thread's points leave the registers for it.
  const bool is_light = real == DType::f32 && pass.length <= 16 * config.team &&
                        std::has_single_bit<unsigned>(pass.length) && !ends.before.defined() &&
                        !ends.after.defined() && x.size(-1) >= plan.size &&
                        config.radices.front() <= pass.length / config.team;
  family.launch(stream, config,
                {.block = config.lines * config.team, .resident_blocks = is_light ? 2 : 1},
                {.blocks = ceil_div(count, config.lines)}, arguments);
}

View whole_lines(const Stream& stream, const Plan& plan, const View& like) {
  return libs::scratch(stream, like.dtype(),
                       libs::resized(libs::resized(like.shape(), -1, 2), -2, plan.size));
}

void run_passes(const Stream& stream, const Plan& plan, const Lines& lines, const Ends& ends,
                const Tiling& tiling) {
  Lines rest = lines;
  Ends left = ends;
  std::int64_t done = 1;
  for (const Pass& pass : std::span(plan.passes).first(plan.passes.size() - 1)) {
    const View between = whole_lines(stream, plan, lines.x);
    run_pass(stream, plan, pass, done, {between, rest.x, rest.hermitian, rest.conjugates_input},
             {left.length, left.before}, tiling);
    rest = {lines.out, between, false, false, lines.conjugates_output, lines.scale};
    left.length = plan.size;
    left.before = {};
    done *= pass.length;
  }
  run_pass(stream, plan, plan.passes.back(), done, rest, left, tiling);
}

}  // namespace

void run_plan(const Stream& stream, const Plan& plan, const Lines& lines, const Tiling& tiling) {
  if (!plan.chirp.defined()) return run_passes(stream, plan, lines, {plan.length}, tiling);
  if (plan.is_fused())
    return run_passes(stream, plan, lines,
                      {plan.length, plan.chirp, plan.spectrum, true, plan.chirp}, tiling);
  const View between = whole_lines(stream, plan, lines.x);
  run_passes(stream, plan, {between, lines.x, lines.hermitian, lines.conjugates_input, true},
             {.length = plan.length, .before = plan.chirp, .after = plan.spectrum}, tiling);
  run_passes(stream, plan, {lines.out, between, false, false, lines.conjugates_output, lines.scale},
             {.length = plan.size, .undoes = true, .after = plan.chirp}, tiling);
}

}  // namespace heddle::fft
