#include <heddle/data/images.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>

#include "base/text.h"
#include "data/access.h"
#include "data/images/pixels.h"
#include "data/interruptions.h"
#include "data/source.h"
#include "data/text_file.h"
#include "data/values.h"
#include "io/quote.h"

namespace heddle::data {
namespace images {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 5> kReadEndings{".png", ".jpg", ".jpeg", ".jpe", ".jfif"};
constexpr std::array<std::string_view, 12> kOtherImageEndings{".avif", ".bmp", ".gif",  ".heic",
                                                              ".heif", ".jp2", ".jxl",  ".pgm",
                                                              ".ppm",  ".tif", ".tiff", ".webp"};

/// What a folder holds, in order, without what systems and archivers leave there.
std::vector<fs::directory_entry> visible_entries(const fs::path& folder) {
  std::vector<fs::directory_entry> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && name != "__MACOSX" && name != "__pycache__" && name != "@eaDir")
      entries.push_back(entry);
  }
  std::ranges::sort(entries);
  return entries;
}

/// A link that leads nowhere may be a class, or many images, on a disk that is away.
bool is_folder(const fs::directory_entry& entry) {
  if (entry.is_symlink() && !entry.exists())
    fail<IoError>("{}: the link leads nowhere", entry.path().string());
  return entry.is_directory();
}

class FolderSource : public Source {
 public:
  FolderSource(const std::string& root, const ImageOptions& options, std::vector<std::string> given)
      : classes(std::move(given)), options_(options) {
    require_sound(options);
    try {
      find_images(root);
    } catch (const fs::filesystem_error& error) {
      fail<IoError>("cannot list {}: {}", error.path1().empty() ? root : error.path1().string(),
                    error.code().message());
    }
  }

  std::int64_t size() const override { return std::ssize(images_); }
  Sample read(std::int64_t index, std::uint64_t /*key*/) const override {
    return {{"image", read_image(images_[index].path, options_)}, {"label", images_[index].label}};
  }
  std::string origin(std::int64_t index) const override { return images_[index].path; }

  std::vector<std::string> classes;

 private:
  struct Image {
    std::string path;
    std::int64_t label;
  };

  void find_images(const std::string& root) {
    std::map<std::string, fs::path> folders;
    for (const fs::directory_entry& entry : visible_entries(root)) {
      if (is_folder(entry)) folders.emplace(entry.path().filename(), entry.path());
    }
    const bool are_given = !classes.empty();
    for (const auto& [name, folder] : folders) {
      if (!are_given) classes.push_back(name);
    }
    const auto repeated = repeated_name({classes.begin(), classes.end()});
    HEDDLE_REQUIRE(!repeated, "{}: the classes have {} twice", root, io::quote(*repeated));
    for (std::int64_t label = 0; label < std::ssize(classes); ++label) {
      const auto folder = folders.extract(classes[label]);
      const std::size_t before = images_.size();
      if (folder) add_images(folder.mapped(), label);
      HEDDLE_REQUIRE(are_given || images_.size() > before,
                     "{}: the class has no PNG or JPEG file; remove it, or give the classes",
                     folder.mapped().string());
    }
    HEDDLE_REQUIRE(folders.empty(), "{}: the folder {} is not among the classes", root,
                   io::quote(folders.begin()->first));
    HEDDLE_REQUIRE(!images_.empty(), "{}: there are no subfolders of images, one for each class",
                   root);
  }

  void add_images(const fs::path& folder, std::int64_t label) {
    const fs::path real = fs::canonical(folder);
    HEDDLE_REQUIRE(std::ranges::count(entered_, real) == 0,
                   "{}: the link leads back to a folder that holds it", folder.string());
    entered_.push_back(real);
    for (const fs::directory_entry& entry : visible_entries(folder)) {
      interruptions_.poll();
      const std::string ending = lowered(entry.path().extension().string());
      if (is_folder(entry)) {
        add_images(entry.path(), label);
      } else if (std::ranges::count(kReadEndings, ending) > 0 && entry.is_regular_file()) {
        images_.push_back({entry.path(), label});
      } else {
        HEDDLE_REQUIRE(std::ranges::count(kOtherImageEndings, ending) == 0,
                       "{}: only PNG and JPEG are read; convert the image, or remove it",
                       entry.path().string());
      }
    }
    entered_.pop_back();
  }

  ImageOptions options_;
  std::vector<Image> images_;
  std::vector<fs::path> entered_;
  Interruptions interruptions_;
};

}  // namespace
}  // namespace images

// The path is made absolute, as images are read later, and the process may change its folder.
ImageFolder::ImageFolder(const std::string& path, const ImageOptions& options,
                         const std::vector<std::string>& classes)
    : Dataset(std::make_shared<images::FolderSource>(
          path.empty() ? path : std::filesystem::absolute(path).string(), options, classes)),
      classes_(static_cast<const images::FolderSource&>(*Access::source(*this)).classes) {}

}  // namespace heddle::data
