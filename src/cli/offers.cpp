#include <algorithm>

#include "cli/commands.h"
#include "cli/offer_options.h"
#include "cli/options.h"
#include "cli/run_options.h"
#include "cost/offers/catalog_report.h"

namespace caravan::cli {
namespace {

ExitCode run(const Arguments& arguments) {
  refuse_together(arguments, "--json", "--csv");
  offers::Catalog catalog = read_catalog(arguments, arguments.list("PATH"));
  std::ranges::stable_sort(catalog.offers, {}, [](const offers::Offer& offer) {
    return std::pair<std::string_view, double>(offer.machine->chip,
                                               offer.price_per_hour / offer.machine->cluster.gpus_per_node);
  });
  if (arguments.has("--json")) {
    print(offers::offers_json(catalog).indented() + '\n');
  } else if (arguments.has("--csv")) {
    print(offers::offers_csv(catalog));
    for (const offers::Catalog::Source& source : catalog.sources) {
      for (const auto& [reason, skipped] : source.skipped) {
        complain(fmt::format("skipped {}: {} ({})", counted(skipped.rows, "row"), reason, printable(skipped.example)));
      }
    }
    for (const std::string& warning : catalog.warnings) complain(warning);
  } else {
    print(offers::offers_text(catalog, arguments.has("--all")));
  }
  return ExitCode::Done;
}

}  // namespace

Command offers_command() {
  return {"offers",
          "List what price catalogs and quotes offer, what was assumed, and what was skipped",
          "caravan offers ~/.sky/catalogs quotes.csv",
          {{"Options",
            {{"PATH", "PATH...", "The same as --offers"},
             {"--all", "", "List every region, and not only the cheapest"},
             json_option(),
             {"--csv", "", "Print every offer as a spreadsheet"}}},
           offer_options()},
          run};
}

}  // namespace caravan::cli
