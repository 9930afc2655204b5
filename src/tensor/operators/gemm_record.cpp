#include "tensor/operators/gemm_record.h"

#include <atomic>

#include <heddle/tensor/numerical_checks.h>
#include <heddle/tensor/products.h>

#include "tensor/operators/library.h"
#include "tensor/queue.h"

namespace heddle {
namespace {
std::atomic<bool> is_tf32_allowed = false;
}  // namespace

bool allows_tf32() { return is_tf32_allowed; }
void set_allow_tf32(bool allowed) { is_tf32_allowed = allowed; }

}  // namespace heddle

namespace heddle::tensors {

blas::Options product_options() {
  // The CPU has no tf32 to check a product against.
  return {.tf32 = allows_tf32() && !numerical_checks().against_cpu};
}

void queue_gemm(const char* name, const Tensor& out, const Tensor& a, const Tensor& b,
                const Tensor& bias) {
  Record record = library_record(name, {out}, {a, b, bias}, {});
  record.call = GemmCall{product_options().tf32};
  if (out.numel() > 0) queue_of(out).submit(std::move(record));
}

}  // namespace heddle::tensors
