#include "learn/kinship.h"

#include <algorithm>
#include <cmath>

namespace caravan::learn {
namespace {

using estimate::Factor;
using estimate::Problem;

bool has_same_links(const cluster::Cluster& first, const cluster::Cluster& second) {
  return std::ranges::equal(first.links, second.links, [](const cluster::Link& a, const cluster::Link& b) {
    return a.kind == b.kind && a.span == b.span && a.bandwidth == b.bandwidth;
  });
}

}  // namespace

// Each correlation is a weighted sum of products of correlations, so that it is one too.
Kinship::Kinship(const Problem& first, const Problem& second)
    : same_chip(first.cluster.accelerator.name == second.cluster.accelerator.name),
      same_framework(first.software.framework.name == second.software.framework.name),
      same_model(first.model.hidden == second.model.hidden && first.model.layers == second.model.layers) {
  if (first.cluster.accelerator.kind != second.cluster.accelerator.kind) return;
  constexpr double kYearsOfChange = 3;
  const double years = std::abs(first.software.release().years_since(second.software.release()));
  const double code = same_framework ? std::exp(-years / kYearsOfChange) : 0;
  const double chip = same_chip ? 1 : 0;
  const double model = same_model ? 1 : 0;
  const double links = same_chip && has_same_links(first.cluster, second.cluster) ? 1 : 0;
  const double site = first.cluster.name == second.cluster.name ? links : 0;

  const double kernels = 0.2 + 0.15 * chip + 0.35 * code + 0.3 * chip * code;
  const double fabric = 0.1 + 0.2 * links + 0.7 * site;
  const double host = 0.1 + 0.6 * code + 0.3 * code * site;
  factors[Factor::Kernels] = factors[Factor::Attention] = kernels;
  factors[Factor::Experts] = factors[Factor::Elementwise] = kernels * (0.7 + 0.3 * model);
  factors[Factor::Host] = factors[Factor::Overlap] = host;
  factors[Factor::NodeLinks] = factors[Factor::Network] = fabric;
  factors[Factor::AllToAll] = (fabric + host) / 2;
  factors[Factor::State] = factors[Factor::Logits] = factors[Factor::Slack] = code;
  factors[Factor::Activations] = code * (0.7 + 0.3 * model);
  likeness = code * (0.3 + 0.7 * chip) * (0.5 + 0.5 * model);
}

}  // namespace caravan::learn
