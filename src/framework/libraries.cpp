#include "framework/libraries.h"

#include "base/presets.h"

namespace caravan::framework {
namespace {

Dispatcher read_dispatcher(const Field& table) {
  const auto figure = [&](std::string_view key) { return table[key].number(0, 100); };
  return {figure("direct"), figure("network"), figure("operations"), figure("permutations"), figure("multiprocessors")};
}

Ageing read_ageing(const Field& table) {
  const auto figure = [&](std::string_view key) { return table[key].number(0, 100); };
  return {.newest = Month::parse(table["newest"].text(), table["newest"].where()),
          .new_gemm = figure("new_gemm"),
          .new_attention = figure("new_attention"),
          .halving_years = figure("halving_years"),
          .elementwise = figure("elementwise"),
          .routed = figure("routed"),
          .routed_host = figure("routed_host"),
          .rocm_gemm = figure("rocm_gemm"),
          .most_years = figure("most_years")};
}

}  // namespace

Libraries load_libraries() {
  const Field file = Field::parse_toml(find_preset("software", "libraries").value(), "preset libraries");
  Libraries libraries{read_dispatcher(file["alltoall"]),    read_dispatcher(file["deepep"]),
                      read_dispatcher(file["hybridep"]),    read_ageing(file["ageing"]),
                      file["tensor_lockstep"].number(0, 1), file["rocm_grouped_gemm"].number(0, 10)};
  file.refuse_unknown_keys();
  return libraries;
}

}  // namespace caravan::framework
