#include "io/formats/numpy.h"

#include <algorithm>

#include "io/formats/npy_header.h"
#include "io/formats/strided.h"
#include "io/formats/zip_writer.h"
#include "io/json.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

constexpr std::string_view kNpySuffix = ".npy";

Strides column_major_strides(const Shape& shape) {
  Strides strides = contiguous_strides({shape.rbegin(), shape.rend()});
  std::ranges::reverse(strides);
  return strides;
}

Entry read_array(const SharedSource& file) {
  const NpyHeader header = read_npy_header(*file);
  const Shape& shape = header.shape;
  if (!header.dtype) return {{.shape = shape, .stored_type = header.type, .readable = false}};
  const std::int64_t extra = file->size() - header.size - byte_count(*header.dtype, shape);
  HEDDLE_REQUIRE(extra <= 0, "{} bytes follow the array; to keep several in a file, use np.savez",
                 extra);
  return strided_entry(
      {file, header.size, *header.dtype, shape,
       header.fortran_order ? column_major_strides(shape) : contiguous_strides(shape),
       header.big_endian});
}

std::string npy_header_of(const LazyTensor& tensor) {
  return reading("tensor " + quote(tensor.name),
                 [&] { return format_npy_header(tensor.dtype, tensor.shape); });
}

}  // namespace

Contents read_npy(const Bytes& file) {
  Contents contents;
  contents.add("", read_array(std::make_shared<MappedSource>(file)));
  return contents;
}

Contents read_npz(const ZipMembers& members) {
  Contents contents;
  for (const auto& [name, member] : members) {
    if (!name.ends_with(kNpySuffix)) continue;
    contents.add(name.substr(0, name.size() - kNpySuffix.size()),
                 reading(quote(name), [&file = member] { return read_array(file); }));
  }
  HEDDLE_REQUIRE(members.empty() || !contents.tensors.empty(),
                 "this zip archive is neither NumPy's nor PyTorch's; unpack it to reach {}",
                 quote(members.begin()->first));
  return contents;
}

void write_npy(AtomicFile& file, const std::vector<LazyTensor>& tensors) {
  HEDDLE_REQUIRE(tensors.size() == 1, ".npy holds one tensor, not {}; use .npz", tensors.size());
  file.write(npy_header_of(tensors[0]));
  file.write(tensors[0].elements().view);
}

void write_npz(AtomicFile& file, const std::vector<LazyTensor>& tensors) {
  std::vector<NewZipMember> members;
  members.reserve(tensors.size());
  for (const LazyTensor& tensor : tensors) {
    members.push_back({tensor.name + std::string(kNpySuffix), npy_header_of(tensor),
                       byte_count(tensor.dtype, tensor.shape), tensor.elements});
  }
  write_zip(file, members);
}

}  // namespace heddle::io
