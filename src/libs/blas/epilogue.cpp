#include "libs/blas/epilogue.h"

#include <numbers>

#include "libs/blas/tail.h"
#include "libs/dnn/rotary.h"
#include "libs/fragments.h"
#include "libs/nest.h"

namespace heddle::blas {

using namespace kernel;
using libs::Array;

namespace {

constexpr std::array<std::string_view, 5> kActivations{"", "relu", "gelu", "gelu_tanh", "silu"};

DType computed_dtype(DType out, bool has_tail) {
  if (has_tail) return DType::f32;
  return is_integer(out) ? (size_of(out) == 8 ? DType::i64 : DType::i32) : ir::sum_dtype(out);
}

/// An exact division would branch, while the tensor cores wait.
Value times_sigmoid(const Value& x, const Value& of) {
  return x.dtype() == DType::f64 ? x / (1 + exp(-of)) : x * fast::reciprocal(1 + exp(-of));
}

Value activate(const libs::Inputs& inputs, const Value& x) {
  if (inputs.has("relu")) return select(x < 0, 0, x);
  if (inputs.has("gelu")) return 0.5 * x * (1 + erf(x * (std::numbers::sqrt2 / 2)));
  if (inputs.has("silu")) return times_sigmoid(x, x);
  if (!inputs.has("gelu_tanh")) return x;
  const double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return times_sigmoid(x, slope * x * (1 + 0.044715 * x * x));
}

}  // namespace

void Epilogue::bind(libs::Arguments& arguments, const Problem& problem) {
  const Fusion& fusion = problem.fusion;
  arguments.out("out", problem.out)
      .size("m", problem.m())
      .size("n", problem.n())
      .size("items", count_items(problem));
  arguments.in("addend", problem.addend);
  arguments.in("bias", fusion.bias).in("residual", fusion.residual).flag("swiglu", fusion.swiglu);
  if (fusion.halves.defined())
    arguments.out("halves", problem.half(0)).out("halves", problem.half(1));
  for (const auto& [name, scales] :
       {std::pair{"row_scales", fusion.row_scales}, {"column_scales", fusion.column_scales}}) {
    const bool is_one = scales.defined() && scales.stride(0) == 0;
    arguments.in(is_one ? "whole_scale" : name, is_one ? scales.select(0, 0) : scales);
  }
  arguments.flag(kActivations.at(static_cast<int>(fusion.activation)),
                 fusion.activation != Activation::none);
  const DType dtype = computed_dtype(problem.out.dtype(), problem.tail != nullptr);
  const auto bind_factor = [&](std::string_view name, double factor) {
    if (factor == 1) return;
    arguments.scalar(
        name, dtype,
        is_integer(dtype) ? Operand<>(static_cast<std::int64_t>(factor)) : Operand<>(factor));
  };
  bind_factor("alpha", fusion.alpha);
  if (fusion.residual.defined()) bind_factor("beta", fusion.beta);
  if (problem.tail != nullptr) problem.tail->bind(arguments.code("tail", problem.tail->code));
  const Heads& heads = fusion.heads;
  if (!heads.angles.defined()) return;
  arguments.in("angles", heads.angles).in("slots", heads.slots).out("cache", heads.cache);
  arguments.scalar("half_head", DType::i32, heads.angles.size(1) / 2)
      .scalar("rotated_heads", DType::i32, heads.rotated);
  arguments.scalar("output_heads", DType::i32, problem.out.size(1) / heads.angles.size(1));
  arguments.scalar("page_size", DType::i32, heads.cache.size(2))
      .size("slot_count", heads.cache.size(0) * heads.cache.size(2));
}

void Epilogue::bind_fragments(libs::Arguments& arguments, const Problem& problem) {
  bind(arguments.flag("odd_columns", count_items(problem) % 2 != 0), problem);
}

DType Epilogue::dtype() const {
  return computed_dtype(inputs_.array("out").dtype(), inputs_.has("tail"));
}

Value Epilogue::column(const Value& item, int part) const {
  if (inputs_.has("angles")) {
    const Value half = inputs_.scalar("half_head");
    return item + (cast(item, DType::i32) / half + part) * half;
  }
  return part == 0 ? item : item + inputs_.scalar("items");
}

Epilogue::Scale Epilogue::prepare_scale(const Value& row, const Value& column, int lanes,
                                        const Access& access) const {
  const auto load = [&](std::string_view name) {
    return cast(inputs_.array(name).load({column}, lanes, access), dtype());
  };
  std::vector<Value> factors;
  if (inputs_.has("alpha")) factors.push_back(inputs_.scalar("alpha"));
  for (const Array& scale : inputs_.arrays("whole_scale"))
    factors.push_back(cast(scale.load({}), dtype()));
  // The access may guard only the column.
  const auto safe_row = [&] { return min(row, inputs_.scalar("m") - 1); };
  if (inputs_.has("row_scales"))
    factors.push_back(cast(inputs_.array("row_scales").load({safe_row()}), dtype()));
  std::optional<Value> addend;
  if (inputs_.has("addend"))
    addend.emplace(inputs_.array("addend").load({safe_row(), column}, lanes, access));
  if (inputs_.has("column_scales")) factors.push_back(load("column_scales"));
  const std::optional<Value> bias =
      inputs_.has("bias") ? std::optional(load("bias")) : std::nullopt;
  return [=, &inputs = inputs_, dtype = dtype()](const Value& sums) {
    Variable result = cast(sums, dtype);
    if (addend) result += *addend;
    for (const Value& factor : factors) result *= factor;
    if (bias) result += *bias;
    return activate(inputs, result);
  };
}

Epilogue::Compute Epilogue::prepare_result(const Value& row, const Value& item, int lanes,
                                           const Access& access, const Access& along_row) const {
  const Scale first = prepare_scale(row, item, lanes, along_row);
  if (inputs_.has("tail")) {
    const Tail::Finish tail = inputs_.code<Tail>("tail").prepare(inputs_, row, item, lanes, access);
    return [=](const std::vector<Value>& sums) { return tail(first(sums[0])); };
  }
  const Scale second = inputs_.has("swiglu")
                           ? prepare_scale(row, column(item, 1), lanes, {.when = access.when})
                           : nullptr;
  std::optional<Value> residual;
  if (inputs_.has("residual")) {
    const Array matrix = inputs_.array("residual").select(batch_);
    const Value given = cast(matrix.load({row, item}, lanes, access), dtype());
    residual.emplace(inputs_.has("beta") ? given * inputs_.scalar("beta") : given);
  }
  return [=, halves = inputs_.arrays("halves")](const std::vector<Value>& sums) {
    Variable result = first(sums[0]);
    if (second) {
      const std::array<Value, 2> both{result, second(sums[1])};
      for (std::size_t i = 0; i < halves.size(); ++i)
        halves[i].store({row, item}, both.at(i), access);
      result = times_sigmoid(both[0], both[0]) * both[1];
    }
    if (residual) result += *residual;
    return Value(result);
  };
}

Epilogue::Finish Epilogue::prepare_heads(const Value& row, const Value& items, int lanes,
                                         const Value& valid) const {
  const Array out = inputs_.array("out");
  const Array cache = inputs_.array("cache");
  const Array angles = inputs_.array("angles");
  const Value half = inputs_.scalar("half_head");
  const Value head = cast(items, DType::i32) / half;
  const Value within = cast(items, DType::i32) - head * half;
  const Value rotated = head < inputs_.scalar("rotated_heads");
  const Access access{.when = valid, .aligned = lanes > 1};
  const Value cosine = angles.load({row, within}, lanes, access);
  const Value sine = angles.load({row, within + half}, lanes, access);
  const Value slot =
      inputs_.array("slots").load({row}, 1, {.when = reduce_lanes(valid, Combine::bit_or)});
  const std::array columns{column(items, 0), column(items, 1)};
  const std::array scales{prepare_scale(row, columns[0], lanes, access),
                          prepare_scale(row, columns[1], lanes, access)};
  const Value cached_head = head - inputs_.scalar("output_heads");
  const Value page_size = inputs_.scalar("page_size");
  const Value slot_count = inputs_.scalar("slot_count");
  return [=](const std::vector<Value>& sums) {
    const std::array plain{scales[0](sums[0]), scales[1](sums[1])};
    const std::array turned = dnn::turn(plain[0], plain[1], cosine, sine);
    const Value to_output = valid & (cached_head < 0);
    const Value to_cache = valid & (cached_head >= 0) & (slot >= 0) & (slot < slot_count);
    for (int part = 0; part < 2; ++part) {
      const Value result = select(rotated, turned.at(part), plain.at(part));
      out.store({row, columns.at(part)}, result, {.when = to_output, .aligned = lanes > 1});
      cache.store({slot / page_size, cached_head, slot % page_size, within + half * part}, result,
                  {.when = to_cache, .aligned = lanes > 1});
    }
  };
}

Epilogue::Finish Epilogue::prepare(const Value& row, const Value& item, int lanes,
                                   const Access& access) const {
  if (inputs_.has("angles")) {
    const bool masked = access.when.form != Operand<>::Form::absent;
    if (inputs_.has("whole_quads")) return prepare_heads(row, item, lanes, true);
    return prepare_heads(row, item + iota(DType::i32, lanes), 1,
                         constant({DType::boolean, lanes}, masked ? access.when : Operand<>(true)));
  }
  return [=, out = inputs_.array("out").select(batch_),
          compute = prepare_result(row, item, lanes, access, access)](
             const std::vector<Value>& sums) { out.store({row, item}, compute(sums), access); };
}

Epilogue::PairPlace Epilogue::place_pair(int index, const Value& row, const Value& column) const {
  const Value own = column + Accumulator::column(0);
  const int offset = index / 4 * 8;
  const Value last = inputs_.has("odd_columns") ? iota(DType::i32, 2) + offset : Value(offset);
  const Value inside = last < cast(inputs_.scalar("items"), DType::i32) - own;
  return {row + libs::fragment_row(index), cast(own, DType::i64) + offset, inside};
}

Epilogue::Pair Epilogue::finish_pair(const Registers& sums, int index, const Value& row,
                                     const Value& column, const Value& row_end) const {
  const auto [i, j, inside] = place_pair(index, row, column);
  const Access access{.when = inside & (i < row_end), .aligned = true};
  // A thread's two rows share what they load by column.
  const Compute compute = prepare_result(i, j, 2, access, {.when = inside, .aligned = true});
  std::vector<Value> parts{libs::get_vector(sums, index, 2)};
  if (inputs_.has("swiglu")) parts.push_back(libs::get_vector(sums, index + sums.size() / 2, 2));
  return {i, j, access, compute(parts)};
}

Value Epilogue::half_of_pair(const Registers& sums, int index, int part, const Value& row,
                             const Value& first) const {
  const auto [i, j, inside] = place_pair(index, row, first);
  const Scale scale = prepare_scale(i, column(j, part), 2, {.when = inside, .aligned = part == 0});
  return scale(libs::get_vector(sums, index + part * sums.size() / 2, 2));
}

void Epilogue::store_fragments(const Registers& sums, const Value& row, const Value& column,
                               const Value& row_end) const {
  for (int index = 0; index < sums.size() / columns_per_item(); index += 2) {
    const Pair pair = finish_pair(sums, index, row, column, row_end);
    inputs_.array("out").select(batch_).store({pair.row, pair.column}, pair.result, pair.access);
  }
}

namespace {

constexpr int kQuadLanes = 4;

void trace_epilogue(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  return_if(global_index() >= inputs.scalar("cells"));
  std::vector<Value> batch = libs::coordinates_at(
      inputs.scalars("sizes"), cast(global_index(), inputs.scalar("cells").dtype()));
  const int lanes = inputs.has("whole_quads") ? kQuadLanes : 1;
  const Value item = batch.back() * lanes;
  batch.pop_back();
  const Value row = batch.back();
  batch.pop_back();
  const Epilogue epilogue(inputs, batch);
  const Array sums = inputs.array("sums");
  const Epilogue::Finish finish = epilogue.prepare(row, item, lanes, {.aligned = true});
  const Registers totals({sums.dtype(), lanes}, epilogue.columns_per_item());
  for (const Value part : range(inputs.scalar("parts")).unroll(8)) {
    const Array matrix = sums.select(std::span(&part, 1)).select(batch);
    for (int i = 0; i < totals.size(); ++i)
      totals.set(i, totals.get(i) +
                        matrix.load({row, epilogue.column(item, i)}, lanes, {.aligned = true}));
  }
  std::vector<Value> results;
  results.reserve(totals.size());
  for (int i = 0; i < totals.size(); ++i) results.push_back(totals.get(i));
  finish(results);
}

}  // namespace

void run_epilogue(const Stream& stream, const Problem& problem, const View& sums) {
  static libs::Family<> family("gemm_epilogue", trace_epilogue);
  Shape sizes = problem.out.shape();
  sizes.back() = Epilogue::count_items(problem);
  // A thread takes four items of one half of a head, and divides once for them.
  const View& angles = problem.fusion.heads.angles;
  const bool by_quads = angles.defined() && angles.size(1) % (2 * kQuadLanes) == 0;
  if (by_quads) sizes.back() /= kQuadLanes;
  const std::int64_t cells = element_count(sizes);
  libs::Arguments arguments;
  Epilogue::bind(arguments.in("sums", sums).scalar("parts", DType::i32, sums.size(0)), problem);
  arguments.flag("whole_quads", by_quads);
  for (const std::int64_t size : sizes) arguments.size("sizes", size);
  arguments.scalar("cells", libs::counter_for(cells), cells);
  family.launch(stream, {}, {.block = 256}, {.threads = cells}, arguments);
}

}  // namespace heddle::blas
