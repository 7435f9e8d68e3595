#include "importers/evidence/format.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"

namespace caravan::importers {

std::string as_name(std::string_view text) {
  constexpr std::size_t kLongest = 255;
  text = trim(text);
  std::size_t length = std::min(text.size(), kLongest);
  // A character of UTF-8 stays whole.
  while (length > 0 && length < text.size() && (static_cast<unsigned char>(text[length]) & 0xc0U) == 0x80) --length;
  return std::string(text.substr(0, length));
}

std::size_t label_length(std::string_view line) {
  const std::string_view name = trim(line.substr(0, line.find(": ")));
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_'; };
  return contains(line, ": ") && !name.empty() && std::ranges::all_of(name, in_name) ? line.find(": ") + 2 : 0;
}

void add_warning(std::string warning, Evidence& evidence) {
  constexpr std::size_t kMaxWarnings = 100;
  std::vector<std::string>& warnings = evidence.warnings;
  if (warnings.size() < kMaxWarnings && std::ranges::find(warnings, warning) == warnings.end())
    warnings.push_back(std::move(warning));
}

void note_host(std::string_view name, Evidence& evidence) {
  const bool named = name.find_first_not_of("0123456789") != std::string_view::npos;
  if (named && evidence.hosts.size() < cluster::kMaxGpus) evidence.hosts.insert(as_name(name));
}

void add_verdict(Check check, const LineReader& lines, Evidence& evidence) {
  constexpr std::size_t kMostVerdicts = 200'000;
  if (evidence.verdicts.size() == kMostVerdicts)
    throw InputError("{}: the files may hold {} verdicts at most", lines.where(), kMostVerdicts);
  evidence.verdicts.push_back(std::move(check));
}

}  // namespace caravan::importers
