#include "libs/blas/epilogue.h"

#include "libs/blas/tail.h"
#include "libs/blocks.h"
#include "libs/dnn/rotary.h"

namespace heddle::blas {

using namespace kernel;
using libs::Array;

void Epilogue::bind(libs::Arguments& arguments, const Problem& problem) {
  const Fusion& fusion = problem.fusion;
  arguments.out("out", problem.out)
      .size("m", problem.m())
      .size("n", problem.n())
      .size("items", count_items(problem));
  arguments.in("bias", fusion.bias).in("residual", fusion.residual).flag("swiglu", fusion.swiglu);
  if (fusion.alpha != 1) arguments.scalar("alpha", DType::f32, fusion.alpha);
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

Value Epilogue::column(const Value& item, int part) const {
  if (inputs_.has("angles")) {
    const Value half = inputs_.scalar("half_head");
    return item + (cast(item, DType::i32) / half + part) * half;
  }
  return part == 0 ? item : item + inputs_.scalar("items");
}

Epilogue::Scale Epilogue::prepare_scale(const Value& column, int lanes,
                                        const Access& access) const {
  std::optional<Value> alpha;
  std::optional<Value> bias;
  if (inputs_.has("alpha")) alpha.emplace(inputs_.scalar("alpha"));
  if (inputs_.has("bias")) bias.emplace(inputs_.array("bias").load_f32({column}, lanes, access));
  return [=](const Value& sums) {
    const Value scaled = alpha ? sums * *alpha : sums;
    return bias ? scaled + *bias : scaled;
  };
}

Epilogue::Compute Epilogue::prepare_result(const Value& row, const Value& item, int lanes,
                                           const Access& access) const {
  const Scale first = prepare_scale(item, lanes, access);
  if (inputs_.has("tail")) {
    const Tail::Finish tail = inputs_.code<Tail>("tail").prepare(inputs_, row, item, lanes, access);
    return [=](const std::vector<Value>& sums) { return tail(first(sums[0])); };
  }
  const Scale second = inputs_.has("swiglu")
                           ? prepare_scale(column(item, 1), lanes, {.when = access.when})
                           : nullptr;
  std::optional<Value> residual;
  if (inputs_.has("residual"))
    residual.emplace(inputs_.array("residual").load_f32({row, item}, lanes, access));
  return [=](const std::vector<Value>& sums) {
    Variable result = first(sums[0]);
    if (second) {
      result /= 1 + exp(-result);
      result *= second(sums[1]);
    }
    if (residual) result += *residual;
    return Value(result);
  };
}

Epilogue::Finish Epilogue::prepare_heads(const Value& row, const Value& items,
                                         const Value& valid) const {
  const Array out = inputs_.array("out");
  const Array cache = inputs_.array("cache");
  const Array angles = inputs_.array("angles");
  const Value half = inputs_.scalar("half_head");
  const Value head = cast(items, DType::i32) / half;
  const Value within = cast(items, DType::i32) - head * half;
  const Value rotated = head < inputs_.scalar("rotated_heads");
  const Value cosine = angles.load({row, within}, 1, {.when = valid});
  const Value sine = angles.load({row, within + half}, 1, {.when = valid});
  const Value slot =
      inputs_.array("slots").load({row}, 1, {.when = reduce_lanes(valid, Combine::bit_or)});
  const std::array columns{column(items, 0), column(items, 1)};
  const std::array scales{prepare_scale(columns[0], 1, {.when = valid}),
                          prepare_scale(columns[1], 1, {.when = valid})};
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
      out.store({row, columns.at(part)}, result, {.when = to_output});
      cache.store({slot / page_size, cached_head, slot % page_size, within + half * part}, result,
                  {.when = to_cache});
    }
  };
}

Epilogue::Finish Epilogue::prepare(const Value& row, const Value& item, int lanes,
                                   const Access& access) const {
  if (inputs_.has("angles")) {
    const bool masked = access.when.form != Operand<>::Form::absent;
    return prepare_heads(row, item + iota(DType::i32, lanes),
                         constant({DType::boolean, lanes}, masked ? access.when : Operand<>(true)));
  }
  return [=, out = inputs_.array("out"), compute = prepare_result(row, item, lanes, access)](
             const std::vector<Value>& sums) { out.store({row, item}, compute(sums), access); };
}

Value Epilogue::apply(const Value& row, const Value& item, const Value& sums,
                      const Access& access) const {
  return prepare_result(row, item, sums.lanes(), access)({sums});
}

namespace {

void trace_epilogue(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  const Epilogue epilogue(inputs);
  libs::Cells::each(inputs, [&](const Value& row, const Value& item) {
    std::vector<Value> sums;
    sums.reserve(epilogue.columns_per_item());
    for (int part = 0; part < epilogue.columns_per_item(); ++part) {
      sums.push_back(inputs.array("sums").load({row, epilogue.column(item, part)}));
    }
    epilogue.prepare(row, item, 1)(sums);
  });
}

}  // namespace

void run_epilogue(const Stream& stream, const Problem& problem, const View& sums) {
  static libs::Family<> family("gemm_epilogue", trace_epilogue);
  libs::Arguments arguments;
  Epilogue::bind(arguments.in("sums", sums), problem);
  const LaunchOptions size =
      libs::Cells::bind(arguments, problem.m(), Epilogue::count_items(problem));
  family.launch(stream, {}, {}, size, arguments);
}

}  // namespace heddle::blas
