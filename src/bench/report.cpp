#include "bench/report.h"

#include "base/text.h"

namespace caravan::bench {
namespace {

Bandwidth bus_bandwidth(Bytes bytes, Seconds time) { return time > Seconds(0) ? bytes / time : Bandwidth(); }

std::optional<Bandwidth> vendor_bus_bandwidth(const AllToAllRow& row) {
  return row.vendor_time ? std::optional(bus_bandwidth(row.bus_bytes, *row.vendor_time)) : std::nullopt;
}

std::optional<double> speedup(const AllToAllRow& row) {
  return row.vendor_time && row.time > Seconds(0) ? std::optional(*row.vendor_time / row.time) : std::nullopt;
}

template <typename Row>
void list_time(Columns<Row>& columns) {
  columns.add("time_s", "Time", &Row::time);
  columns.add("bus_bytes_per_s", "Bus bandwidth",
              [](const Row& row) { return bus_bandwidth(row.bus_bytes, row.time); });
}

std::string text_of(const World& world) {
  return fmt::format("{} on {}", counted(world.ranks, "rank"), counted(world.nodes, "node"));
}

}  // namespace

void list_columns(Columns<World>& columns) {
  columns.add("ranks", &World::ranks);
  columns.add("nodes", &World::nodes);
}

void list_columns(Columns<AllToAllRow>& columns) {
  columns.add("peer_bytes", "Per peer", &AllToAllRow::block);
  columns.add("algorithm", "Algorithm", &AllToAllRow::algorithm);
  list_time(columns);
  columns.add("vendor_time_s", "Vendor's time", &AllToAllRow::vendor_time).blank("-");
  columns.add("vendor_bus_bytes_per_s", "Vendor's bus", vendor_bus_bandwidth).blank("-");
  columns.add("speedup", "Speed-up", speedup).blank("-").format([](double gain) {
    return fmt::format("{:.2f}x", gain);
  });
  columns.add("predicted_time_s", "Predicted", &AllToAllRow::predicted_time);
}

void list_columns(Columns<AllToAllResult>& columns) {
  columns.include(&AllToAllResult::world);
  columns.add("measured", &AllToAllResult::measured);
  columns.add("sizes", &AllToAllResult::sizes);
}

void compose(Document& document, const AllToAllResult& result) {
  document.section().say(
      fmt::format("All-to-all among {}, {}", text_of(result.world),
                  result.measured ? "measured" : "predicted; the vendor's is taken to be the direct plan"));
  document.section().table(Table::of(result.sizes));
}

void list_columns(Columns<DispatchRow>& columns) {
  columns.add("dispatch", "Dispatch", &DispatchRow::name);
  list_time(columns);
  columns.add("inter_node_bytes", "Between nodes", &DispatchRow::inter_node);
  columns.add("expected_inter_node_bytes", "Closed form", &DispatchRow::expected_inter_node);
  columns.add("predicted_time_s", "Predicted", &DispatchRow::predicted_time);
}

void list_columns(Columns<DispatchResult>& columns) {
  columns.include(&DispatchResult::world);
  columns.include([](const DispatchResult& result) { return result.runs.back(); });
  columns.add("runs", &DispatchResult::runs);
}

void compose(Document& document, const DispatchResult& result) {
  document.section().say(fmt::format("One dispatch and combine among {}, measured", text_of(result.world)));
  document.section().table(Table::of(result.runs));
  document.section().say("Bus bandwidth counts a token once for each of its experts, however few copies travel.");
}

}  // namespace caravan::bench
