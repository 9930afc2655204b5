// A few rows times quantised weights on the tensor cores, in one kernel with every fusion.
//
// A block takes a strip or two of 16 columns, and each subgroup copies its own share of K to shared
// memory before it waits for the previous kernel. Codes enter `mma` as small integers, which takes
// a mask and perhaps a shift for each two, and scales are applied to sums.
//
// The right operand has eight columns, and a thread gets the sums of two. So a step is cut into
// four stretches, each with two columns for two rows of `a`. A thread keeps only the sums of its
// own stretch, and no two threads work on the same scale.
#include <algorithm>

#include "base/math.h"
#include "libs/blas/decoder.h"
#include "libs/blas/epilogue.h"
#include "libs/blas/expert_rows.h"
#include "libs/blocks.h"
#include "libs/fragments.h"

namespace heddle::blas {

using namespace kernel;
using libs::kWarp;
using libs::kWarpRows;

namespace {

constexpr int kStretch = 128;
constexpr int kStretches = 4;
constexpr int kStep = kStretch * kStretches;
constexpr int kStretchGroups = kStretch / kGroupWeights;
// The K of an `mma`.
constexpr int kSlice = 16;
constexpr int kSlices = kStretch / kSlice;
// Elements in 16 bytes. Lines in shared memory are an odd number of these, to spread over the
// banks.
constexpr int kPiece = 8;
constexpr int kStretchPitch = kStretch + kPiece;

struct StripConfig {
  int rows;
  int warps;
  int strips;   // Of 16 columns, which a block takes one after another.
  bool looped;  // Whether K needs more than one step of each subgroup.
  bool ragged;  // Whether the last step ends early.

  friend bool operator==(const StripConfig&, const StripConfig&) = default;
};

int code_pieces(const Encoding& encoding) { return kStep / encoding.unit_weights(); }
int top_pieces(const Encoding& encoding) { return kStep * encoding.top_bits / 128; }
int line_pitch(const Encoding& encoding) {
  return (code_pieces(encoding) + top_pieces(encoding) + 1) * kPiece;
}

class StripMatvec {
 public:
  StripMatvec(const StripConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs) {}

  void trace() const {
    // A subgroup's turns are the block's strips for its first step, then for its second, and so on.
    copy_codes(0);
    std::vector<Variable> groups = variables(load_groups(0));
    std::vector<Variable> norm = variables(load_pieces("norm_weight", step_start(0)));
    ExpertRows::await_after_weights(inputs_);
    std::vector<Variable> rows = variables(load_pieces("a", step_start(0)));
    const Value row = thread_index() / block_items_;
    const Value item = first_item_ + thread_index() % block_items_;
    const Value finishes = (row < config_.rows) & (item < items_);
    const Epilogue::Finish finish =
        epilogue_.prepare(first_row_ + row, item, 1, {.when = finishes});
    repeat(config_.looped, (k_ - step_start(0) + (pass_ - 1)) / pass_, [&](const Value& pass) {
      const Rows x = stage_rows({rows.begin(), rows.end()}, {norm.begin(), norm.end()});
      repeat(config_.strips > 1, config_.strips, [&](const Value& strip) {
        const Value turn = pass * config_.strips + strip;
        copy_wait();
        subgroup_barrier();
        multiply(turn, {groups.begin(), groups.end()}, x);
        if (!config_.looped && config_.strips == 1) return;
        subgroup_barrier();
        if_(turn_start(turn + 1) < k_, [&] {
          copy_codes(turn + 1);
          assign(groups, load_groups(turn + 1));
        });
      });
      if (!config_.looped) return;
      assign(rows, load_pieces("a", step_start(pass + 1)));
      assign(norm, load_pieces("norm_weight", step_start(pass + 1)));
    });
    for (int i = 0; i < config_.rows && has_norm_; ++i) {
      const Value squares = rescales_ ? squares_.get(i) : Value(subgroup_reduce(squares_.get(i)));
      partial_.store(partial_index(i, config_.strips, 0) + warp_, squares,
                     {.when = lane_index() == 0});
    }
    barrier();
    if_(finishes, [&] { finish(item_sums(row, thread_index() % block_items_)); });
  }

