// Catalogs and sheets of quotes, through to a bill and the reports.
#include <cmath>

#include "base/report/output.h"
#include "cost/offers/report.h"
#include "cost/rent/deadline.h"
#include "cost/rent/terms.h"
#include "fuzz/support.h"

namespace caravan::fuzz {
namespace {

void check_offer(const offers::Offer& offer) {
  require(offer.price_per_hour > 0 && offer.price_per_hour <= 1e6, "a price is above zero and bounded");
  require(std::isfinite(offer.commitment.value_or(Seconds(0)).value()), "a commitment is finite");
  require(offer.nodes_available.value_or(1) >= 1, "an offer has a node");
  require(offer.machine->cluster.gpus_per_node >= 1, "a node has a GPU");
  for (const cluster::Link& link : offer.machine->cluster.links)
    require(link.bandwidth > Bandwidth(0) && std::isfinite(link.bandwidth.value()), "a link has a rate");
}

void check_bill(const offers::Offer& offer) {
  const rent::Rental rental{.market = offer.market, .work = Seconds(3600)};
  const rent::Usage usage = expect_usage(rental, rent::provider_terms(offer.provider), {});
  require(usage.billed() >= rental.work && std::isfinite(usage.billed().value()), "the work is paid for");
}

void check_deadline(std::string_view text) {
  constexpr std::time_t kNow = 1'800'000'000;
  const rent::Deadline deadline = rent::parse_deadline(text, "--deadline", kNow);
  require(deadline.left > Seconds(0), "a deadline lies ahead");
  if (!deadline.moment) return;
  const std::string written = rent::moment_in_iso_8601(*deadline.moment);
  require(rent::parse_deadline(written, "--deadline", kNow).moment == deadline.moment, "a moment is read back");
}

}  // namespace

void consume(std::string_view input) {
  may_refuse([&] { check_deadline(input.substr(0, input.find('\n'))); });
  const offers::Catalog catalog = offers::read_offers({as_file(input, "aws/prices.csv")}, {{"EUR", 1.1}});
  for (const offers::Offer& offer : catalog.offers) check_offer(offer);
  check_bill(catalog.offers.front());
  const offers::PriceList list{catalog, true};
  require(render(list).find('\x1b') == std::string::npos, "a file cannot steer the terminal");
  to_json(list).on_one_line();
  to_csv(list);
}

}  // namespace caravan::fuzz
