// Totals and notes under a table, which would pass for samples.
#pragma once

#include "data/csv/layout.h"

namespace heddle::data::csv {

/// Throws `ValueError` where the last rows are odd in a way that none above them is.
void require_no_footer(const TextFile& file, const Layout& layout);

}  // namespace heddle::data::csv