 private:
  static std::vector<Variable> variables(const std::vector<Value>& values) {
    return {values.begin(), values.end()};
  }
  static void assign(std::vector<Variable>& to, const std::vector<Value>& from) {
    for (std::size_t i = 0; i < from.size(); ++i) to[i] = from[i];
  }
  template <class Body>
  static void repeat(bool loops, const Value& count, const Body& body) {
    if (!loops) return body(0);
    for (const Value i : range(count).unroll(1)) body(i);
  }

  Value step_start(const Value& pass) const { return pass * pass_ + warp_ * kStep; }
  Value turn_start(const Value& turn) const {
    return step_start(cast(cast(turn, DType::u32) / config_.strips, DType::i32));
  }
  Value turn_strip(const Value& turn) const {
    return cast(cast(turn, DType::u32) % config_.strips, DType::i32);
  }

  /// The product's column that is line `8 * half + line` of a turn's strip.
  Value column(const Value& turn, const Value& line, int half) const {
    const Value own = turn_strip(turn) * (kWarpRows / parts_) + line + (parts_ == 1 ? 8 * half : 0);
    // Past the edge, reading the last item again is cheaper than a mask.
    const Value item = min(first_item_ + own, items_ - 1);
    // Without a sign, its products with strides take fewer instructions.
    return cast(cast(first_weight_ + epilogue_.column(item, parts_ == 1 ? 0 : half), DType::u32),
                DType::i64);
  }

  Operand<> before_end(const Value& k) const {
    return config_.ragged ? Operand<>(k < k_) : Operand<>(true);
  }

  /// Starts copying `pieces` of each line, which stand for the turn's step.
  void copy_pieces(const Value& turn, const Value& source, int target, int pieces) const {
    const int across = std::min(pieces, 8);
    const Value piece = lane_index() % across;
    for (int line = 0; line < kWarpRows; line += kWarp / across) {
      const Value own = lane_index() / across + line % 8;
      const Value from = codes_.index({column(turn, own, line / 8), source + piece * kPiece});
      const Value to = lines_start_ + (own + line / 8 * 8) * pitch_ + (target + piece) * kPiece;
      for (int first = 0; first < pieces; first += across) {
        copy_async(lines_, to + first * kPiece, codes_.memory(), from + first * kPiece, 16,
                   before_end(turn_start(turn) + (piece + first) * (kStep / pieces)));
      }
    }
  }

  void copy_codes(const Value& turn) const {
    const Value k = turn_start(turn);
    copy_pieces(turn, k / decoder_.planes(), 0, code_pieces(encoding_));
    if (encoding_.top_bits > 0)
      copy_pieces(turn, decoder_.tops_place(k), code_pieces(encoding_), top_pieces(encoding_));
    copy_commit();
  }

  /// What the thread's stretch shares, in its upper line and then in its lower.
  std::vector<Value> load_groups(const Value& turn) const {
    // Past the end, `a` is zeros, and any group will do.
    const Value k = min(turn_start(turn) + stretch_ * kStretch, (k_ - 1) & -kStretch);
    std::vector<Value> loaded;
    for (int half = 0; half < 2; ++half) {
      const Value own = column(turn, lane_index() >> 2, half);
      for (const Value& part : decoder_.load_stored(own, k, kStretchGroups)) loaded.push_back(part);
    }
    return loaded;
  }

  /// The thread's pieces of the norm's weight or of each row of `a`, for the step from `k`.
  std::vector<Value> load_pieces(std::string_view name, const Value& k) const {
    std::vector<Value> pieces;
    for (int i = 0; i < (name == "a" ? 2 * config_.rows : has_norm_ ? 2 : 0); ++i) {
      const Value place = k + piece_place(i % 2);
      const Access inside{config_.looped ? place < k_ : before_end(place), true};
      const libs::Array array = inputs_.array(name);
      pieces.push_back(name == "a" ? array.load({first_row_ + i / 2, place}, kPiece, inside)
                                   : array.load({place}, kPiece, inside));
    }
    return pieces;
  }

