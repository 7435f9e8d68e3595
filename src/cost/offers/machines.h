#pragma once

#include "base/fields.h"
#include "cost/offers/chips.h"
#include "cost/offers/offer.h"

// What is known of instance types, from presets/offers/instances.toml, and the clusters that they make.
namespace caravan::offers {

struct Network {
  /// Of the whole node.
  Bandwidth bandwidth;
  Fabric fabric = Fabric::Rdma;

  auto operator<=>(const Network&) const = default;
};

struct InstanceType {
  std::optional<Form> form;
  std::optional<Network> network;
  /// For rows that name none; may be empty.
  std::string gpu;
  int gpus = 0;
  bool priced_with_gpus = false;
};

/// All of instances.toml.
const Field& instance_facts();

/// Empty if the type is not known.
InstanceType instance_type(std::string_view name);

/// Whether a name fits a shell's pattern, in any letter case.
bool matches(const std::string& pattern, std::string_view name);

struct Hardware {
  const Chip* chip = nullptr;
  int gpus = 1;
  std::optional<Network> network;
  bool single_node = false;
  std::optional<Bytes> host_memory;
  std::vector<std::string> assumed;

  auto operator<=>(const Hardware&) const = default;
};

/// Hands out one machine for each kind of hardware.
class Machines {
 public:
  std::shared_ptr<const Machine> get(Hardware hardware);
  std::size_t kinds() const { return made_.size(); }

 private:
  std::map<Hardware, std::shared_ptr<const Machine>> made_;
};

}  // namespace caravan::offers
