#include <algorithm>
#include <cctype>
#include <map>

#include "importers/evidence/format.h"
#include "importers/evidence/json_objects.h"

namespace caravan::importers {
namespace {

/// Text without its quotes, and any other value as JSON.
std::string plain(const Field& field) {
  return !field.present() ? "" : field.is_text() ? field.text() : field.to_json();
}

// The root key changed in DCGM 4.
bool claims_dcgm(std::string_view line) {
  return contains(line, R"("DCGM GPU Diagnostic")") || contains(line, R"("DCGM Diagnostic")");
}

/// DCGM has given its warnings as one text, as a list of texts and as a list of objects.
std::vector<std::string> warnings_of(const Field& result) {
  const Field warnings = result["warnings"];
  if (!warnings.present()) return {};
  std::vector<std::string> texts;
  for (const Field& warning : warnings.is_list() ? warnings.items() : std::vector{warnings})
    texts.push_back(plain(warning.is_table() ? warning["warning"] : warning));
  return texts;
}

Status status_of(const Field& field) {
  const std::string word = to_lower(field.text());
  if (word.starts_with("pass")) return Status::Pass;
  if (word.starts_with("warn")) return Status::Warn;
  if (word.starts_with("fail")) return Status::Fail;
  if (!word.starts_with("skip") && word != "not run") field.refuse("must be Pass, Warn, Fail, Skip or Not Run");
  return Status::Skipped;
}

std::string check_name(std::string_view test) {
  std::string name = "dcgm_";
  for (const char c : to_lower(test)) {
    if (std::isalnum(static_cast<unsigned char>(c)) != 0) {
      name += c;
    } else if (name.back() != '_') {
      name += '_';
    }
  }
  return name;
}

Check judge_test(const Field& test, const std::string& file) {
  const auto about_persistence = [](const std::string& text) { return contains(to_lower(text), "persistence mode"); };
  const std::string title = test["name"].text();
  std::vector<Field> results = test["results"].items();
  // DCGM 4's summary mostly repeats the worst result, without the reason for it.
  if (const Field summary = test["test_summary"]; summary.present()) {
    const auto repeated = [&](const Field& result) {
      return status_of(result["status"]) == status_of(summary["status"]);
    };
    if (summary["warnings"].present() || std::ranges::none_of(results, repeated)) results.push_back(summary);
  }

  std::map<Status, std::vector<std::string>> gpus;
  std::vector<std::string> reasons;
  for (const Field& result : results) {
    Status status = status_of(result["status"]);
    const std::vector<std::string> warnings = warnings_of(result);
    for (const std::string& warning : warnings) {
      if (reasons.size() < 4 && std::ranges::find(reasons, warning) == reasons.end()) reasons.push_back(warning);
    }
    const std::string gpu = plain(result.any_of({"entity_id", "gpu_id", "gpu_ids"}));
    // Persistence mode is a setting, and DCGM fails a healthy GPU for it.
    const bool setting =
        about_persistence(title) || (!warnings.empty() && std::ranges::all_of(warnings, about_persistence));
    if ((status == Status::Fail && setting) || (status == Status::Pass && !warnings.empty())) status = Status::Warn;
    std::vector<std::string>& alike = gpus[status];
    if (!gpu.empty()) alike.push_back(gpu);
  }

  Check check{.name = check_name(title), .detail = "DCGM gives no result", .qualifier = file};
  if (gpus.empty()) return check;
  const auto& [worst, where] = *gpus.rbegin();
  constexpr std::array kVerbs{"passed", "was skipped", "warns", "failed"};
  check.status = worst;
  check.detail = fmt::format("{} {}", title, kVerbs.at(static_cast<std::size_t>(worst)));
  if (!where.empty()) check.detail += fmt::format(" on GPU {}", join(where));
  if (worst == Status::Warn && about_persistence(title))
    reasons.emplace_back("a setting; nvidia-smi -pm 1 turns it on");
  if (!reasons.empty()) check.detail += fmt::format(": {}", join(reasons, "; "));
  return check;
}

void add_version(const char* component, const Field& field, Evidence& evidence) {
  constexpr std::size_t kMostVersions = 1000;
  std::pair<std::string, std::string> version(component, as_name(plain(field)));
  if (std::ranges::count(evidence.versions, version) > 0) return;
  if (evidence.versions.size() == kMostVersions)
    throw InputError("{}: the files may name {} versions at most", field.where(), kMostVersions);
  evidence.versions.push_back(std::move(version));
}

void read_diagnostic(const Field& file, const LineReader& lines, Evidence& evidence) {
  const Field report = file.any_of({"DCGM Diagnostic", "DCGM GPU Diagnostic"});
  for (const Field& category : report["test_categories"].items()) {
    for (const Field& test : category["tests"].items()) add_verdict(judge_test(test, lines.name()), lines, evidence);
  }
  for (const Field& table : {file, report, file["metadata"]}) {
    if (table["version"].present()) add_version("dcgm", table["version"], evidence);
    if (const Field driver = table["Driver Version Detected"]; driver.present())
      add_version("driver", driver, evidence);
    if (const Field error = table["runtime_error"]; error.present()) {
      add_verdict({.name = "dcgm",
                   .status = Status::Fail,
                   .detail = fmt::format("the diagnostic broke off: {}", plain(error)),
                   .qualifier = lines.name()},
                  lines, evidence);
    }
  }
}

/// One file may hold the reports of many nodes.
void read_dcgm(LineReader& lines, Evidence& evidence) {
  const std::size_t before = evidence.verdicts.size();
  bool found = false;
  for (JsonObjects files(lines); const auto file = files.next(); found = true) read_diagnostic(*file, lines, evidence);
  if (!found) refuse_without_object(lines);
  if (evidence.verdicts.size() == before)
    evidence.verdicts.push_back({.name = "dcgm", .detail = "the report holds no test", .qualifier = lines.name()});
}

constexpr std::string_view kMllog = ":::MLLOG";

bool claims_mlperf(std::string_view line) { return contains(line, kMllog); }

/// Time to train is `run_stop` less `run_start`, of a run that reached its target (mlcommons/logging).
Check judge_run(const Field& stop, double start_ms, const std::string& benchmark, const std::string& platform) {
  const double seconds = (stop["time_ms"].number(start_ms, 1e15) - start_ms) / 1000;
  const std::string status = stop["metadata"]["status"].text("not given");
  Check check{.layer = Layer::Training, .name = "time_to_train", .unit = Unit::Time, .qualifier = benchmark};
  if (to_lower(status) == "success") {
    check.status = Status::Pass;
    check.measured = seconds;
    check.detail = fmt::format("a reference: MLPerf's target was reached in {:.2f} min", seconds / 60);
  } else {
    check.status = Status::Fail;
    check.detail = fmt::format("the run missed its target in {:.2f} min; its status is {}", seconds / 60, status);
  }
  if (!platform.empty()) check.detail += fmt::format(", on {}", platform);
  return check;
}

void read_mlperf(LineReader& lines, Evidence& evidence) {
  std::string benchmark;
  std::string platform;
  double start_ms = 0;
  bool running = false;
  bool stopped = false;
  while (const auto line = lines.next()) {
    const std::size_t mark = line->find(kMllog);
    if (mark == std::string_view::npos) continue;
    if (!contains(*line, R"("run_st)") && !contains(*line, R"("submission_)")) continue;
    std::string_view json = line->substr(mark + kMllog.size());
    // Ranks that share a terminal can print on one line.
    json = json.substr(0, json.find(kMllog));
    if (lines.unterminated() && !trim(json).ends_with("}}"))
      throw InputError("{}: the file is cut off inside an event", lines.where());
    const Field event = Field::parse_json(json.substr(0, json.rfind('}') + 1), lines.where());
    const std::string key = event["key"].text();
    if (key == "submission_benchmark" || key == "submission_platform") {
      (key == "submission_benchmark" ? benchmark : platform) = as_name(plain(event["value"]));
    } else if (key == "run_start" && !running) {
      start_ms = event["time_ms"].number(0, 1e15);
      running = true;
    } else if (key == "run_stop" && running) {
      add_verdict(judge_run(event, start_ms, benchmark, platform), lines, evidence);
      running = false;
      stopped = true;
    }
  }
  if (running || !stopped) {
    throw InputError("{}: the MLPerf log is cut off; it has no {}", lines.where(), running ? "run_stop" : "run_start");
  }
}

}  // namespace

std::vector<Format> verdict_formats() {
  return {{"dcgmi diag", claims_dcgm, read_dcgm}, {"MLPerf", claims_mlperf, read_mlperf}};
}

}  // namespace caravan::importers
