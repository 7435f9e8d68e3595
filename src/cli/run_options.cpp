#include "cli/run_options.h"

#include "cli/typed_command.h"
#include "cost/goodput/request.h"

namespace caravan::cli {

std::optional<Seconds> read_time(const Arguments& arguments, const std::string& name) {
  if (!arguments.has(name)) return std::nullopt;
  const Seconds time = parse_seconds(arguments[name], name);
  if (time > Seconds(100 * 365 * 86400.0))
    throw InputError("{} is {}, but must be at most 100 years", name, quote(arguments[name]));
  return time;
}

std::optional<Seconds> read_positive_time(const Arguments& arguments, const std::string& name) {
  const std::optional<Seconds> time = read_time(arguments, name);
  if (time == Seconds(0)) throw InputError("{} is {}, but must be above zero", name, quote(arguments[name]));
  return time;
}

void refuse_together(const Arguments& arguments, const std::string& one, const std::string& other) {
  if (arguments.has(one) && arguments.has(other)) throw InputError("give either {} or {}, not both", one, other);
}

Option csv_rows_option(const std::string& row) {
  return {"--csv", "", fmt::format("Print comma-separated values instead of text, a row for each {}", row)};
}

std::vector<Option> tariff_options() { return groups_of<goodput::TariffRequest>().front().options; }

goodput::Tariff read_tariff(const Arguments& arguments, const cluster::Accelerator& device,
                            std::vector<std::string>& assumed) {
  return choose_tariff(read_request<goodput::TariffRequest>(arguments), device, assumed);
}

}  // namespace caravan::cli
