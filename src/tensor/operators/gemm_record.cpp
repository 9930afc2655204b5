#include "tensor/operators/gemm_record.h"

#include "tensor/operators/library.h"
#include "tensor/queue.h"

namespace heddle::tensors {

void queue_gemm(const char* name, const Tensor& out, const Tensor& a, const Tensor& b,
                const Tensor& bias) {
  Record record = library_record(name, {out}, {a, b, bias}, {});
  record.call = GemmCall{};
  if (out.numel() > 0) queue_of(out).submit(std::move(record));
}

}  // namespace heddle::tensors
