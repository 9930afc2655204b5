#include "data/csv/footer.h"

#include <algorithm>
#include <array>
#include <bitset>

#include "base/text.h"
#include "io/quote.h"

namespace heddle::data::csv {
namespace {

constexpr std::array<std::string_view, 11> kWordsForTotals{
    "total", "totals", "grand total", "subtotal", "average", "mean",
    "sum",   "summe",  "gesamt",      "totaal",   "totale"};

/// Its first words, without what follows as in "Total: " or "Total (2 items)".
std::string label_of(const Record& record) {
  const auto is_empty = [](const std::string& cell) { return trimmed(cell).empty(); };
  const auto first = std::ranges::find_if_not(record.cells, is_empty);
  const std::string_view text = first == record.cells.end() ? "" : trimmed(*first);
  return lowered(trimmed(text.substr(0, text.find_first_of(":(", 1))));
}

/// Of these: the row has a certain word for a total; it fills one cell; it stands apart unlabelled.
using Oddities = std::bitset<kWordsForTotals.size() + 2>;

Oddities oddities_of(const TextFile& file, const Layout& layout, std::size_t row) {
  const Record record = layout.record_at(file, row);
  Oddities found;
  if (record.cells.size() == 1) return found;
  found[0] = record.filled() == 1;
  found[1] = row > 0 && record.cells[0].empty() &&
             layout.record_at(file, row - 1).next_line < record.place.line;
  const std::string label = label_of(record);
  for (std::size_t i = 0; i < kWordsForTotals.size(); ++i)
    found[2 + i] = label == kWordsForTotals[i];
  return found;
}

}  // namespace

void require_no_footer(const TextFile& file, const Layout& layout) {
  const std::size_t rows = layout.rows.size();
  std::size_t footer = rows;
  Oddities unusual;
  for (; footer > 0; --footer) {
    const Oddities own = oddities_of(file, layout, footer - 1);
    if (own.none()) break;
    unusual |= own;
  }
  if (footer == 0) return;
  // Where rows like these are spread through the table, they are samples.
  for (std::size_t row = 0; row < footer && unusual.any(); ++row)
    unusual &= ~oddities_of(file, layout, row);
  for (std::size_t row = footer; row < rows; ++row) {
    if ((oddities_of(file, layout, row) & unusual).none()) continue;
    file.refuse(layout.rows[row].line,
                "the row {} looks like a total or a note; give skip_footer={} to drop it, or "
                "skip_footer=0 to keep it",
                io::quote(label_of(layout.record_at(file, row))), rows - row);
  }
}

}  // namespace heddle::data::csv
