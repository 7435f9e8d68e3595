#include "launch/launch.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"
#include "framework/settings.h"

namespace caravan::launch {

void Export::refuse(std::string_view what, std::string_view advice) const {
  throw InputError("the export to {} cannot express {}; {}", target, what, advice);
}

void Export::refuse_if(bool condition, std::string_view what, std::string_view flags) const {
  if (condition) refuse(what, fmt::format("plan again with {}", flags));
}

void Export::refuse_model_if(bool condition, std::string_view what) const {
  if (!condition) return;
  refuse(fmt::format("{}, as in {}", what, quote(model.name)),
         "--to trl and --to deepspeed take their models from transformers");
}

bool Export::recomputes_partly() const {
  return layout.recompute == layout::Recompute::Full && plan.recomputed_per_chunk() != plan.layers_per_chunk;
}

int Export::ranks_per_node() const {
  int ranks = std::min(job.gpus, cluster.gpus_per_node);
  while (job.gpus % ranks != 0) --ranks;
  return ranks;
}

int Export::steps_between_saves() const {
  constexpr double kMostSteps = 500;
  const Seconds interval = std::min(Seconds(1800), submission.time / 4);
  return static_cast<int>(std::clamp(interval / plan.step_time, 1.0, kMostSteps));
}

std::string Export::torchrun() const {
  const int nodes = job.gpus / ranks_per_node();
  return fmt::format(
      "torchrun --nnodes {} --nproc-per-node {} {}", nodes, ranks_per_node(),
      nodes == 1 ? "--standalone" : R"(--rdzv-backend c10d --rdzv-endpoint "${MASTER_ADDR:?}:${MASTER_PORT:-29500}")");
}

// Python reads an encoding from the first two lines, so users' text starts on the third.
std::string Export::heading() const {
  const std::string assumed = assumed_flags();
  return fmt::format(
      "# Planned by Caravan: {}.\n# Predicted: {} a step; PyTorch reserves up to {} on each GPU.\n# {} on {} of "
      "{}.\n{}",
      layout::describe(layout, job), to_string(plan.step_time), to_string(plan.peak(&estimate::StageMemory::reserved)),
      printable(model.name), counted(job.gpus, "GPU"), printable(cluster.name),
      assumed.empty() ? "" : fmt::format("{}{}\n", kAssumedMark, assumed));
}

std::string Export::assumed_flags() const {
  framework::Software assumed;
  if (software.routing == framework::Routing::Balanced && model.experts() > 0) assumed.routing = software.routing;
  assumed.routing_skew = software.routing_skew;
  assumed.released = software.released;
  assumed.token_size = software.token_size;
  std::vector<std::string> flags;
  for_each_difference(assumed, {}, [&](const Setting& setting) { flags.push_back(join(setting.words(), " ")); });
  return join(flags, " ");
}

// A JSON string is a Python string too.
std::string python_text(std::string_view text) { return Json(text).on_one_line(); }

std::string bash_text(std::string_view text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./=:+").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  std::string word = "$'";
  for (const unsigned char c : text) {
    if (c == '\\' || c == '\'') word += '\\';
    word += c < 0x20 || c >= 0x7f ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  }
  return word + '\'';
}

}  // namespace caravan::launch
