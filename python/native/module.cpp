// caravan._native: the hop plans, the autotuner, the discovery of topology and the placement of experts, so that Python
// follows the same rules.
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <tuple>

#include "alltoall/autotuner.h"
#include "alltoall/discovery.h"
#include "alltoall/hop_plan.h"
#include "base/machine.h"
#include "base/names.h"
#include "cluster/cluster_file.h"
#include "placement/load_history.h"

namespace caravan {
namespace {

namespace py = pybind11;
using alltoall::Algorithm;
using alltoall::Autotuner;
using alltoall::HopPlan;
using alltoall::SendRecvPlan;
using alltoall::SizeClass;

/// Node, group and rail.
using LocationTuple = std::tuple<int, int, int>;

alltoall::Topology to_topology(const std::vector<LocationTuple>& tuples) {
  if (tuples.empty()) throw InputError("a hop plan needs at least one rank");
  alltoall::Topology topology;
  topology.reserve(tuples.size());
  for (const auto& [node, group, rail] : tuples) topology.push_back({.node = node, .group = group, .rail = rail});
  return topology;
}

std::vector<std::string_view> to_names(const std::vector<Algorithm>& algorithms) {
  std::vector<std::string_view> list(algorithms.size());
  std::ranges::transform(algorithms, list.begin(), name_of<Algorithm>);
  return list;
}

/// The plans trust their callers' indices, but a mistake in Python must not crash the interpreter.
int checked(int index, int count, std::string_view what) {
  if (index < 0 || index >= count) throw InputError("{} is {}, but must be from 0 to {}", what, index, count - 1);
  return index;
}

void bind_send_recv_plan(py::module_& module) {
  py::class_<SendRecvPlan::Block>(module, "Block")
      .def_readonly("source", &SendRecvPlan::Block::source)
      .def_readonly("destination", &SendRecvPlan::Block::destination);
  py::class_<SendRecvPlan::Message>(module, "Message")
      .def_readonly("peer", &SendRecvPlan::Message::peer)
      .def_readonly("blocks", &SendRecvPlan::Message::blocks);
  py::class_<SendRecvPlan::Hop>(module, "Hop")
      .def_readonly("sends", &SendRecvPlan::Hop::sends)
      .def_readonly("receives", &SendRecvPlan::Hop::receives);
  py::class_<SendRecvPlan>(module, "SendRecvPlan")
      .def_readonly("blocks", &SendRecvPlan::blocks)
      .def_readonly("hops", &SendRecvPlan::hops);
}

void bind_plans(py::module_& module) {
  module.attr("ALGORITHMS") = to_names(all_values<Algorithm>());
  py::class_<HopPlan>(module, "HopPlan")
      .def(py::init([](std::string_view algorithm, const std::vector<LocationTuple>& topology) {
        return HopPlan(parse_name<Algorithm>(algorithm, "algorithm"), to_topology(topology));
      }))
      .def_property_readonly("hops", &HopPlan::hops)
      .def("next",
           [](const HopPlan& plan, int hop, int holder, int destination) {
             return plan.next(checked(hop, plan.hops(), "hop"), checked(holder, plan.members(), "holder"),
                              checked(destination, plan.members(), "destination"));
           })
      .def("send_recv_plan", [](const HopPlan& plan, int member) {
        return alltoall::send_recv_plan_of(plan, checked(member, plan.members(), "member"));
      });
  module.def("candidates", [](const std::vector<LocationTuple>& topology, double block_bytes) {
    return to_names(alltoall::candidates(to_topology(topology), Bytes(block_bytes)));
  });
}

void bind_autotuner(py::module_& module) {
  using Timer = std::function<double(std::string_view, int)>;
  py::class_<Autotuner>(module, "Autotuner")
      .def(py::init([](const std::vector<LocationTuple>& topology) {
        return Autotuner(to_topology(topology), {.tuning = alltoall::kTuningTime});
      }))
      .def("tune",
           [](Autotuner& tuner, std::size_t block_bytes, bool equal, const Timer& timer) {
             tuner.tune(SizeClass::of(block_bytes, equal), true,
                        [&](Algorithm algorithm, int repeats) { return Seconds(timer(name_of(algorithm), repeats)); });
           })
      .def("winner", [](const Autotuner& tuner, std::size_t block_bytes, bool equal) {
        const auto winner = tuner.winner(SizeClass::of(block_bytes, equal));
        return winner ? std::optional(name_of(*winner)) : std::nullopt;
      });
}

using Table = std::vector<std::vector<int>>;

std::optional<Table> propose(const placement::LoadHistory& history, const Table& current, int redundant, double token_s,
                             double transfer_s, int refreshes) {
  if (history.steps().empty()) return std::nullopt;
  const auto experts = static_cast<int>(history.steps().back().size());
  std::vector<std::vector<ExpertId>> lists;
  for (const std::vector<int>& row : current) {
    auto& list = lists.emplace_back();
    for (const int expert : row) list.emplace_back(checked(expert, experts, "an expert"));
  }
  const auto next = history.propose({lists, experts, redundant}, {Seconds(token_s), Seconds(transfer_s), refreshes},
                                    std::numeric_limits<int>::max());
  if (!next) return std::nullopt;
  Table table(next->members());
  for (int member = 0; member < next->members(); ++member) {
    for (const ExpertId expert : next->experts_of(member)) table[member].push_back(expert.value());
  }
  return table;
}

std::vector<LocationTuple> discover_topology(int member, int rank, int world_size, const std::string& given_cluster,
                                             const std::function<std::vector<std::string>(py::bytes)>& gather_bytes) {
  // As bytes, since a label or a path need not be UTF-8.
  const auto all_gather = [&](const std::string& text) {
    std::vector<std::string> texts = gather_bytes(text);
    checked(member, static_cast<int>(texts.size()), "member");
    return texts;
  };
  const std::string name = given_cluster.empty() ? environment("CARAVAN_CLUSTER") : given_cluster;
  std::optional<cluster::Cluster> cluster;
  alltoall::fail_together(all_gather, [&] {
    if (!name.empty()) cluster = cluster::load_cluster(name);
  });
  const alltoall::Process self{.member = member, .rank = rank, .world_size = world_size, .host = host_name()};
  std::vector<LocationTuple> tuples;
  for (const alltoall::RankLocation& location :
       alltoall::discover_topology(self, cluster ? &*cluster : nullptr, all_gather)) {
    tuples.emplace_back(location.node, location.group, location.rail);
  }
  return tuples;
}

}  // namespace
}  // namespace caravan

PYBIND11_MODULE(_native, module) {
  pybind11::register_local_exception<caravan::InputError>(module, "InputError", PyExc_ValueError);
  caravan::bind_send_recv_plan(module);
  caravan::bind_plans(module);
  caravan::bind_autotuner(module);
  pybind11::class_<caravan::placement::LoadHistory>(module, "LoadHistory")
      .def(pybind11::init())
      .def("record", &caravan::placement::LoadHistory::record)
      .def("propose", &caravan::propose);
  module.def("discover_topology", &caravan::discover_topology);
}
