#include "llm/finetune/data_file.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "data/interruptions.h"
#include "data/permutation.h"

namespace heddle::llm {
namespace tuning {
namespace {

constexpr std::int64_t kMostFaultsShown = 10;

void move_into(std::vector<Example>& all, std::vector<Example>& row) {
  std::ranges::move(row, std::back_inserter(all));
  row.clear();
}

}  // namespace

DataFile::DataFile(const std::string& path, const Encoder& encoder) {
  const data::TextFile file(path);
  hash = content_hash(file.text());
  std::vector<std::string> shown;
  std::int64_t faults = 0;
  std::int64_t last_line = 0;
  data::Interruptions interruptions;
  try {
    for_each_row(file, [&](std::int64_t line, const ParseRow& parse) {
      interruptions.poll();
      std::string place = fmt::format("{}: line {}", path, line);
      // A whole array may be on one line.
      if (line == std::exchange(last_line, line))
        place += fmt::format(", row {}", faults + std::ssize(rows) + 1);
      try {
        io::reading(place, [&] { rows.push_back(encoder.encode(parse())); });
      } catch (const ValueError& error) {
        if (++faults <= kMostFaultsShown) shown.emplace_back(error.what());
      }
    });
  } catch (const ValueError& error) {
    shown.emplace_back(error.what());
    fail("{}", fmt::join(shown, "\n"));
  }
  if (faults > 1)
    shown.push_back(fmt::format("{}: {} of its {} rows cannot be used", path, faults,
                                faults + std::ssize(rows)));
  HEDDLE_REQUIRE(faults == 0, "{}", fmt::join(shown, "\n"));
  HEDDLE_REQUIRE(!rows.empty(), "{}: the file has no rows", path);
}

std::vector<Example> DataFile::take_examples() {
  std::vector<Example> all;
  for (std::vector<Example>& row : rows) move_into(all, row);
  return all;
}

std::vector<Example> DataFile::take_share(double fraction, std::uint64_t seed) {
  const std::int64_t size = std::ssize(rows);
  HEDDLE_REQUIRE(size > 1, "finetune: eval_fraction needs two rows or more, and there is one");
  const auto count = std::clamp<std::int64_t>(std::llround(fraction * double(size)), 1, size - 1);
  const data::Permutation order(size, data::derive_key(seed, data::kKeyForSplit));
  std::vector<Example> share;
  for (std::int64_t i = 0; i < count; ++i) move_into(share, rows[order[i]]);
  return share;
}

}  // namespace tuning

std::vector<Example> read_examples(const std::string& model, const std::string& data,
                                   const ExampleOptions& options) {
  return tuning::DataFile(data, tuning::Encoder(ModelFiles(model), options)).take_examples();
}

}  // namespace heddle::llm
