// x86 instructions for the helpers, by the names that gcc and clang give them. A last argument of 4
// asks for the current rounding mode, and a mask of -1 for every lane.
#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "codegen/cpu/prelude.h"

namespace heddle::codegen::cpu {
namespace {

using Builtins = std::vector<Builtin>;

Builtin value(std::string builtin, std::string arguments, std::string_view type = "$T") {
  return {fmt::format("return ({})", type), std::move(builtin), std::move(arguments)};
}

/// The end of a name that 16-byte vectors go without.
std::string width_suffix(Type type) { return type.bytes() == 32 ? "256" : ""; }

Builtins arithmetic(std::string_view name, Type type) {
  const bool full = type.bytes() == 64;
  const std::string lanes = (type.dtype == DType::f32 ? "ps" : "pd") + width_suffix(type);
  if (name == "fma") {
    if (full) return {value("vfmadd" + lanes + "512_mask", "a, b, c, -1, 4")};
    return {value("vfmadd" + lanes, "a, b, c")};
  }
  if (name == "sqrt") {
    if (!full) return {value("sqrt" + lanes, "a")};
    return {value("sqrt" + lanes + "512_mask", "a, a, -1, 4"),
            value("sqrt" + lanes + "512", "a, 4")};
  }
  const int mode = name == "round" ? 8 : name == "floor" ? 9 : 10;
  if (full) return {value("rndscale" + lanes + "_mask", fmt::format("a, {}, a, -1, 4", mode))};
  return {value("round" + lanes, fmt::format("a, {}", mode))};
}

Builtins conversion(std::string_view name, Type type) {
  const bool full = type.bytes() == 64;
  const bool half = type.bytes() == 32;
  const std::string shorts =
      fmt::format("(short __attribute__((vector_size({}))))", type.lanes * 2);
  // gcc converts integers half a register at a time; clang, which lacks these, does not.
  if (name == "widen" && full) return {value("pmovzxwd512_mask", shorts + "h, ($B){0}, -1", "$W")};
  if (name == "widen" && half) return {value("pmovzxwd256", shorts + "h", "$W")};
  if (name == "narrow" && full) {
    return {value("pmovdw512_mask", "($B)w, " + shorts + "($H){0}, -1", "$H")};
  }
  if (name == "from_f16") {
    if (full) return {value("vcvtph2ps512_mask", shorts + "h, ($F){0}, -1, 4")};
    if (half) return {value("vcvtph2ps256", shorts + "h")};
    return {value("vcvtph2ps", "(short __attribute__((vector_size(16)))){h[0], h[1], h[2], h[3]}")};
  }
  if (name == "to_f16") {
    if (full) return {value("vcvtps2ph512_mask", "x, 0, " + shorts + "($H){0}, -1", "$H")};
    if (half) return {value("vcvtps2ph256", "x, 0", "$H")};
  }
  return {};
}

Builtins masked_access(bool load, Type type, InstructionSet set) {
  const int size = size_of(type.dtype);
  if (set == InstructionSet::avx512) {
    const std::string name = fmt::format(
        "dqu{}i{}_mask", "qhsd"[std::countr_zero(static_cast<unsigned>(size))], 8 * type.bytes());
    if (load) return {value("load" + name, "p, ($I){0}, @bits.B(m)")};
    return {{"", "store" + name, "p, ($I)v, @bits.B(m)"}};
  }
  if (size < 4) return {};
  const std::string name = (size == 4 ? "d" : "q") + width_suffix(type);
  if (load) return {value("maskload" + name, "p, __builtin_convertvector(m, $I)")};
  return {{"", "maskstore" + name, "p, __builtin_convertvector(m, $I), ($I)v"}};
}

Builtins indexed_access(std::string_view name, Type type, InstructionSet set) {
  const int size = size_of(type.dtype);
  const int index_size = name.ends_with("i32") ? 4 : 8;
  const int widest = type.lanes * std::max(size, index_size);
  if (size < 4 || widest != vector_bytes(set)) return {};
  const char index = index_size == 4 ? 's' : 'd';
  const bool gather = name.starts_with("gather");
  if (set == InstructionSet::avx512) {
    const std::string kind = fmt::format("{}iv{}", index, size == 4 ? "16si" : "8di");
    if (gather) return {value("gather" + kind, "($I){0}, p, x, @bits.B(m), $S")};
    return {{"", "scatter" + kind, "p, @bits.B(m), x, ($I)v, $S"}};
  }
  if (!gather) return {};
  const std::string arguments = "($I){0}, p, x, __builtin_convertvector(m, $I), $S";
  const char* kind = size == 8 ? "4di" : index_size == 4 ? "8si" : "4si256";
  const auto letter = [](int bytes) { return bytes == 4 ? 'd' : 'q'; };
  return {value(fmt::format("gather{}iv{}", index, kind), arguments),
          value(fmt::format("gather{}_{}256", letter(index_size), letter(size)), arguments)};
}

}  // namespace

Builtins find_builtins(std::string_view name, Type type, InstructionSet set) {
  if (type.bytes() < 16) return {};
  if (name == "bits") {
    if (type.bytes() == 64) return {value("cvtd2mask512", "m", "u16")};
    return {value("movmskps" + width_suffix(type), "($F)m", "u32")};
  }
  if (set == InstructionSet::portable) return {};
  if (name == "fma" || name == "sqrt" || name == "floor" || name == "ceil" || name == "round") {
    return arithmetic(name, type);
  }
  if (name == "permute") {
    if (type.bytes() == 32) return {value("permvarsf256", "a, x")};
    return {value("permvarsf512_mask", "a, x, a, -1"), value("permvarsf512", "a, x")};
  }
  if (name.ends_with("_masked")) return masked_access(name == "load_masked", type, set);
  if (name.starts_with("gather") || name.starts_with("scatter")) {
    return indexed_access(name, type, set);
  }
  return conversion(name, type);
}

}  // namespace heddle::codegen::cpu
