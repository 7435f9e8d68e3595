// A table of small runs, and the law that is fitted to it.

#include "scaling/ladder.h"

#include "fuzz/support.h"

namespace caravan::fuzz {

void consume(std::string_view input) {
  may_refuse([&] {
    const auto law = scaling::fit_law(scaling::read_ladder({as_file(input, "ladder.csv")}));
    const scaling::Training training{.active = 1e9, .tokens = 1e10};
    require(law->loss(training) > 0 && law->error(training) >= 0, "a law gives a loss and its error");
  });
}

}  // namespace caravan::fuzz
