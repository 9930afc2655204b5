#include <heddle/kernel/bits.h>

#include "ir/emitter.h"
#include "kernel/builder.h"

namespace heddle::kernel::detail {

Handle rotate(const Input& value, const Input& count, bool left) {
  const Location at = count.where;
  const Value x(convert(value, std::nullopt));
  const Value given(convert(count, std::nullopt));
  if (!is_integer(x.dtype()) || !is_integer(given.dtype()))
    Builder::current().fail_at(at, "a rotation takes integers");
  // Unsigned, so that zeros are shifted in. Shifts take their counts modulo the width.
  const DType bits_type = ir::bits_of(x.dtype());
  const Value bits = kernel::cast({x, at}, bits_type);
  const Value forward = kernel::cast({given, at}, bits_type);
  const Value back = -forward;
  const Value high = bits << (left ? forward : back);
  const Value low = bits >> (left ? back : forward);
  return kernel::cast({high | low, at}, x.dtype()).handle();
}

}  // namespace heddle::kernel::detail
