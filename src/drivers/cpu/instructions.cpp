#include "drivers/cpu/instructions.h"

#include <sys/utsname.h>

#include <array>
#include <cstring>
#include <string_view>

#include "base/fail.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace heddle::drivers::cpu {
namespace {

/// Such as "cpu Linux x86_64".
std::string platform_words() {
  utsname system{};
  uname(&system);
  return fmt::format("cpu {} {}", static_cast<const char*>(system.sysname),
                     static_cast<const char*>(system.machine));
}

#ifdef __x86_64__

// The levels x86-64-v3 and x86-64-v4. "ymm" and "zmm" say that the system saves those registers.
constexpr std::string_view kLevel3 =
    " sse3 ssse3 sse4.1 sse4.2 cx16 lahf popcnt avx avx2 bmi bmi2 f16c fma lzcnt movbe ymm";
constexpr std::string_view kLevel4 = " avx512f avx512bw avx512cd avx512dq avx512vl zmm";

struct Cpuid {
  Cpuid(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d); }
  unsigned a = 0, b = 0, c = 0, d = 0;
};

/// Such as "GenuineIntel-6-143".
std::string model_word() {
  const Cpuid vendor(0, 0);
  const std::array parts{vendor.b, vendor.d, vendor.c};
  std::string name(sizeof parts, ' ');
  std::memcpy(name.data(), parts.data(), sizeof parts);
  std::erase_if(name, [](char c) { return c <= ' '; });
  const unsigned version = Cpuid(1, 0).a;
  return fmt::format("{}-{}-{}", name, (version >> 8 & 15) + (version >> 20 & 255),
                     (version >> 4 & 15) + (version >> 12 & 240));
}

/// The extensions that a compiler may use unasked. They come from the processor, as the compiler's
/// do: a virtual machine can hide some of its model's.
std::string extension_words() {
  std::string words;
  const auto add = [&](unsigned bits, std::initializer_list<std::pair<int, const char*>> names) {
    for (const auto& [bit, name] : names) {
      if ((bits >> bit & 1) != 0) words += fmt::format(" {}", name);
    }
  };
  const Cpuid first(1, 0);
  const Cpuid seventh(7, 0);
  const Cpuid later(7, 1);
  // clang-format off
  add(first.c, {{0, "sse3"}, {1, "pclmul"}, {9, "ssse3"}, {12, "fma"}, {13, "cx16"}, {19, "sse4.1"},
                {20, "sse4.2"}, {22, "movbe"}, {23, "popcnt"}, {28, "avx"}, {29, "f16c"}});
  add(seventh.b, {{3, "bmi"}, {5, "avx2"}, {8, "bmi2"}, {16, "avx512f"}, {17, "avx512dq"},
                  {19, "adx"}, {21, "avx512ifma"}, {28, "avx512cd"}, {30, "avx512bw"},
                  {31, "avx512vl"}});
  add(seventh.c, {{1, "avx512vbmi"}, {6, "avx512vbmi2"}, {8, "gfni"}, {10, "vpclmulqdq"},
                  {11, "avx512vnni"}, {12, "avx512bitalg"}, {14, "avx512vpopcntdq"}});
  add(seventh.d, {{8, "avx512vp2intersect"}, {23, "avx512fp16"}});
  add(later.a, {{3, "raoint"}, {4, "avxvnni"}, {5, "avx512bf16"}, {7, "cmpccxadd"},
                {23, "avxifma"}});
  add(later.d, {{4, "avxvnniint8"}, {5, "avxneconvert"}, {10, "avxvnniint16"}, {19, "avx10"},
                {21, "apx"}});
  add(Cpuid(0x80000001, 0).c, {{0, "lahf"}, {5, "lzcnt"}, {6, "sse4a"}, {8, "prefetchw"},
                               {11, "xop"}, {16, "fma4"}, {21, "tbm"}});
  // clang-format on
  constexpr int kHasXgetbv = 27;
  if ((first.c >> kHasXgetbv & 1) != 0) {
    unsigned saved = 0;
    __asm__("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    add(saved, {{2, "ymm"}, {7, "zmm"}, {19, "egpr"}});
  }
  return words;
}

#endif

}  // namespace

std::string machine_instructions() {
#if defined(__x86_64__)
  return platform_words() + extension_words() + ' ' + model_word();
#elif defined(__linux__)
  return fmt::format("{} hwcap-{:x}-{:x}", platform_words(), getauxval(AT_HWCAP),
                     getauxval(AT_HWCAP2));
#else
  return platform_words();
#endif
}

std::string standard_instructions([[maybe_unused]] codegen::InstructionSet set) {
  std::string words = platform_words();
#ifdef __x86_64__
  if (set != codegen::InstructionSet::portable) words += kLevel3;
  if (set == codegen::InstructionSet::avx512) words += kLevel4;
#endif
  return words;
}

}  // namespace heddle::drivers::cpu
