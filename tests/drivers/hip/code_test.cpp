// What the stand-in cannot show: the instructions that AMD's compiler makes of our source.
#include <amd_comgr/amd_comgr.h>
#include <dlfcn.h>
#include <elf.h>

#include <cstring>

#include "kernel/common.h"
#include "support/hiprtc.h"

namespace heddle::kernel {
namespace {

using testing::ContainsRegex;

std::string section_of(const std::string& elf, std::string_view name) {
  const auto read = [&]<class T>(T value, std::size_t offset) {
    std::memcpy(&value, &elf.at(offset), sizeof value);
    return value;
  };
  const auto header = read(Elf64_Ehdr{}, 0);
  const auto section = [&](int i) {
    return read(Elf64_Shdr{}, header.e_shoff + i * sizeof(Elf64_Shdr));
  };
  for (int i = 0; i < header.e_shnum; ++i) {
    if (&elf.at(section(header.e_shstrndx).sh_offset + section(i).sh_name) == name)
      return elf.substr(section(i).sh_offset, section(i).sh_size);
  }
  return "";
}

/// By comgr, the library beside hiprtc that does its compiling.
std::string disassemble(const std::string& code, const std::string& architecture) {
  const auto path = std::filesystem::path(HEDDLE_TEST_HIPRTC).replace_filename("libamd_comgr.so");
  void* comgr = dlopen(path.c_str(), RTLD_NOW);
#define HEDDLE_COMGR(function) reinterpret_cast<decltype(&function)>(dlsym(comgr, #function))
  struct Listing {
    std::string bytes;
    std::string text;
  } listing{section_of(code, ".text")};
  amd_comgr_disassembly_info_t info{};
  HEDDLE_COMGR(amd_comgr_create_disassembly_info)(
      ("amdgcn-amd-amdhsa--" + architecture).c_str(),
      [](std::uint64_t from, char* to, std::uint64_t size, void* data) -> std::uint64_t {
        return static_cast<Listing*>(data)->bytes.copy(to, size, from);
      },
      [](const char* line, void* data) { static_cast<Listing*>(data)->text.append(line) += '\n'; },
      [](std::uint64_t, void*) {}, &info);
  for (std::uint64_t at = 0, size = 4; at < listing.bytes.size(); at += size) {
    if (HEDDLE_COMGR(amd_comgr_disassemble_instruction)(info, at, &listing, &size) != 0) break;
  }
  HEDDLE_COMGR(amd_comgr_destroy_disassembly_info)(info);
  return listing.text;
}

class AmdCode : public testing::TestWithParam<std::string> {
 protected:
  static bool wide() { return GetParam() != "gfx1100"; }
  static std::string code_of(const auto& kernel) {
    return drivers::hip::Compiler(HEDDLE_TEST_HIPRTC, GetParam())
        .compile(kernel.source(named_target(GetParam())));
  }
  static std::string listing_of(const auto& kernel) {
    return disassemble(code_of(kernel), GetParam());
  }
};

TEST_P(AmdCode, MultipliesTilesWithMatrixInstructions) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Kernel product{"product", {.block = 64}, [=](InOutView<float, 2> x) {
                           const SharedTile tile = make_shared_tile(dtype, 32, 32);
                           const Tile sums(32, 32);
                           load_tile(tile, x, 0, 0);
                           sums.add_product(tile, transposed(tile));
                           sums.store(x, 0, 0);
                         }};
    EXPECT_THAT(listing_of(product),
                ContainsRegex(std::string(wide() ? "v_mfma" : "v_wmma") + "_f32_16x16x16_?" +
                              std::string(to_string(dtype))));
  }
}

TEST_P(AmdCode, RoundsToF32BeforeF16) {
  const Kernel narrow{"narrow", [](In<float> x, InOut<Half> y) {
                        const auto i = global_index();
                        y[i] = cast<Half>(x[i] * x[0]) * y[i] + y[0];
                      }};
  EXPECT_THAT(listing_of(narrow), AllOf(ContainsRegex("v_cvt_f16_f32"),
                                        Not(ContainsRegex("_mix(lo|hi)_|v_(fma|fmac|mad)_f16"))));
}

TEST_P(AmdCode, KeepsSubnormalsAndDividesExactly) {
  const Kernel quotient{"quotient", [](InOut<float> x) { x[global_index()] = x[0] / x[1]; }};
  // Bits 16 to 19 of the descriptor's COMPUTE_PGM_RSRC1, at byte 48, say that no float is flushed.
  EXPECT_EQ(section_of(code_of(quotient), ".rodata").at(50) & 15, 15);
  EXPECT_THAT(listing_of(quotient), ContainsRegex("v_div_fixup_f32"));
}

TEST_P(AmdCode, ConvertsFp8AndAddsFloatsWithoutTheInstructionsThatDiffer) {
  const Kernel total{
      "total", [](InOut<float> x) {
        x.atomic_add(0, Val<float>(cast(cast(x[global_index()], DType::f8_e4m3), DType::f32)));
      }};
  EXPECT_THAT(listing_of(total), AllOf(ContainsRegex("global_atomic_cmpswap"),
                                       Not(ContainsRegex("atomic_add_f32|fp8"))));
}

TEST_P(AmdCode, AnAcquireOfSharedMemoryCoversBuffersToo) {
  const auto acquiring = [](MemoryOrder order) {
    return Kernel{"acquire", [=](InOut<int> x) {
                    const Shared<int> flag(1);
                    const auto seen = flag.atomic_add(0, x[0], {order, Scope::device});
                    x[global_index()] = x[seen];
                  }};
  };
  const auto invalidates = ContainsRegex("buffer_(wbinvl1|inv|gl0_inv)");
  EXPECT_THAT(listing_of(acquiring(MemoryOrder::acquire)), invalidates);
  EXPECT_THAT(listing_of(acquiring(MemoryOrder::relaxed)), Not(invalidates));
}

TEST_P(AmdCode, MovesAlignedVectorsWhole) {
  const Kernel copy{"copy", [](In<Half> x, Out<Half> y) {
                      y.store(global_index() * 8, x.load<8>(global_index() * 8));
                    }};
  EXPECT_THAT(listing_of(copy), AllOf(ContainsRegex("global_load_(dwordx4|b128)"),
                                      ContainsRegex("global_store_(dwordx4|b128)")));
}

INSTANTIATE_TEST_SUITE_P(, AmdCode, testing::ValuesIn(test::kAmdArchitectures),
                         [](const auto& about) { return about.param; });

TEST(Hiprtc, FailuresNameTheirCause) {
  using drivers::hip::Compiler;
  EXPECT_THAT([] { Compiler(HEDDLE_TEST_HIPRTC, "gfx90a").compile("int x = y;"); },
              test::fails_with<DeviceError>("for gfx90a: error: use of undeclared identifier 'y'"));
  EXPECT_THAT([] { Compiler("/absent/libhiprtc.so", "gfx90a"); },
              test::fails_with<DeviceError>("cannot load ROCm's compiler: /absent/libhiprtc.so"));
  EXPECT_THAT(
      [] { Compiler("libm.so.6", "gfx90a"); },
      test::fails_with<DeviceError>("lacks hiprtcCreateProgram; install ROCm 6.3 or later"));
}

}  // namespace
}  // namespace heddle::kernel