  /// A thread has two pieces of each row of `a` in a step.
  static Value piece_place(int piece) { return (lane_index() + piece * kWarp) * kPiece; }

  Value x_index(const Operand<>& row, const Value& stretch) const {
    return ((warp_ * config_.rows + row) * kStretches + stretch) * kStretchPitch;
  }

  /// The thread's part of the subgroup's total, from the diagonal of the pieces' product with
  /// themselves.
  Value sum_of_squares(std::span<const Value> pieces) const {
    Variable sums = constant({DType::f32, 4}, 0);
    for (const Value& piece : pieces) {
      const Value words = bitcast(piece, {DType::u32, 4});
      for (int first = 0; first < 4; first += 2) {
        const Value left = pick_lanes(words, {first, first, first + 1, first + 1});
        sums = mma(bitcast(left, {dtype_, 8}), bitcast(slice_lanes(words, first, 2), {dtype_, 4}),
                   sums);
      }
    }
    const Value own = select((lane_index() & 4) == 0, lane(sums, 0), lane(sums, 1));
    return select(stretch_ == lane_index() >> 3, own, 0);
  }

  /// Stages a step of one row, times the norm's weight. Gives what its sums must be multiplied by.
  Value stage_row(int row, std::span<const Value> pieces, std::span<const Value> weights) const {
    Variable factor = constant(dtype_, 1);
    if (has_norm_) {
      const Value own = sum_of_squares(pieces);
      const Value squares = rescales_ ? Value(subgroup_reduce(own)) : own;
      squares_.set(row, squares_.get(row) + squares);
      // The norm's divisor waits until the end. The range of f16 needs a power of two near it now.
      const Value near = fast::rsqrt(squares * (1.0 / kStep) + inputs_.scalar("norm_epsilon"));
      const Value bits = bitcast(cast(min(max(near, 0x1p-14), 0x1p14), DType::f16), DType::u16);
      if (rescales_) factor = bitcast(bits & 0x7c00, DType::f16);
    }
    for (int piece = 0; piece < 2; ++piece) {
      Variable x = pieces[piece];
      if (rescales_) x *= splat(factor, kPiece);
      if (has_norm_) {
        const DType wide = weights[piece].dtype() == dtype_ ? dtype_ : DType::f32;
        x = cast(cast(x, wide) * cast(weights[piece], wide), dtype_);
      }
      const Value place = piece_place(piece);
      x_.store(x_index(row, place / kStretch) + place % kStretch, x, {.aligned = true});
    }
    return rescales_ ? fast::reciprocal(cast(factor, DType::f32)) : constant(DType::f32, 1);
  }

  /// The right operands for each slice of every stretch, of rows `2 * pair` and the next.
  std::vector<Value> read_rows(int pair) const {
    const Value row = min(2 * pair + (lane_index() & 1), config_.rows - 1);
    const Value own = x_index(row, (lane_index() & 7) >> 1) + (lane_index() >> 3) * kPiece;
    std::vector<Value> slices;
    for (int k = 0; k < kStretch; k += 2 * kSlice) {
      const Value words = bitcast(load_matrices(x_, own + k, 4), {DType::u32, 4});
      for (int first = 0; first < 4; first += 2)
        slices.push_back(bitcast(slice_lanes(words, first, 2), {dtype_, 4}));
    }
    return slices;
  }

  /// The thread's words of `count` pieces from `first`: each one's upper line, and then its lower.
  std::vector<Value> read_pieces(const Value& first, int count) const {
    const int at_once = std::min(count, 2);
    const Value own = lines_start_ + (lane_index() & 15) * pitch_ +
                      (first + (lane_index() >> 4) % at_once) * kPiece;
    std::vector<Value> words;
    for (int piece = 0; piece < count; piece += at_once) {
      const Value loaded = load_matrices(lines_, own + piece * kPiece, 2 * at_once);
      for (int i = 0; i < 2 * at_once; ++i)
        words.push_back(lane(bitcast(loaded, {DType::u32, 2 * at_once}), i));
    }
    return words;
  }

