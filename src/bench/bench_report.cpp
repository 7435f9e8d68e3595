#include "bench/bench_report.h"

#include "base/names.h"
#include "base/report/table.h"

namespace caravan::bench {
namespace {

/// As nccl-tests has it for an all-to-all: a rank's whole buffer over the time, less the share that stays with it.
Bandwidth bus_bandwidth(Bytes buffer, const alltoall::Seats& seats, Seconds time) {
  if (time <= Seconds(0)) return {};
  return buffer * (1 - 1.0 / static_cast<double>(seats.size())) / time;
}

Bandwidth bus_bandwidth(const AllToAllBench& bench, const AllToAllSize& size, Seconds time) {
  return bus_bandwidth(size.block * static_cast<double>(bench.seats.size()), bench.seats, time);
}

std::optional<double> speedup(const AllToAllSize& size) {
  return size.vendor_time && size.time > Seconds(0) ? std::optional(*size.vendor_time / size.time) : std::nullopt;
}

Json place_json(const alltoall::Seats& seats) {
  return Json::object({{"ranks", std::ssize(seats)}, {"nodes", alltoall::count_nodes(seats)}});
}

std::string place_text(const alltoall::Seats& seats) {
  return fmt::format("{} on {}", counted(std::ssize(seats), "rank"), counted(alltoall::count_nodes(seats), "node"));
}

template <typename Row>
void add_predictions(Table& table, const std::vector<Row>& rows) {
  std::vector<std::string> cells;
  for (const Row& row : rows) {
    if (row.predicted_time) cells.push_back(to_string(*row.predicted_time));
  }
  if (cells.size() == rows.size()) table.add_column("Predicted", cells);
}

}  // namespace

Json all_to_all_json(const AllToAllBench& bench) {
  Json sizes = Json::list();
  for (const AllToAllSize& size : bench.sizes) {
    const auto& vendor = size.vendor_time;
    sizes.push(Json::object({{"peer_bytes", size.block},
                             {"algorithm", name_of(size.algorithm)},
                             {"time_s", size.time},
                             {"bus_bytes_per_s", bus_bandwidth(bench, size, size.time)},
                             {"vendor_time_s", vendor},
                             {"vendor_bus_bytes_per_s", vendor ? Json(bus_bandwidth(bench, size, *vendor)) : Json()},
                             {"speedup", speedup(size)},
                             {"predicted_time_s", size.predicted_time}}));
  }
  return place_json(bench.seats).set("measured", bench.measured).set("sizes", sizes);
}

std::string all_to_all_text(const AllToAllBench& bench) {
  Table table({"Per peer", "<Algorithm", "Time", "Bus bandwidth", "Vendor's time", "Vendor's bus", "Speed-up"});
  for (const AllToAllSize& size : bench.sizes) {
    const auto& vendor = size.vendor_time;
    const auto gain = speedup(size);
    table.add({to_string(size.block), std::string(name_of(size.algorithm)), to_string(size.time),
               to_string(bus_bandwidth(bench, size, size.time)), vendor ? to_string(*vendor) : "-",
               vendor ? to_string(bus_bandwidth(bench, size, *vendor)) : "-",
               gain ? fmt::format("{:.2f}x", *gain) : "-"});
  }
  add_predictions(table, bench.sizes);
  return fmt::format("All-to-all among {}, {}\n\n{}", place_text(bench.seats),
                     bench.measured ? "measured" : "predicted; the vendor's is priced as the direct plan",
                     table.render());
}

Json dispatch_json(const DispatchBench& bench) {
  const auto with_run = [&](Json object, const DispatchRun& run) {
    return object.set("dispatch", run.name)
        .set("time_s", run.time)
        .set("bus_bytes_per_s", bus_bandwidth(2 * bench.routed, bench.seats, run.time))
        .set("inter_node_bytes", run.between_nodes)
        .set("expected_inter_node_bytes", run.expected_between_nodes)
        .set("predicted_time_s", run.predicted_time);
  };
  Json runs = Json::list();
  for (const DispatchRun& run : bench.runs) runs.push(with_run(Json::object(), run));
  return with_run(place_json(bench.seats), bench.runs.back()).set("runs", runs);
}

std::string dispatch_text(const DispatchBench& bench) {
  Table table({"<Dispatch", "Time", "Bus bandwidth", "Between nodes", "Closed form"});
  for (const DispatchRun& run : bench.runs) {
    table.add({run.name, to_string(run.time), to_string(bus_bandwidth(2 * bench.routed, bench.seats, run.time)),
               to_string(run.between_nodes), to_string(run.expected_between_nodes)});
  }
  add_predictions(table, bench.runs);
  return fmt::format(
      "One dispatch and combine among {}, measured\n\n{}\nBus bandwidth counts a token once for each of its experts, "
      "however few copies travel.\n",
      place_text(bench.seats), table.render());
}

}  // namespace caravan::bench
