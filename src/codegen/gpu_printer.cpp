#include "codegen/gpu_printer.h"

#include "base/fail.h"

namespace heddle::codegen {

using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

std::string to_bits(DType dtype, const std::string& value) {
  if (dtype == DType::f32) return "__float_as_uint(" + value + ")";
  if (dtype == DType::f64) return "(u64)__double_as_longlong(" + value + ")";
  return fmt::format("(u{}){}", 8 * size_of(dtype), value);
}

std::string from_bits(DType dtype, const std::string& scalar_type, const std::string& bits) {
  if (dtype == DType::f32) return "__uint_as_float((u32)(" + bits + "))";
  if (dtype == DType::f64) return "__longlong_as_double(" + bits + ")";
  return fmt::format("({})({})", scalar_type, bits);
}

}  // namespace

std::string_view GpuPrinter::fp8_conversions() {
  return R"(HEDDLE_INLINE f32 from_f8_e5m2(u8 x) { return from_f16(x << 8); }
HEDDLE_INLINE f32 from_f8_e4m3(u8 x) { return from_f16((x & 0x7f) == 0x7f ? 0x7fff : (x & 0x80) << 8 | (x & 0x7f) << 7) * 256; }
// The hardware's conversions saturate, where the IR overflows. Adding `unit` rounds a subnormal.
HEDDLE_INLINE u8 to_f8(f32 x, int dropped, u32 smallest, f32 unit, u32 overflow) {
  u32 size = __float_as_uint(x) & 0x7fffffff;
  u32 code = (size - smallest + 0x800000 + (1 << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
  if (size < smallest) code = __float_as_uint(fabsf(x) + unit) - __float_as_uint(unit);
  return (x != x ? 0x7f : min(code, overflow)) | (__float_as_uint(x) >> 24 & 0x80);
}
HEDDLE_INLINE u8 to_f8_e5m2(f32 x) { return to_f8(x, 21, 0x38800000, 0x1p7f, 0x7c); }
HEDDLE_INLINE u8 to_f8_e4m3(f32 x) { return to_f8(x, 20, 0x3c800000, 0x1p14f, 0x7f); }
)";
}

std::string GpuPrinter::declarations() const {
  return fmt::format("{}", fmt::join(declarations_, ""));
}

GpuPrinter::Words GpuPrinter::words_of(Type type) {
  const int size = size_of(type.dtype);
  if (!type.is_vector() || size >= 4 || type.dtype == DType::boolean)
    return {type.dtype, type.lanes, 1};
  if (type.bytes() == 2) return {DType::u16, 1, 2};
  return {DType::u32, type.bytes() / 4, 4 / size};
}

std::string GpuPrinter::type_name(Type type) {
  if (!type.is_vector()) return scalar_type(type.dtype);
  const Words words = words_of(type);
  std::string id = to_string(type);
  declare(fmt::format("struct {} {{ {} w[{}]; }};\n", id, scalar_type(words.dtype), words.count));
  return id;
}

std::string GpuPrinter::unroll_hint(int unroll) {
  return unroll > 0 ? fmt::format("#pragma unroll {}", unroll) : "";
}

std::string GpuPrinter::float_from_bits(DType dtype, std::uint64_t bits) {
  return from_bits(dtype, "", fmt::format("{:#x}ULL", bits));
}

std::string GpuPrinter::bit_function(Op op, DType dtype, const std::string& a,
                                     const std::string& b) {
  const bool wide = size_of(dtype) == 8;
  if (op == Op::multiply_high) {
    return fmt::format("__{}mul{}hi({}, {})", is_signed_integer(dtype) ? "" : "u", wide ? "64" : "",
                       a, b);
  }
  const char* function = op == Op::count_ones ? "popc" : op == Op::leading_zeros ? "clz" : "brev";
  return fmt::format("__{}{}({})", function, wide ? "ll" : "", a);
}

std::string GpuPrinter::word(ValueId value, int index) {
  return type(value).is_vector() ? fmt::format("{}.w[{}]", name(value), index) : name(value);
}

std::string GpuPrinter::lane(ValueId value, int index) {
  const int each = words_of(type(value)).lanes_each;
  if (each == 1) return word(value, index);
  const DType dtype = type(value).dtype;
  return fmt::format("(({})({} >> {}))", scalar_type(dtype), word(value, index / each),
                     index % each * 8 * size_of(dtype));
}

void GpuPrinter::define_words(ValueId value, const std::vector<std::string>& words) {
  define(value,
         type(value).is_vector() ? fmt::format("{{{{{}}}}}", fmt::join(words, ", ")) : words[0]);
}

void GpuPrinter::define_lanes(ValueId value, const std::function<std::string(int)>& lane_at) {
  const Words layout = words_of(type(value));
  const int bits = 8 * size_of(type(value).dtype);
  std::vector<std::string> words;
  for (int i = 0; i < layout.count; ++i) {
    std::vector<std::string> parts;
    for (int j = 0; j < layout.lanes_each; ++j) {
      const std::string text = lane_at(i * layout.lanes_each + j);
      parts.push_back(
          layout.lanes_each == 1 ? text : fmt::format("(u32)(u{}){} << {}", bits, text, j * bits));
    }
    words.push_back(type(value).is_vector() ? fmt::format("({})({})", scalar_type(layout.dtype),
                                                          fmt::join(parts, " | "))
                                            : parts[0]);
  }
  define_words(value, words);
}

void GpuPrinter::print_lanewise(const Node& node) {
  define_lanes(node.result(), [&](int i) {
    std::vector<std::string> operands;
    operands.reserve(node.operands.size());
    for (const ValueId value : node.operands) operands.push_back(lane(value, i));
    return lane_expression(node.op, type(node.operands.back()).dtype, type(node.result()).dtype,
                           operands);
  });
}

void GpuPrinter::print_cast(const Node& node) {
  const ValueId source = node.operands[0];
  const Type from = type(source);
  const DType to = type(node.result()).dtype;
  if (ir::is_small_float(to) && size_of(to) == 2 && from.is_vector()) {
    std::vector<std::string> words;
    for (int i = 0; i < from.lanes; i += 2) {
      words.push_back(fmt::format("to_{}x2({}, {})", to, lane(source, i), lane(source, i + 1)));
    }
    define_words(node.result(), words);
  } else if (ir::is_small_float(to)) {
    define_lanes(node.result(),
                 [&](int i) { return fmt::format("to_{}({})", to, lane(source, i)); });
  } else if (from.dtype == DType::bf16 && from.is_vector()) {
    define_lanes(node.result(), [&](int i) {
      return fmt::format("__uint_as_float({} {})", word(source, i / 2),
                         i % 2 == 0 ? "<< 16" : "& 0xffff0000u");
    });
  } else if (ir::is_small_float(from.dtype)) {
    define_lanes(node.result(),
                 [&](int i) { return fmt::format("from_{}({})", from.dtype, lane(source, i)); });
  } else {
    print_lanewise(node);
  }
}

/// Works on words, so that it is free wherever both sides have words of one size.
void GpuPrinter::print_bitcast(const Node& node) {
  const ValueId source = node.operands[0];
  const Words from = words_of(type(source));
  const Words to = words_of(type(node.result()));
  const int from_bits_each = 8 * size_of(from.dtype);
  const int to_bits_each = 8 * size_of(to.dtype);
  std::vector<std::string> words;
  for (int i = 0; i < to.count; ++i) {
    const int first_bit = i * to_bits_each;
    const int first_word = first_bit / from_bits_each;
    std::string bits = to_bits(from.dtype, word(source, first_word));
    if (to_bits_each > from_bits_each) {
      bits += fmt::format(" | (u64){} << 32", to_bits(from.dtype, word(source, first_word + 1)));
    } else if (first_bit % from_bits_each != 0) {
      bits += " >> 32";
    }
    words.push_back(from_bits(to.dtype, scalar_type(to.dtype), bits));
  }
  define_words(node.result(), words);
}

void GpuPrinter::print_operation(const Node& node) {
  switch (node.op) {
    case Op::constant:
      define_lanes(node.result(),
                   [&](int) { return literal(type(node.result()).dtype, node.attributes[0]); });
      break;
    case Op::size:
      define(node.result(), operand(node, 0) + "_size");
      break;
    case Op::cast:
      print_cast(node);
      break;
    case Op::bitcast:
      print_bitcast(node);
      break;
    case Op::splat:
      define_lanes(node.result(), [&](int) { return operand(node, 0); });
      break;
    case Op::concatenate: {
      std::vector<std::string> lanes;
      for (const ValueId part : node.operands) {
        for (int i = 0; i < type(part).lanes; ++i) lanes.push_back(lane(part, i));
      }
      define_lanes(node.result(), [&](int i) { return lanes[i]; });
      break;
    }
    case Op::pick_lanes:
      define_lanes(node.result(), [&](int i) {
        return lane(node.operands[0], static_cast<int>(node.attributes[i]));
      });
      break;
    case Op::reduce_lanes: {
      const DType dtype = type(node.result()).dtype;
      const std::string total = name(node.result());
      line(fmt::format("{} {} = {};", scalar_type(dtype), total, lane(node.operands[0], 0)));
      for (int i = 1; i < type(node.operands[0]).lanes; ++i) {
        const std::array pair{total, lane(node.operands[0], i)};
        line(fmt::format(
            "{} = {};", total,
            scalar_expression(static_cast<Op>(node.attributes[0]), dtype, dtype, pair)));
      }
      break;
    }
    case Op::load:
    case Op::store:
      print_access(node);
      break;
    default:
      ir::is_lanewise(node.op) ? print_lanewise(node) : print_own(node);
  }
}

}  // namespace heddle::codegen
