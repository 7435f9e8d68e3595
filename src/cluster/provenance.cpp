#include "cluster/provenance.h"

#include <fmt/core.h>

#include "base/files.h"
#include "base/text.h"

namespace caravan::cluster {
namespace {

/// Calls `visit(line, dotted key)`; the key is empty for a line that describes nothing of the cluster.
template <typename Visit>
void for_each_line(std::string_view toml, Visit visit) {
  std::string table;
  for (const std::string_view line : split(trim(toml), '\n')) {
    const std::size_t equals = line.find(" = ");
    if (line.starts_with('[')) {
      table = line.substr(1, line.rfind(']') - 1);
      std::erase(table, '"');
      table += '.';
      visit(line, "");
    } else {
      const std::string key = equals == std::string_view::npos ? "" : table + std::string(line.substr(0, equals));
      visit(line, key == "version" || key == "name" ? "" : key);
    }
  }
}

Provenance provenance_of(const Provenances& provenances, std::string key) {
  while (!provenances.contains(key)) {
    if (key.empty()) return {Basis::Assumed, "default"};
    const std::size_t dot = key.rfind('.');
    key.resize(dot == std::string::npos ? 0 : dot);
  }
  return provenances.at(key);
}

}  // namespace

std::string with_provenance(std::string_view toml, const Provenances& provenances) {
  std::string text;
  for_each_line(toml, [&](std::string_view line, const std::string& key) {
    text += line;
    if (!key.empty()) {
      const Provenance provenance = provenance_of(provenances, key);
      text += fmt::format("  # {}: {}", name_of(provenance.basis), printable(decode_text(provenance.source)));
    }
    text += '\n';
  });
  return text;
}

Provenances read_provenance(std::string_view toml) {
  Provenances provenances;
  for_each_line(toml, [&](std::string_view line, const std::string& key) {
    for (const Basis basis : all_values<Basis>()) {
      const std::string mark = fmt::format("  # {}: ", name_of(basis));
      const std::size_t at = line.find(mark);
      if (!key.empty() && at != std::string_view::npos)
        provenances[key] = {basis, std::string(line.substr(at + mark.size()))};
    }
  });
  return provenances;
}

}  // namespace caravan::cluster
