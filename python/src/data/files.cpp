// The datasets that read files.
#include "files.h"

#include <heddle/data.h>
#include <nanobind/stl/pair.h>

#include "values.h"

namespace heddle::python {
namespace {

using MaybeCount = std::optional<std::int64_t>;
using MaybeText = const std::optional<std::string>&;
using Names = std::vector<std::string>;

template <class Kind, class... Options>
data::Dataset open_dataset(nb::handle path, const Options&... options) {
  const std::string file = to_path(path);
  return without_gil([&]() -> data::Dataset { return Kind(file, options...); });
}

std::optional<char> to_character(const char* name, MaybeText text) {
  if (!text) return {};
  if (text->size() != 1)
    throw ValueError(std::string("CsvDataset: ") + name + " must be one ASCII character");
  return text->front();
}

data::Dataset open_csv(nb::handle path, MaybeText delimiter, MaybeText decimal, MaybeText thousands,
                       MaybeCount skip_rows, MaybeCount skip_footer, const Names& columns,
                       const Names& text_columns, std::optional<bool> quoted, MaybeText encoding) {
  return open_dataset<data::CsvDataset>(
      path, data::CsvOptions{to_character("delimiter", delimiter), to_character("decimal", decimal),
                             to_character("thousands", thousands), skip_rows, skip_footer, columns,
                             text_columns, quoted, encoding.value_or("")});
}

data::Dataset open_sqlite(nb::handle path, MaybeText table, MaybeText query,
                          const nb::list& parameters) {
  data::SqliteOptions options{table.value_or(""), query.value_or("")};
  for (const nb::handle parameter : parameters) {
    const data::Value& value = options.parameters.emplace_back(collatable_value(parameter));
    if (value.is_null() && !parameter.is_none())
      throw nb::type_error("SqliteDataset: each parameter must be None, a number or a str");
  }
  return open_dataset<data::SqliteDataset>(path, options);
}

data::Dataset open_tokens(nb::handle path, std::int64_t length, MaybeCount stride,
                          std::optional<DType> dtype, MaybeCount vocab_size) {
  return open_dataset<data::TokenDataset>(path, length,
                                          data::TokenOptions{stride, dtype, vocab_size});
}

/// The classes are in the file system's bytes, which need not be UTF-8.
std::pair<data::Dataset, std::vector<nb::bytes>> open_images(nb::handle path, int channels,
                                                             std::int64_t max_pixels,
                                                             const nb::list& classes) {
  const std::string root = to_path(path);
  Names given;
  for (const nb::handle name : classes) given.push_back(to_path(name));
  const auto folder =
      without_gil([&] { return data::ImageFolder(root, {channels, max_pixels}, given); });
  std::vector<nb::bytes> found;
  for (const std::string& name : folder.classes()) found.emplace_back(name.data(), name.size());
  return {folder, found};
}

}  // namespace

void bind_data_files(nb::module_& module) {
  module.def("open_jsonl", [](nb::handle path) { return open_dataset<data::JsonlDataset>(path); });
  module.def("open_csv", open_csv, "path"_a, "delimiter"_a.none(), "decimal"_a.none(),
             "thousands"_a.none(), "skip_rows"_a.none(), "skip_footer"_a.none(), "columns"_a,
             "text_columns"_a, "quoted"_a.none(), "encoding"_a.none());
  module.def("open_sqlite", open_sqlite, "path"_a, "table"_a.none(), "query"_a.none(),
             "parameters"_a);
  module.def("open_tokens", open_tokens, "path"_a, "length"_a, "stride"_a.none(), "dtype"_a.none(),
             "vocab_size"_a.none());
  module.def("open_images", open_images);
  module.attr("MAX_PIXELS") = data::ImageOptions().max_pixels;
  module.def("read_image", [](nb::handle path, int channels, std::int64_t max_pixels) {
    const std::string file = to_path(path);
    return without_gil([&] { return data::read_image(file, {channels, max_pixels}); });
  });
  module.def("decode_image", [](const nb::bytes& bytes, int channels, std::int64_t max_pixels) {
    const std::string_view view(bytes.c_str(), bytes.size());
    return without_gil([&] { return data::decode_image(view, {channels, max_pixels}); });
  });
}

}  // namespace heddle::python
