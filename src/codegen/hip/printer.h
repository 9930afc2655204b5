#pragma once

#include "codegen/gpu_printer.h"

namespace heddle::codegen {

/// The HIP dialect, for a kernel whose maths functions have been expanded.
class HipPrinter final : public GpuPrinter {
 public:
  HipPrinter(const ir::Kernel& kernel, const Target& target)
      : GpuPrinter(kernel), width_(target.subgroup_size) {}
  std::string print();

 private:
  static std::string_view prelude();

  void print_own(const ir::Node& node) override;
  std::string math_function(ir::Op op, DType dtype) override;
  std::string integer_division(ir::Op op, DType dtype, const std::string& a,
                               const std::string& b) override;

  void print_fence(const char* order, const char* scope);
  void print_barrier(const char* instruction, const char* scope);
  void print_atomic(const ir::Node& node);
  void print_subgroup_reduce(const ir::Node& node);
  void print_matrix_product(const ir::Node& node);

  int width_;
};

}  // namespace heddle::codegen
