// Owners of libzip's objects.
#pragma once

#include <zip.h>

#include <memory>

namespace heddle::io {

struct ZipRelease {
  void operator()(zip_t* archive) const { zip_discard(archive); }
  void operator()(zip_file_t* file) const { zip_fclose(file); }
};

template <class Object>
using ZipHandle = std::unique_ptr<Object, ZipRelease>;

struct ZipError : zip_error_t {
  ZipError() : zip_error_t{} { zip_error_init(this); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
  ~ZipError() { zip_error_fini(this); }
};

/// Takes over `source`, which may be null. Gives null, and sets `error`, where it fails.
inline ZipHandle<zip_t> open_zip(zip_source_t* source, int flags, ZipError& error) {
  ZipHandle<zip_t> archive(source ? zip_open_from_source(source, flags, &error) : nullptr);
  if (!archive) zip_source_free(source);
  return archive;
}

}  // namespace heddle::io