  /// The left operands for each slice of a stretch.
  std::vector<Value> read_codes(const Value& stretch) const {
    const int units = code_pieces(encoding_) / kStretches;
    const std::vector<Value> codes = read_pieces(stretch * units, units);
    const std::vector<Value> tops =
        encoding_.top_bits == 0 ? std::vector<Value>()
                                : read_pieces(code_pieces(encoding_) + stretch * encoding_.top_bits,
                                              encoding_.top_bits);
    std::vector<Value> slices;
    for (int k = 0; k < kStretch; k += kSlice) {
      const int unit = k / encoding_.unit_weights();
      std::vector<Value> pairs;
      for (int j = 0; j < 4; ++j) {
        std::optional<Value> top;
        if (!tops.empty()) top.emplace(tops[unit / encoding_.units_per_top() * 2 + j % 2]);
        const Decoder::Unit word = decoder_.word(codes[2 * unit + j % 2], top, unit);
        const int plane = k / 8 % decoder_.planes() + j / 2;
        pairs.push_back(bitcast(decoder_.biased_pair(word, plane, dtype_), DType::u32));
      }
      slices.push_back(bitcast(concatenate(pairs), {dtype_, 8}));
    }
    return slices;
  }

  /// The product of the slices from `first` that share a scale.
  Value multiply_run(const std::vector<Value>& left, const std::vector<Value>& right,
                     int first) const {
    Variable sums = constant({DType::f32, 4}, 0);
    for (int slice = first; slice < first + run_; ++slice)
      sums = mma(left[slice], right[slice], sums);
    return sums;
  }

  /// A step of `a`, as every strip needs it.
  struct Rows {
    /// For each pair of rows, from `read_rows`.
    std::vector<std::vector<Value>> slices;
    /// For each pair, and each run of the thread's stretch: what takes the codes' bias out of the
    /// two rows' products, and then those rows' sums.
    std::vector<std::vector<Value>> sums;
    /// From `stage_row`.
    std::vector<Value> factors;
  };

  Rows stage_rows(const std::vector<Value>& pieces, const std::vector<Value>& norm) const {
    Rows rows;
    for (int row = 0; row < config_.rows; ++row)
      rows.factors.push_back(stage_row(row, std::span(pieces).subspan(2L * row, 2), norm));
    subgroup_barrier();
    const auto both = [&](int number) {
      return bitcast(constant({dtype_, 2}, number), DType::u32);
    };
    const Value words = concatenate(
        {both(-decoder_.bias(0, dtype_)), both(1), both(-decoder_.bias(1, dtype_)), both(1)});
    const std::vector<Value> plain(kSlices, bitcast(words, {dtype_, 8}));
    for (int pair = 0; 2 * pair < config_.rows; ++pair) {
      rows.slices.push_back(read_rows(pair));
      rows.sums.emplace_back();
      for (int first = 0; first < kSlices; first += run_)
        rows.sums.back().push_back(multiply_run(plain, rows.slices.back(), first));
    }
    return rows;
  }

  /// Adds what does not depend on the codes, and gives the scales of each run's two lines.
  std::vector<Value> add_offsets(const Registers& sums, std::span<const Value> stored,
                                 const Rows& x) const {
    std::vector<Value> scales;
    for (int i = 0; i < 2 * kSlices / run_; ++i) {
      const int half = i % 2;
      const int slice = i / 2 * run_;
      const auto own = stored.subspan(half * stored.size() / 2, stored.size() / 2);
      const Decoder::Group group =
          decoder_.group_of({own.begin(), own.end()}, kStretchGroups, {slice / 2});
      scales.push_back(decoder_.scale(group, slice % 2 * 2));
      const std::optional<Value> offset = decoder_.offset(group);
      for (int row = 0; row < config_.rows; ++row) {
        const Value& of_x = x.sums[row / 2][i / 2];
        const Value sum = fma(scales.back(), lane(of_x, row % 2), sums.get(2 * row + half));
        sums.set(2 * row + half, offset ? fma(*offset, lane(of_x, 2 + row % 2), sum) : sum);
      }
    }
    return scales;
  }

