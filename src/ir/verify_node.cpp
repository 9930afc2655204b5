// The signature of each operation.
#include <algorithm>

#include "base/fail.h"
#include "ir/atomics.h"
#include "ir/carried.h"
#include "ir/passes.h"

namespace heddle::ir {
namespace {

bool is_number(DType t) { return t != DType::boolean; }
bool is_bits(DType t) { return !is_floating(t); }
bool is_anything(DType /*t*/) { return true; }
bool is_half(DType t) { return t == DType::f16 || t == DType::bf16; }
bool is_fp8(DType t) { return is_floating(t) && size_of(t) == 1; }

/// Reads a node's operands and attributes from left to right, and throws at the first misfit.
class SignatureCheck {
 public:
  SignatureCheck(const Kernel& kernel, const Node& node) : kernel_(kernel), node_(node) {}

  void run() {
    const Signature signature = info(node_.op).signature;
    if (signature >= Signature::if_ && signature <= Signature::while_) {
      check_control();
    } else {
      const std::optional<Type> result =
          is_lanewise(node_.op) ? lanewise(signature) : other(signature);
      const Kind kind = node_.op == Op::registers ? Kind::registers : Kind::data;
      require(node_.regions.empty() && node_.results.size() == (result ? 1 : 0),
              "the results do not fit");
      require(!result || (*result == declared() && kernel_.kind(node_.result()) == kind),
              "the result's type does not fit");
    }
    require(!more() && next_attribute_ == node_.attributes.size(), "there are too many operands");
  }

 private:
  void require(bool condition, std::string_view problem) const {
    if (condition) return;
    std::vector<std::string> types;
    types.reserve(node_.operands.size());
    for (const ValueId operand : node_.operands) types.push_back(to_string(kernel_.type(operand)));
    fail("kernel {}: {}({}) at {}:{}: {}", kernel_.name, info(node_.op).name,
         fmt::join(types, ", "), node_.location.file, node_.location.line, problem);
  }

  bool more() const { return next_operand_ < node_.operands.size(); }
  bool next_is(Kind kind) const {
    return more() && kernel_.kind(node_.operands[next_operand_]) == kind;
  }

  Type take(Kind kind = Kind::data) {
    require(next_is(kind), "an operand is missing or of the wrong kind");
    return kernel_.type(node_.operands[next_operand_++]);
  }
  void take_exactly(Type type) {
    if (take() != type) require(false, "an operand must be " + to_string(type));
  }
  Type take_scalar() {
    const Type type = take();
    require(!type.is_vector(), "it takes a scalar");
    return type;
  }
  Kind memory_kind() const { return next_is(Kind::shared) ? Kind::shared : Kind::global; }
  Kind any_memory_kind() const { return next_is(Kind::local) ? Kind::local : memory_kind(); }

  /// Takes memory and an index of one lane or `lanes`, and gives the element type.
  DType take_place(Kind kind, int lanes = 1) {
    const DType element = take(kind).dtype;
    const Type index = take();
    require(index.dtype == DType::i32 || index.dtype == DType::i64, "an index must be i32 or i64");
    require(index.lanes == 1 || index.lanes == lanes, "the index has the wrong number of lanes");
    return element;
  }
  void take_mask(int lanes) {
    if (!more()) return;
    const Type mask = take();
    require(mask == DType::boolean || mask == Type(DType::boolean, lanes), "a mask must be bool");
  }
  void take_mbarrier() { require(take_place(Kind::shared) == DType::u64, "an mbarrier is a u64"); }

  std::int64_t attribute(std::int64_t low, std::int64_t high) {
    require(next_attribute_ < node_.attributes.size(), "an attribute is missing");
    const std::int64_t value = node_.attributes[next_attribute_++];
    if (value < low || value > high)
      require(false, fmt::format("{} is not from {} to {}", value, low, high));
    return value;
  }

  Type declared() const {
    require(node_.results.size() == 1, "the results do not fit");
    return kernel_.type(node_.result());
  }

