#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "base/presets.h"
#include "importers/logs/formats.h"
#include "importers/logs/scan.h"

namespace caravan::importers::logs {
namespace {

constexpr auto kNone = std::string_view::npos;

using framework::Software;
using layout::Layout;
using plan::ProblemRequest;
using plan::StatedRun;

/// A line of the banner that amounts to a setting.
struct Phrase {
  const char* text;
  void (*state)(StatedRun& run, const StatedRun::Source& source);
};

template <auto member, auto value>
void means(StatedRun& run, const StatedRun::Source& source) {
  run.state(member, value, source);
}

constexpr auto kPhrases = std::to_array<Phrase>(
    {{"Applied selective activation", means<&Layout::recompute, layout::Recompute::Selective>},
     {"Applied SelectiveAC", means<&Layout::recompute, layout::Recompute::Selective>},
     {"Applied full activation", means<&Layout::recompute, layout::Recompute::Full>},
     {"Applied FullAC", means<&Layout::recompute, layout::Recompute::Full>},
     {"Applied FSDP", means<&Layout::zero, 3>},
     {"Applied HSDP", means<&Layout::zero, 3>},
     {"Applied DDP", means<&Layout::zero, 0>},
     {"Applied CPU Offloading", means<&Layout::offload, layout::Offload::Optimizer>},
     {"Swapped to Float8Linear", means<&Software::precision, cluster::Precision::Fp8>},
     {"Converted Linear layers to MXFP8Linear", means<&Software::precision, cluster::Precision::Fp8>},
     {"Converted Linear layers to NVFP4Linear", means<&Software::precision, cluster::Precision::Nvfp4>},
     {"with torch.compile", means<&Software::compile, true>},
     {R"("local_compile_regions": [])", means<&Software::compile, false>},
     {"Using pipeline schedule GPipe", means<&Layout::schedule, layout::ScheduleKind::GPipe>}});

/// Each is followed by its value.
constexpr std::array kSizes{"local batch size", "global batch size", "sequence length", "maximum context length"};

constexpr std::array kAxes{"pp", "dp", "dp_replicate", "dp_shard", "dp_shard_mod_ep", "dp_shard_in_ep", "cp", "tp"};

/// From the last "2025-03-04 00:44:44,441" in `prefix`.
Seconds timestamp(std::string_view prefix) {
  constexpr std::string_view kShape = "0000-00-00 00:00:00";
  const auto fits = [](char c, char shape) { return shape == '0' ? c >= '0' && c <= '9' : c == shape; };
  const auto* const found = std::find_end(prefix.begin(), prefix.end(), kShape.begin(), kShape.end(), fits);
  if (found == prefix.end()) return {};
  const std::string_view text(found, prefix.end());
  const auto part = [&](std::size_t at, std::size_t length) {
    std::string_view digits = text.substr(std::min(at, text.size()), length);
    return static_cast<int>(take_number(digits).value_or(0));
  };
  const std::chrono::sys_days day(std::chrono::year(part(0, 4)) / part(5, 2) / part(8, 2));
  const bool has_fraction = text.substr(kShape.size()).find_first_of(",.") == 0;
  return Seconds(86400.0 * static_cast<double>(day.time_since_epoch().count()) + 3600 * part(11, 2) + 60 * part(14, 2) +
                 part(17, 2) + (has_fraction ? part(20, 3) / 1e3 : 0));
}

void read_step(std::string_view prefix, std::string_view fields, Recorder& recorder) {
  const auto number = number_after(fields, "", " \t");
  if (!number || !contains(fields, "loss:") || !contains(fields, "memory:")) return;
  if (prefix.ends_with("validate ")) return recorder.not_finite(not_finite_figure(fields));
  // Tokens per second and GPU; early versions call them words.
  const double rate = number_after(fields, contains(fields, "wps:") ? "wps:" : "tps:", " \t").value_or(0);
  if (rate <= 0) return recorder.unreadable_step();
  recorder.step({.number = static_cast<std::int64_t>(*number),
                 .tokens_per_gpu_s = rate,
                 .clock = timestamp(prefix),
                 .flop_rate = FlopRate(number_after(fields, "tflops:", " \t").value_or(0) * 1e12),
                 .mfu = number_after(fields, "mfu:", "%").value_or(0) / 100,
                 .loss = number_after(fields, "loss:", " \t").value_or(0)},
                Recorder::Printers::EveryRank);
  recorder.not_finite(not_finite_figure(fields));
  if (const auto size = number_after(fields, "memory:", "G"))
    recorder.memory(&TrainingLog::peak_reserved, *size * kGiB);
}

/// "['dp_shard', 'tp'], [4, 2]", or "parallelism: dp_shard=4, tp=2"
void read_mesh(std::string_view text, Recorder& recorder) {
  const auto state = [&](std::string_view axis, std::string_view size) {
    if (axis == "ep" || axis == "etp" || std::ranges::count(kAxes, axis) > 0) recorder.state(axis, size);
  };
  for (const std::string_view pair : split(after(text, "parallelism:"), ',')) {
    state(pair.substr(0, pair.find('=')), after(pair, "="));
  }
  const std::string_view second = after(text, "], [");
  const auto axes = split(after(text.substr(0, text.find(']')), "["), ',');
  const auto sizes = split(second.substr(0, second.find(']')), ',');
  for (std::size_t i = 0; i < std::min(axes.size(), sizes.size()); ++i) {
    if (axes[i].size() > 2) state(axes[i].substr(1, axes[i].size() - 2), sizes[i]);
  }
}

void read_banner(std::string_view line, Recorder& recorder) {
  const auto state = [&](std::string_view key, std::optional<double> value) {
    if (value) recorder.state(key, fmt::format("{:.0f}", *value));
  };
  if (contains(line, "Starting job:")) recorder.begin();
  for (const Phrase& phrase : kPhrases) {
    if (contains(line, phrase.text)) recorder.state(phrase.text, "True");
  }
  if (contains(line, "Trainer is initialized") || contains(line, "Training starts at step")) {
    for (const char* const size : kSizes) state(size, number_after(line, size, ", "));
    state("tokens per train step", number_after(line, "tokens per DP rank,", " "));
  }
  const std::string_view schedule = after(line, "Using pipeline schedule");
  state("microbatches", number_after(schedule, " with", " "));
  state("stages", number_after(schedule, "microbatches and", " "));
  const std::string_view built = after(line, "Building ");
  read_mesh(after(built, "device mesh with"), recorder);
  const std::string_view size = after(line, " - Model ");
  if (const auto count = number_after(size, "size:", " "); count && contains(size, "total parameters")) {
    recorder.state("model", trim(size.substr(0, size.find("size:"))));
    state("parameters", count);
  } else if (contains(built, "ModelArgs(")) {
    recorder.state("model", built.substr(0, built.find(" with")));
  }
}

/// From a name and a flavour, such as "llama3 8B".
std::optional<LoggedModel> find_model(std::string_view logged) {
  constexpr std::pair<std::string_view, std::string_view> kSpellings[] = {{"llama2 ", "llama-2-"},
                                                                          {"llama3 ", "llama-3.1-"},
                                                                          {"llama4 17bx16e", "llama-4-scout"},
                                                                          {"llama4 17bx128e", "llama-4-maverick"},
                                                                          {"deepseek_v3 671b", "deepseek-v3"},
                                                                          {"deepseek_v3 236b", "deepseek-v2"}};
  std::string name = to_lower(logged);
  for (const auto& [theirs, ours] : kSpellings) {
    if (name.starts_with(theirs)) name.replace(0, theirs.size(), ours);
  }
  std::ranges::replace_if(
      name, [](char c) { return c == ' ' || c == '_'; }, '-');
  if (!find_preset("models", name)) return std::nullopt;
  return LoggedModel{.preset = name, .source = "the flavour " + quote(logged)};
}

void add_sizes(const Statements& stated, StatedRun& run) {
  const auto size = [&](const char* key) { return stated.number(key).value_or(0); };
  const auto degree = [&](const char* axis) { return std::max(1.0, size(axis)); };
  if (std::ranges::any_of(kAxes, [&](const char* axis) { return stated.has(axis); })) {
    const StatedRun::Source mesh{"the device mesh"};
    double gpus = 1;
    for (const char* const axis : kAxes) gpus *= degree(axis);
    run.state_count(&ProblemRequest::gpus, gpus, mesh);
    run.state_count(&Layout::tp, degree("tp"), mesh);
    run.state_count(&Layout::cp, degree("cp"), mesh);
    run.state_count(&Layout::pp, degree("pp"), mesh);
    run.state_count(&Layout::ep, size("ep"), mesh);
    if (size("ep") > 1) run.state_count(&Layout::etp, size("etp"), mesh);
    run.state_count(&Layout::ep, size("dp_shard_in_ep") * degree("cp") * degree("tp"),
                    {.text = "the mesh, if experts are not split", .assumed = true});
    run.state_count(&Layout::vpp, size("stages") / degree("pp"), {"the pipeline schedule"});
  }
  const double seq = std::max(size("sequence length"), size("maximum context length"));
  run.state_count(&ProblemRequest::seq, seq, {"sequence length"});
  run.state_count(&ProblemRequest::global_batch, size("global batch size"), {"global batch size"});
  if (seq > 0)
    run.state_count(&ProblemRequest::global_batch, size("tokens per train step") / seq, {"tokens per train step"});
  run.state_count(&Layout::micro_batch, size("local batch size") / degree("microbatches"), {"local batch size"});
}

}  // namespace

void read_torchtitan_line(std::string_view line, Recorder& recorder) {
  constexpr std::string_view kLabel = "step:";
  std::size_t at = line.find(kLabel);
  if (at == kNone) read_banner(line, recorder);
  while (at != kNone) {
    const std::string_view prefix = line.substr(0, at);
    line.remove_prefix(at + kLabel.size());
    at = line.find(kLabel);
    read_step(prefix, line.substr(0, at), recorder);
  }
}

void interpret_torchtitan(const Statements& stated, TrainingLog& log) {
  log.format = LogFormat::Torchtitan;
  log.settings.state(&framework::SoftwareRequest::framework, "torchtitan", {"its format"});
  add_sizes(stated, log.settings);
  for (const Phrase& phrase : kPhrases) {
    if (stated.on(phrase.text)) phrase.state(log.settings, {quote(phrase.text)});
  }
  // The releases that print a local batch size also say so when they compile, between these two lines.
  if (stated.has("model") && stated.has("local batch size"))
    log.settings.state(&Software::compile, false, {"no line says that it compiles"});
  if (stated.count("dp_replicate") > 1 && !stated.on("Applied DDP")) {
    const double shards =
        stated.number("dp_shard")
            .value_or(stated.number("dp_shard_mod_ep").value_or(0) * stated.number("dp_shard_in_ep").value_or(1));
    if (shards > 1) log.settings.state_count(&Layout::shard_degree, shards, {"the device mesh"});
  }
  log.parameters = stated.number("parameters");
  if (!stated.has("model")) return;
  log.model = find_model(stated.text("model"));
  if (!log.model) log.notes.push_back("no preset matches the flavour " + quote(stated.text("model")));
}

}  // namespace caravan::importers::logs
