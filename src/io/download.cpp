#include "io/download.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "base/fail.h"
#include "base/files.h"

namespace heddle::io {
namespace {

namespace fs = std::filesystem;

constexpr int kAttempts = 3;

class OutputFile {
 public:
  explicit OutputFile(const fs::path& path) : path_(path) {
    fs::create_directories(path.parent_path());
    descriptor_ = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    check(descriptor_ >= 0);
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() { close(descriptor_); }

  /// Waits until no one else holds the file, and holds it until destruction.
  void lock() const {
    while (flock(descriptor_, LOCK_EX) != 0) check(errno == EINTR);
  }

  void write(std::int64_t position, std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), position);
      check(count >= 0 || errno == EINTR);
      if (count < 0) continue;
      bytes.remove_prefix(count);
      position += count;
    }
  }

  std::int64_t size() const { return lseek(descriptor_, 0, SEEK_END); }
  void clear() const { check(ftruncate(descriptor_, 0) == 0); }
  void sync() const { check(fsync(descriptor_) == 0); }

 private:
  void check(bool succeeded) const {
    if (succeeded) return;
    fail<IoError>("cannot write {}: {}", path_, std::generic_category().message(errno));
  }

  std::string path_;
  int descriptor_ = -1;
};

std::string sha256_of(const fs::path& path) {
  const MappedFile file(path);
  std::array<unsigned char, 32> digest{};
  if (EVP_Digest(file.data(), file.size(), digest.data(), nullptr, EVP_sha256(), nullptr) != 1) {
    fail<IoError>("download: OpenSSL could not hash {}", path.string());
  }
  std::string text;
  for (const unsigned char byte : digest) text += fmt::format("{:02x}", byte);
  return text;
}

void receive_rest(HttpClient& client, const RemoteFile& file, const OutputFile& output,
                  const std::function<void(std::int64_t)>& on_progress) {
  // Without a hash, nothing would show that the old bytes belong with the new.
  if (file.sha256.empty() || output.size() > file.size) output.clear();
  if (output.size() == file.size) return;
  const HttpResponse response =
      client.get(file.url, output.size(), [&](std::int64_t position, std::string_view bytes) {
        const std::int64_t end = position + std::ssize(bytes);
        if (end > file.size) {
          fail<IoError>("download: {} is longer than the {} bytes announced", file.url, file.size);
        }
        output.write(position, bytes);
        if (end < file.size) on_progress(end);
      });
  if (response.status != 200 && response.status != 206) {
    fail<IoError>("download: {} gave HTTP {}", file.url, response.status);
  }
  if (output.size() != file.size) {
    fail<NetworkError>("{} ended after {} of {} bytes", file.url, output.size(), file.size);
  }
}

}  // namespace

void download(HttpClient& client, const RemoteFile& file, const fs::path& target,
              const fs::path& lock, const std::function<void(std::int64_t)>& on_progress) {
  const OutputFile turn(lock);
  turn.lock();
  if (fs::exists(target) && std::cmp_equal(fs::file_size(target), file.size)) return;

  const fs::path partial = target.string() + ".incomplete";
  const OutputFile output(partial);
  for (int attempt = 1;; ++attempt) {
    try {
      receive_rest(client, file, output, on_progress);
    } catch (const NetworkError&) {
      if (attempt == kAttempts) throw;
      continue;
    }
    if (file.sha256.empty() || sha256_of(partial) == file.sha256) break;
    output.clear();
    if (attempt == kAttempts) {
      fail<IoError>("download: {} does not have the SHA-256 that was announced", file.url);
    }
  }
  output.sync();
  fs::rename(partial, target);
  on_progress(file.size);
}

}  // namespace heddle::io