  Type alike(int count, bool (*accepts)(DType), std::string_view problem) {
    const Type type = take();
    for (int i = 1; i < count; ++i) require(take() == type, "the operands' types differ; use cast");
    require(accepts(type.dtype), problem);
    return type;
  }

  Type lanewise(Signature signature) {
    switch (signature) {
      case Signature::number1:
        return alike(1, is_number, "it takes a number");
      case Signature::number2:
        return alike(2, is_number, "it takes numbers");
      case Signature::bits1:
        return alike(1, is_bits, "it takes an integer or a bool");
      case Signature::bits2:
        return alike(2, is_bits, "it takes integers or bools");
      case Signature::integer1:
        return alike(1, is_integer, "it takes an integer");
      case Signature::integer2:
        return alike(2, is_integer, "it takes integers");
      case Signature::float1:
        return alike(1, is_floating, "it takes a float");
      case Signature::float2:
        return alike(2, is_floating, "it takes floats");
      case Signature::float3:
        return alike(3, is_floating, "it takes floats");
      case Signature::fast:
        return alike(1, [](DType t) { return t == DType::f32; }, "it takes f32");
      case Signature::compare:
        return {DType::boolean, alike(2, is_anything, "").lanes};
      case Signature::select:
        require(take() == Type(DType::boolean, declared().lanes), "the condition must be bool");
        return alike(2, is_anything, "");
      default:
        return {declared().dtype, take().lanes};
    }
  }

  void take_combiner(DType dtype) {
    const auto op = static_cast<Op>(attribute(0, static_cast<int>(Op::bit_xor)));
    const bool arithmetic = op == Op::add || op == Op::multiply || op == Op::min || op == Op::max;
    require(op >= Op::bit_and ? is_bits(dtype) : arithmetic && is_number(dtype),
            "it cannot combine that type so");
  }

  Type concatenation() {
    Type whole = take();
    while (more()) {
      const Type part = take();
      require(part.dtype == whole.dtype, "the operands' types differ; use cast");
      whole.lanes += part.lanes;
    }
    return whole;
  }

  Type atomic() {
    const DType dtype = take_place(memory_kind());
    const auto kind = static_cast<Atomic>(attribute(0, static_cast<int>(Atomic::bit_xor)));
    attribute(0, static_cast<int>(MemoryOrder::acquire_release));
    attribute(0, static_cast<int>(Scope::system));
    take_exactly(dtype);
    if (kind == Atomic::compare_exchange) take_exactly(dtype);
    require(has_atomic(kind, dtype), "no such atomic operation on that type");
    return dtype;
  }

  Type mma() {
    const Type a = take();
    const bool small = a == DType::f64;
    const int word = std::max(1, 4 / size_of(a.dtype));
    const bool known =
        is_half(a.dtype) || a.dtype == DType::f32 || a.dtype == DType::f64 || a.dtype == DType::i8;
    require(small || (known && a.lanes == 4 * word),
            "a must be f16x8, bf16x8, f32x4, i8x16, f64x4 or f64");
    take_exactly({a.dtype, small ? 1 : 2 * word});
    const Type sum(sum_dtype(a.dtype), small ? 2 : 4);
    take_exactly(sum);
    return sum;
  }

  Type square_mma() {
    const bool wide = node_.op == Op::mfma;
    const Type a = take();
    require(is_half(a.dtype) && a.lanes == (wide ? 4 : 16),
            wide ? "a must be f16x4 or bf16x4" : "a must be f16x16 or bf16x16");
    take_exactly(a);
    const Type sum(DType::f32, wide ? 4 : 8);
    take_exactly(sum);
    return sum;
  }

  Type matrices(int lanes) {
    const DType dtype = take_place(Kind::shared);
    const int size = size_of(dtype);
    require(attribute(0, 1) == 0 || size == 2, "it transposes only elements of 16 bits");
    require(size <= 4 && lanes * size >= 4 && lanes * size <= 16,
            "it moves 1, 2 or 4 words, of elements up to 32 bits");
    return {dtype, lanes};
  }

  Type last_operand() const {
    require(more(), "an operand is missing");
    return kernel_.type(node_.operands.back());
  }