  void multiply(const Value& turn, const std::vector<Value>& groups, const Rows& x) const {
    // For the upper and the lower line, of each row.
    const Registers sums(DType::f32, 2 * config_.rows);
    const std::vector<Value> scales = add_offsets(sums, groups, x);
    // Each run is a chain of products, and four chains at once hide their latency.
    for (const Value stretch : range(kStretches).unroll(std::max(run_ / 2, 1))) {
      const std::vector<Value> codes = read_codes(stretch);
      for (int run = 0; run < kSlices / run_; ++run) {
        for (int first = 0; first < sums.size(); first += 4) {
          const Value products = multiply_run(codes, x.slices[first / 4], run * run_);
          for (int j = 0; j < 4 && first + j < sums.size(); ++j) {
            const Value sum = sums.get(first + j);
            const Value next = fma(scales[2 * run + j % 2], lane(products, j % 2 * 2 + j / 2), sum);
            sums.set(first + j, select(stretch == stretch_, next, sum));
          }
        }
      }
    }
    for (int i = 0; i < sums.size(); ++i) {
      const Value total =
          libs::across_team(kStretches, sums.get(i), Combine::add) * x.factors[i / 2];
      const Value index =
          partial_index(i / 2, turn_strip(turn), (lane_index() >> 2) + i % 2 * 8) + warp_;
      const Value adds = (stretch_ == 0) & (turn >= config_.strips);
      partial_.store(index,
                     config_.looped ? total + partial_.load(index, 1, {.when = adds}) : total,
                     {.when = stretch_ == 0});
    }
  }

  /// A row has each subgroup's sum for each line of each strip, and then for the squares.
  Value partial_index(const Operand<>& row, const Value& strip, const Value& line) const {
    return (cast(row, DType::i32) * partial_lines_ + strip * kWarpRows + line) * config_.warps;
  }

  std::vector<Value> item_sums(const Value& row, const Value& item) const {
    const auto total = [&](const Value& strip, const Value& line) {
      Variable sum = constant(DType::f32, 0);
      for (int warp = 0; warp < config_.warps; ++warp)
        sum += partial_[partial_index(row, strip, line) + warp];
      return Value(sum);
    };
    Variable scale = constant(DType::f32, 1);
    if (has_norm_) {
      const Value mean = total(config_.strips, 0) * fast::reciprocal(cast(k_, DType::f32));
      scale = fast::rsqrt(mean + inputs_.scalar("norm_epsilon"));
    }
    const int each = kWarpRows / parts_;
    std::vector<Value> sums;
    sums.reserve(parts_);
    for (int part = 0; part < parts_; ++part)
      sums.push_back(total(item / each, item % each + 8 * part) * scale);
    return sums;
  }

