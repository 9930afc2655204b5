#include "tensor/operators/gemm_record.h"

#include <heddle/blas.h>

#include "tensor/operators/library.h"
#include "tensor/queue.h"

namespace heddle::tensors {

void queue_gemm(const char* name, const Tensor& out, const Tensor& a, const Tensor& b,
                const Tensor& bias) {
  Record record = library_record(
      name, {out}, {a, b, bias}, [](const Stream& stream, Views writes, Views reads) {
        blas::gemm(stream, writes[0], reads[0], reads[1], {.bias = reads[2]});
      });
  if (out.numel() > 0) queue_of(out).submit(std::move(record));
}

}  // namespace heddle::tensors
