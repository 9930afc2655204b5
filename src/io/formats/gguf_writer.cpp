#include "io/formats/gguf_writer.h"

#include <ranges>

#include "base/math.h"
#include "io/atomic_file.h"
#include "io/formats/gguf.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

GgufValueType value_type_of(const Json& value) {
  if (value.is_number_unsigned()) return GgufValueType::u32;
  if (value.is_number_integer()) return GgufValueType::i32;
  if (value.is_number()) return GgufValueType::f32;
  if (value.is_boolean()) return GgufValueType::boolean;
  return value.is_array() ? GgufValueType::array : GgufValueType::string;
}

void append_text(std::string& header, const std::string& text) {
  header += bytes_of_number<std::uint64_t>(text.size());
  header += text;
}

void append_value(std::string& header, GgufValueType type, const Json& value) {
  if (type == GgufValueType::string)
    return append_text(header, value.get_ref<const std::string&>());
  if (type != GgufValueType::array) {
    header += type == GgufValueType::boolean ? bytes_of_number(value.get<bool>())
              : type == GgufValueType::f32   ? bytes_of_number(value.get<float>())
                                             : bytes_of_number(value.get<std::uint32_t>());
    return;
  }
  const GgufValueType each = value.empty() ? GgufValueType::string : value_type_of(value[0]);
  header += bytes_of_number(each) + bytes_of_number<std::uint64_t>(value.size());
  for (const Json& item : value) append_value(header, each, item);
}

std::int64_t stored_size(const LazyGgufTensor& tensor) {
  return element_count(tensor.shape) / tensor.type->block_elements * tensor.type->block_bytes;
}

std::string gguf_header(const Json& metadata, const std::vector<LazyGgufTensor>& tensors) {
  std::string header = std::string(kGgufSignature) + bytes_of_number<std::uint32_t>(3) +
                       bytes_of_number<std::uint64_t>(tensors.size()) +
                       bytes_of_number<std::uint64_t>(metadata.size());
  for (const auto& item : metadata.items()) {
    append_text(header, item.key());
    header += bytes_of_number(value_type_of(item.value()));
    append_value(header, value_type_of(item.value()), item.value());
  }
  std::int64_t offset = 0;
  for (const LazyGgufTensor& tensor : tensors) {
    append_text(header, tensor.name);
    header += bytes_of_number(static_cast<std::uint32_t>(tensor.shape.size()));
    for (std::size_t axis = tensor.shape.size(); axis-- > 0;)
      header += bytes_of_number(tensor.shape[axis]);
    header += bytes_of_number(tensor.type->number) + bytes_of_number(offset);
    offset += round_up(stored_size(tensor), kGgufAlignment);
  }
  return header;
}

}  // namespace

void save_gguf(const std::string& path, const Json& metadata,
               const std::vector<LazyGgufTensor>& tensors) {
  reading("cannot write " + path, [&] {
    AtomicFile file(path);
    const auto write_aligned = [&](std::string_view bytes) {
      file.write(bytes);
      file.write(std::string(round_up(file.position(), kGgufAlignment) - file.position(), '\0'));
    };
    write_aligned(gguf_header(metadata, tensors));
    for (const LazyGgufTensor& tensor : tensors) {
      const Bytes bytes = reading("tensor " + quote(tensor.name), tensor.bytes);
      if (bytes.size() != stored_size(tensor))
        fail<InternalError>("gguf: tensor {} has {} bytes", tensor.name, bytes.size());
      write_aligned(bytes.view);
    }
    file.commit();
  });
}

}  // namespace heddle::io
