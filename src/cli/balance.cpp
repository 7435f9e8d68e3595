#include <numeric>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "placement/balance_report.h"
#include "placement/rebalance.h"

namespace caravan::cli {
namespace {

constexpr int kMaxSpareSlots = 64;
/// Divided by the ranks: lowering the busiest load takes about a move for each of them.
constexpr double kDefaultGain = 0.01;

void check_division(const std::string& path, int experts, int ranks) {
  if (experts % ranks == 0) return;
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= experts; ++divisor) {
    if (experts % divisor == 0) divisors.push_back(divisor);
  }
  throw InputError("--ep is {}, but must divide the {} of {}: {}", ranks, counted(experts, "expert"), path,
                   join(divisors));
}

ExitCode run(const Arguments& arguments) {
  const int ranks = *arguments.count("--ep", 1, placement::kMaxLoadExperts);
  const int spare = arguments.count("--spare-slots", 0, kMaxSpareSlots).value_or(0);
  const double min_gain = arguments.number("--min-gain", 0, 100).value_or(kDefaultGain / ranks);
  const std::string& path = arguments["LOADS"];
  placement::LoadFile file = placement::read_loads(CsvTable::read(path));
  const int experts = static_cast<int>(file.layers.front().loads.size());
  check_division(path, experts, ranks);
  if (file.first_expert != 0) complain(path + " numbers its experts from 1; the placements number them from 0");

  placement::Balanced balanced{std::move(file.layers), placement::Placement::in_order(experts, ranks, spare), {}};
  for (const placement::LayerLoads& layer : balanced.layers) {
    const double mean = std::accumulate(layer.loads.begin(), layer.loads.end(), 0.0) / ranks;
    balanced.after.push_back(placement::rebalance(balanced.before, layer.loads, {.move = min_gain * mean}));
  }
  print(arguments.has("--json") ? placement::balance_json(balanced).indented() + '\n'
                                : placement::balance_text(balanced, arguments.has("--placement")));
  return ExitCode::Done;
}

}  // namespace

Command balance_command() {
  return {"balance",
          "Place experts so that ranks carry even loads",
          "caravan balance loads.csv --ep 16 --spare-slots 1",
          {{"Options",
            {{"LOADS", "FILE", "A CSV file: layer,expert,tokens, or a row of loads for each layer", true},
             {"--ep", "N", "Ranks that share the experts", true},
             {"--spare-slots", "K", "Copies of hot experts that each rank has room for (0)"},
             {"--min-gain", "X", "The fall in imbalance that is worth moving one expert (0.01 / N)"},
             {"--placement", "", "List each rank's experts below the table"},
             json_option()}}},
          run};
}

}  // namespace caravan::cli