  const StripConfig& config_;
  const libs::Inputs& inputs_;
  const Decoder decoder_{inputs_};
  const Encoding& encoding_ = decoder_.encoding();
  const Epilogue epilogue_{inputs_};
  const libs::Array codes_ = inputs_.array("codes");
  const DType dtype_ = inputs_.array("a").dtype();
  const bool has_norm_ = inputs_.has("norm_weight");
  const int parts_ = epilogue_.columns_per_item();
  const bool rescales_ = has_norm_ && dtype_ == DType::f16;
  const int pass_ = config_.warps * kStep;
  const int partial_lines_ = config_.strips * kWarpRows + 1;
  const int block_items_ = config_.strips * kWarpRows / parts_;
  const int pitch_ = line_pitch(encoding_);
  /// The slices that share a scale.
  const int run_ = encoding_.scales_halves() ? 1 : std::min(decoder_.span(), kStretch) / kSlice;
  const Value k_ = inputs_.scalar("k");
  const Value items_ = cast(inputs_.scalar("items"), DType::i32);
  const Value first_row_ = ExpertRows::is_bound(inputs_) ? Value(block_index(1)) : Value(0);
  const Value first_weight_ = ExpertRows::first_weight(inputs_, first_row_);
  const Value first_item_ = block_index() * block_items_;
  const Value warp_ = subgroup_index();
  const Value stretch_ = lane_index() & (kStretches - 1);
  const Value lines_start_ = warp_ * (kWarpRows * pitch_);
  const Shared<Dynamic> lines_{DType::u16, std::int64_t{config_.warps} * kWarpRows* pitch_};
  const Shared<Dynamic> x_{dtype_,
                           std::int64_t{config_.warps} * config_.rows* kStretches* kStretchPitch};
  const Shared<Dynamic> partial_{DType::f32,
                                 std::int64_t{config_.warps} * config_.rows* partial_lines_};
  const Registers squares_{DType::f32, config_.rows};
};

struct StripPlan {
  StripConfig config;
  std::int64_t blocks;
  int resident;
};

/// Many subgroups that each have one step in flight were quicker on Hopper than fewer with rings of
/// stages, and prefetching to the L2 cache made either slower.
StripPlan plan_strips(const Target& target, const Problem& problem) {
  const Encoding& encoding = encoding_of(problem.weights.value().format);
  const std::int64_t products = ExpertRows::products(problem);
  const auto rows = static_cast<int>(problem.m() / products);
  const int strip_items = kWarpRows / (problem.paired() ? 2 : 1);
  const std::int64_t all_strips = ceil_div(Epilogue::count_items(problem), strip_items);
  // Where blocks abound, two strips share the work on `a`. Where they do not, each needs more
  // subgroups to keep memory busy.
  const bool abound = all_strips * products > 4L * target.processors;
  const int strips = abound ? 2 : 1;
  const int warp_bytes = 2 * kWarpRows * line_pitch(encoding) +
                         rows * (2 * kStretches * kStretchPitch + 4 * (strips * kWarpRows + 1));
  constexpr int kBlockOverhead = 1024;
  const int most_warps =
      std::clamp((target.shared_bytes / 2 - kBlockOverhead) / warp_bytes, 1, abound ? 8 : 10);
  const std::int64_t steps = ceil_div(problem.k(), kStep);
  const std::int64_t passes = ceil_div(steps, most_warps);
  // The epilogue takes a thread for each item of each row.
  const auto warps = static_cast<int>(
      std::max(ceil_div(steps, passes), ceil_div(rows * strips * strip_items, kWarp)));
  const int registers = rows > 2 ? 168 : passes > 1 || rows > 1 || encoding.top_bits > 1 ? 96 : 80;
  const int resident = std::min(target.shared_bytes / (kBlockOverhead + warps * warp_bytes),
                                (1 << 16) / (registers * warps * kWarp));
  return {{rows, warps, strips, steps > warps, problem.k() % kStep != 0 || steps < warps},
          ceil_div(all_strips, strips),
          std::clamp(resident, 1, 12)};
}

}  // namespace

void matvec_quantized(const Stream& stream, const Problem& problem) {
  static libs::Family<StripConfig> family(
      "matvec_quantized", [](const StripConfig& config, const libs::Inputs& inputs) {
        ExpertRows::await_before_weights(inputs);
        StripMatvec(config, inputs).trace();
      });
  const StripPlan plan = plan_strips(stream.device().target(), problem);
  libs::Arguments arguments;
  arguments.in("a", problem.a)
      .count("k", problem.k())
      .in("norm_weight", problem.fusion.norm_weight);
  Decoder::bind(arguments.scalar("norm_epsilon", DType::f32, problem.fusion.norm_epsilon),
                problem.weights.value());
  ExpertRows::bind(stream, arguments, problem);
  Epilogue::bind(arguments, problem);
  family.launch(stream, plan.config,
                {.block = plan.config.warps * kWarp, .resident_blocks = plan.resident},
                {.blocks = {plan.blocks, ExpertRows::products(problem)}}, arguments);
}

}  // namespace heddle::blas