  void tensor_copy() {
    const DType dtype = take(Kind::tensor_map).dtype;
    require(take_place(Kind::shared) == dtype, "the tile and the tensor map differ in type");
    if (node_.op == Op::tensor_load) {
      take_mbarrier();
      attribute(0, (1 << kernel_.cluster) - 1);
    }
    int rank = 0;
    for (; more(); ++rank) take_exactly(DType::i32);
    require(rank >= 1 && rank <= 5, "it takes from 1 to 5 coordinates");
  }

  DType wgmma_operand() {
    const bool transposed = attribute(0, 1) != 0;
    const std::int64_t swizzle = attribute(32, 128);
    require(swizzle % 32 == 0 && swizzle != 96, "a swizzle is 32, 64 or 128 bytes");
    attribute(0, 1 << 18);
    const DType dtype = take_place(Kind::shared);
    require(!transposed || is_half(dtype), "it transposes only f16 and bf16");
    return dtype;
  }

  void wgmma() {
    const Type sums = take(Kind::registers);
    take_exactly(DType::boolean);
    const DType b = wgmma_operand();
    require((is_floating(b) && b != DType::f64) || b == DType::i8,
            "it multiplies f32, f16, bf16, fp8 or i8");
    require(sums == sum_dtype(b), "the accumulator must be f32, or i32 for i8");
    const int word_lanes = 16 / size_of(b);
    const Type a = next_is(Kind::shared) ? Type(wgmma_operand(), word_lanes) : take();
    require(a.lanes == word_lanes && (a.dtype == b || (is_fp8(a.dtype) && is_fp8(b))),
            "a and b differ in type");
  }

  /// Returns the type that the result must have, if there is one.
  std::optional<Type> other(Signature signature) {
    switch (signature) {
      case Signature::count:
        attribute(0, 64);
        break;
      case Signature::constant:
        attribute(INT64_MIN, INT64_MAX);
        return declared();
      case Signature::axis:
        attribute(0, 2);
        return DType::i32;
      case Signature::position:
        return DType::i32;
      case Signature::size:
        take(any_memory_kind());
        return DType::i64;
      case Signature::bitcast: {
        const Type from = alike(1, is_number, "a bool has no fixed bits");
        require(is_number(declared().dtype) && from.bytes() == declared().bytes(),
                "the sizes differ");
        return declared();
      }
      case Signature::splat:
        return Type(take_scalar().dtype, declared().lanes);
      case Signature::concatenate:
        return concatenation();
      case Signature::pick_lanes: {
        const Type from = take();
        for (int i = 0; i < declared().lanes; ++i) attribute(0, from.lanes - 1);
        return Type(from.dtype, declared().lanes);
      }
      case Signature::reduce_lanes:
      case Signature::subgroup_reduce: {
        const DType dtype = (node_.op == Op::reduce_lanes ? take() : take_scalar()).dtype;
        take_combiner(dtype);
        return dtype;
      }
      case Signature::load: {
        const Type type(take_place(any_memory_kind(), declared().lanes), declared().lanes);
        take_mask(type.lanes);
        attribute(0, kAligned | kStreaming);
        return type;
      }
      case Signature::store: {
        const int lanes = node_.operands.size() > 2 ? kernel_.type(node_.operands[2]).lanes : 1;
        take_exactly({take_place(any_memory_kind(), lanes), lanes});
        take_mask(lanes);
        attribute(0, kAligned | kStreaming);
        break;
      }
      case Signature::prefetch:
        take_place(memory_kind());
        attribute(1, 1 << 20);
        break;
      case Signature::atomic:
        return atomic();
      case Signature::fence:
        attribute(0, static_cast<int>(Scope::system));
        break;
      case Signature::registers:
        attribute(1, 1024);
        return declared();
      case Signature::read_register:
        attribute(0, 1023);
        return take(Kind::registers);
      case Signature::write_register:
        attribute(0, 1023);
        take_exactly(take(Kind::registers));
        break;
      case Signature::exit:
        take_exactly(DType::boolean);
        break;
      case Signature::message:
        if (node_.op == Op::assert_) take_exactly(DType::boolean);
        if (node_.op == Op::assert_ && next_is(Kind::global)) take_place(Kind::global);
        while (more()) take();
        attribute(0, std::ssize(kernel_.messages) - 1);
        break;
      case Signature::shuffle: {
        const Type type = take_scalar();
        take_exactly(DType::i32);
        return type;
      }
      case Signature::ballot:
        take_exactly(DType::boolean);
        return DType::u64;
      case Signature::named_barrier:
        take_exactly(DType::i32);
        attribute(1, kernel_.block_threads());
        attribute(0, 1);
        break;
      case Signature::mma:
        return mma();
      case Signature::square_mma:
        return square_mma();
      case Signature::load_matrix:
        return matrices(declared().lanes);
      case Signature::store_matrix:
        take_exactly(matrices(last_operand().lanes));
        break;
      case Signature::copy_async: {
        const DType dtype = take_place(Kind::shared);
        require(take_place(Kind::global) == dtype, "the two memories differ in type");
        take_exactly(DType::boolean);
        const std::int64_t bytes = attribute(4, 16);
        require(bytes % 4 == 0 && bytes != 12, "it copies 4, 8 or 16 bytes");
        break;
      }
      case Signature::mbarrier_value:
      case Signature::mbarrier_arrive:
        take_mbarrier();
        if (more() || signature == Signature::mbarrier_value) take_exactly(DType::i32);
        break;
      case Signature::tensor_load:
      case Signature::tensor_store:
        tensor_copy();
        break;
      case Signature::wgmma:
        wgmma();
        break;
      case Signature::accumulators:
        while (more()) take(Kind::registers);
        if (node_.op == Op::wgmma_wait) attribute(0, 7);
        break;
      case Signature::cluster_send: {
        const DType dtype = take_place(Kind::shared);
        require(size_of(dtype) == 4, "it sends 32 bits");
        take_exactly(dtype);
        take_mbarrier();
        take_exactly(DType::i32);
        break;
      }
      case Signature::register_budget:
        require(attribute(24, 256) % 8 == 0, "a budget is a multiple of 8");
        attribute(0, 1);
        break;
      default:
        break;
    }
    return std::nullopt;
  }

