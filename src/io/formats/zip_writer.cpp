#include "io/formats/zip_writer.h"

#include <algorithm>
#include <cerrno>
#include <deque>
#include <exception>

#include "io/formats/zip_handles.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

/// Something that libzip reads or writes through a callback, which no exception may leave.
class ZipEndpoint {
 public:
  explicit ZipEndpoint(std::exception_ptr& thrown) : thrown_(thrown) {}
  virtual ~ZipEndpoint() = default;

  zip_source_t* source(ZipError& error) { return zip_source_function_create(call, this, &error); }

 protected:
  virtual std::int64_t run(zip_source_cmd_t command, void* data, std::uint64_t size) = 0;

  ZipError error_;

 private:
  static zip_int64_t call(void* context, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& self = *static_cast<ZipEndpoint*>(context);
    if (command == ZIP_SOURCE_ERROR) return zip_error_to_data(&self.error_, data, size);
    try {
      return self.run(command, data, size);
    } catch (...) {
      self.thrown_ = std::current_exception();
      zip_error_set(&self.error_, ZIP_ER_INTERNAL, 0);
      return -1;
    }
  }

  std::exception_ptr& thrown_;
};

/// An archive that does not exist yet.
class ArchiveOutput final : public ZipEndpoint {
 public:
  ArchiveOutput(std::exception_ptr& thrown, AtomicFile& file) : ZipEndpoint(thrown), file_(file) {}

 private:
  std::int64_t run(zip_source_cmd_t command, void* data, std::uint64_t size) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:
        zip_error_set(&error_, ZIP_ER_READ, ENOENT);
        return -1;
      case ZIP_SOURCE_WRITE:
        file_.write({static_cast<const char*>(data), size});
        end_ = std::max(end_, file_.position());
        return static_cast<std::int64_t>(size);
      case ZIP_SOURCE_TELL_WRITE:
        return file_.position();
      case ZIP_SOURCE_SEEK_WRITE: {
        const auto to = zip_source_seek_compute_offset(file_.position(), end_, data, size, &error_);
        if (to < 0) return -1;
        file_.seek(to);
        return 0;
      }
      default:
        return 0;
    }
  }

  AtomicFile& file_;
  std::int64_t end_ = 0;
};

class MemberInput final : public ZipEndpoint {
 public:
  MemberInput(std::exception_ptr& thrown, const NewZipMember& member)
      : ZipEndpoint(thrown), member_(member) {}

 private:
  std::int64_t run(zip_source_cmd_t command, void* data, std::uint64_t size) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_STAT: {
        auto& stat = *static_cast<zip_stat_t*>(data);
        stat.size = member_.head.size() + member_.body_size;
        stat.valid |= ZIP_STAT_SIZE;
        return sizeof stat;
      }
      case ZIP_SOURCE_OPEN:
        head_ = member_.head;
        body_ = member_.body();
        return 0;
      case ZIP_SOURCE_READ: {
        std::string_view& unread = head_.empty() ? body_.view : head_;
        const std::size_t count = unread.copy(static_cast<char*>(data), size);
        unread.remove_prefix(count);
        return static_cast<std::int64_t>(count);
      }
      case ZIP_SOURCE_CLOSE:
        body_ = {};
        return 0;
      default:
        return 0;
    }
  }

  const NewZipMember& member_;
  std::string_view head_;
  Bytes body_;
};

void add_member(zip_t* archive, const std::string& name, MemberInput& input) {
  constexpr int kFirstOfJanuary1980 = 1 << 5 | 1;
  HEDDLE_REQUIRE(
      name.size() <= UINT16_MAX && name.find('\0') == name.npos && !name.starts_with("__MACOSX/"),
      "an archive cannot hold the name {}", quote(name));
  ZipError error;
  zip_source_t* source = input.source(error);
  const std::int64_t index = zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  HEDDLE_REQUIRE(index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
                     zip_file_set_dostime(archive, index, 0, kFirstOfJanuary1980, 0) == 0,
                 "cannot add {} to the archive: {}", quote(name), zip_strerror(archive));
}

}  // namespace

void write_zip(AtomicFile& file, const std::vector<NewZipMember>& members) {
  // libzip writes nothing for an empty archive, which is a directory's end with all counts zero.
  if (members.empty()) return file.write("PK\5\6" + std::string(18, '\0'));
  std::exception_ptr thrown;
  ArchiveOutput output(thrown, file);
  std::deque<MemberInput> inputs;
  ZipError error;
  ZipHandle<zip_t> archive = open_zip(output.source(error), ZIP_CREATE, error);
  HEDDLE_REQUIRE(archive, "cannot start an archive: {}", zip_error_strerror(&error));
  for (const NewZipMember& member : members)
    add_member(archive.get(), member.name, inputs.emplace_back(thrown, member));
  // This writes everything, and frees the archive only if it succeeds.
  if (zip_close(archive.get()) == 0) std::ignore = archive.release();
  if (thrown) std::rethrow_exception(thrown);
  HEDDLE_REQUIRE(!archive, "cannot finish the archive: {}", zip_strerror(archive.get()));
}

}  // namespace heddle::io
