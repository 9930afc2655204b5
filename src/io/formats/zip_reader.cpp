#include "io/formats/zip_reader.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <mutex>

#include "io/formats/contents.h"
#include "io/formats/zip_handles.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

struct OpenArchive {
  Bytes file;
  ZipHandle<zip_t> handle;
  std::mutex mutex;  ///< libzip allows one thread in an archive.
};

/// One pass over a member.
class MemberStream {
 public:
  MemberStream(zip_t* archive, const zip_stat_t& member)
      : name_(member.name), file_(zip_fopen_index(archive, member.index, 0)) {
    HEDDLE_REQUIRE(file_, "cannot read {} from the archive: {}", quote(name_),
                   zip_strerror(archive));
  }

  void read(char* out, std::int64_t count) {
    // zlib counts in 32 bits.
    constexpr std::int64_t kMostAtOnce = 1 << 30;
    while (count > 0) {
      const std::int64_t got = zip_fread(file_.get(), out, std::min(count, kMostAtOnce));
      check(got >= 0);
      HEDDLE_REQUIRE(got > 0, "{} in the archive is shorter than its stated size", quote(name_));
      out += got;
      count -= got;
    }
  }

  void skip(std::int64_t count) {
    std::array<char, 1 << 14> scratch;
    for (; count > 0; count -= std::ssize(scratch))
      read(scratch.data(), std::min(count, std::ssize(scratch)));
  }

  void seek(std::int64_t offset) { check(zip_fseek(file_.get(), offset, SEEK_SET) == 0); }

  /// libzip compares the CRC when a read finds the end.
  void finish() {
    char extra = 0;
    const std::int64_t got = zip_fread(file_.get(), &extra, 1);
    check(got >= 0);
    HEDDLE_REQUIRE(got == 0, "{} in the archive is longer than its stated size", quote(name_));
  }

 private:
  void check(bool succeeded) {
    HEDDLE_REQUIRE(succeeded, "{} in the archive is damaged: {}", quote(name_),
                   zip_file_strerror(file_.get()));
  }

  const char* name_;
  ZipHandle<zip_file_t> file_;
};

class ZipMember final : public Source {
 public:
  // PyTorch writes a CRC of 0 when told to compute none.
  ZipMember(std::shared_ptr<OpenArchive> archive, const zip_stat_t& stat)
      : archive_(std::move(archive)), stat_(stat), verified_(is_stored() && stat.crc == 0) {}

  std::int64_t size() const override { return static_cast<std::int64_t>(stat_.size); }

  Bytes read(std::int64_t offset, std::int64_t count) const override {
    const std::lock_guard lock(archive_->mutex);
    MemberStream stream(archive_->handle.get(), stat_);
    if (verified_ && is_stored()) {
      stream.seek(offset);
    } else {
      stream.skip(offset);
    }
    Bytes bytes = Bytes::make(count, [&](char* out) { stream.read(out, count); });
    if (!verified_) {
      stream.skip(size() - offset - count);
      stream.finish();
      verified_ = true;
    }
    return bytes;
  }

  Bytes peek(std::int64_t count) const override {
    const std::lock_guard lock(archive_->mutex);
    MemberStream stream(archive_->handle.get(), stat_);
    return Bytes::make(count, [&](char* out) { stream.read(out, count); });
  }

  std::int64_t cost(std::int64_t offset, std::int64_t count) const override {
    return is_stored() ? count : offset + count;
  }

 private:
  bool is_stored() const { return stat_.comp_method == ZIP_CM_STORE; }

  std::shared_ptr<OpenArchive> archive_;
  zip_stat_t stat_;
  mutable bool verified_;
};

}  // namespace

ZipMembers read_zip(const Bytes& file) {
  const auto archive = std::make_shared<OpenArchive>();
  archive->file = file;
  ZipError error;
  archive->handle = open_zip(zip_source_buffer_create(file.view.data(), file.size(), 0, &error),
                             ZIP_RDONLY, error);
  zip_t* handle = archive->handle.get();
  HEDDLE_REQUIRE(handle != nullptr, "the zip archive is truncated or damaged: {}",
                 zip_error_code_zip(&error) == ZIP_ER_NOZIP ? "it has no directory at its end"
                                                            : zip_error_strerror(&error));
  ExpansionLimit expansion(file.size());
  ZipMembers members;
  for (std::int64_t i = 0, count = zip_get_num_entries(handle, 0); i < count; ++i) {
    zip_stat_t stat;
    HEDDLE_REQUIRE(zip_stat_index(handle, i, 0, &stat) == 0, "the zip archive is damaged: {}",
                   zip_strerror(handle));
    const std::string name = stat.name;
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    expansion.count(stat.size);
    HEDDLE_REQUIRE(members.emplace(name, std::make_shared<ZipMember>(archive, stat)).second,
                   "the archive holds {} twice", quote(name));
  }
  return members;
}

}  // namespace heddle::io