  void check_control() {
    const std::size_t carried = node_.results.size();
    const bool counted = node_.op == Op::for_;
    require(node_.regions.size() == (counted ? 1 : 2), "it has the wrong number of regions");
    for (const Region& region : node_.regions) {
      const bool test = node_.op == Op::while_ && &region == node_.regions.data();
      const std::size_t arguments = node_.op == Op::if_ ? 0 : carried + (counted ? 1 : 0);
      require(
          region.arguments.size() == arguments && region.yields.size() == carried + (test ? 1 : 0),
          "a region carries the wrong number of values");
      require(!test || kernel_.type(region.yields[0]) == DType::boolean,
              "the condition must be bool");
    }
    if (node_.op == Op::if_) take_exactly(DType::boolean);
    if (counted) {
      const Type counter = alike(3, is_signed_integer, "it counts in signed integers");
      require(!counter.is_vector() && kernel_.type(node_.regions[0].arguments[0]) == counter,
              "the counter's type does not fit");
      attribute(0, 1024);
    }
    for (std::size_t i = 0; node_.op != Op::if_ && i < carried; ++i) take();
    require(!more(), "there are too many operands");
    for_each_carried_list(node_, [&](const auto& list, std::size_t first, bool) {
      for (std::size_t i = 0; i < carried; ++i) {
        require(kernel_.kind(list[first + i]) == Kind::data &&
                    kernel_.type(list[first + i]) == kernel_.type(node_.results[i]),
                "a carried value changes type");
      }
    });
  }

  const Kernel& kernel_;
  const Node& node_;
  std::size_t next_operand_ = 0;
  std::size_t next_attribute_ = 0;
};

}  // namespace

void verify_node(const Kernel& kernel, const Node& node) { SignatureCheck(kernel, node).run(); }

}  // namespace heddle::ir
