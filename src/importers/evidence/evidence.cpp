#include "importers/evidence/evidence.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "importers/evidence/device_readers.h"

namespace caravan::importers {
namespace {

/// A job's log may hold the output of several of these, whose readers pass over each other's lines.
bool shares_files(const Format* format) {
  constexpr auto kNames = std::to_array<std::string_view>({"nccl-tests", "OSU", "nvidia-smi topo", "MLPerf"});
  return std::ranges::count(kNames, format->name) > 0;
}

bool is_kernel_log(const Format* format) { return format->name == "kernel log"; }

bool is_lost_gpu(const Format* format) { return format->name == lost_gpus().name; }

/// The readers of nvidia-smi's reports take its errors too.
bool reads_lost_gpus(const Format* format) {
  return format->name == nvidia_smi_xml().name || format->name == nvidia_smi_csv().name ||
         format->name == nvlink_status().name;
}

struct Claim {
  const Format* format;
  /// Its first line.
  std::string where;
};

/// The formats whose lines are in a file, from `line` on and in order. Other programs stamp their lines as the kernel
/// does, so a kernel log gives way to any other format unless a GPU's driver speaks in it.
std::vector<Claim> claims_from(std::string_view line, LineReader& lines, const std::vector<Format>& formats) {
  constexpr int kLinesAhead = 100'000;
  std::vector<Claim> claims;
  bool driver = false;
  std::optional<std::string_view> next = line;
  for (int ahead = 0; next && ahead < kLinesAhead; ++ahead, next = lines.next()) {
    driver = driver || is_from_gpu_driver(*next);
    for (const Format& format : formats) {
      if (std::ranges::count(claims, &format, &Claim::format) == 0 && format.claims(*next))
        claims.push_back({&format, lines.where()});
    }
  }
  if (!driver && claims.size() > 1)
    std::erase_if(claims, [](const Claim& claim) { return is_kernel_log(claim.format); });
  // A lost GPU is read beside any other format, and never in its place.
  std::ranges::stable_sort(claims, {}, [](const Claim& claim) { return is_lost_gpu(claim.format); });
  if (is_lost_gpu(claims.back().format) && reads_lost_gpus(claims.front().format)) claims.pop_back();
  return claims;
}

/// The first format is read, with those that can share its file. Nothing else is passed over in silence.
std::vector<const Format*> choose(const std::vector<Claim>& claims, Evidence& evidence) {
  const auto shares = [](const Format* format) { return shares_files(format) || is_kernel_log(format); };
  const Format* const first = claims.front().format;
  std::vector<const Format*> chosen;
  for (const auto& [format, where] : claims) {
    if (format == first || is_kernel_log(format) || is_lost_gpu(format) || (shares(first) && shares(format))) {
      chosen.push_back(format);
    } else {
      add_warning(
          fmt::format("{} looks like {}, which is not read there; give it in a file of its own", where, format->name),
          evidence);
    }
  }
  return chosen;
}

/// Why a line that no format claims may still be of one; empty if it is not.
std::string near_miss(std::string_view line, const std::vector<Format>& formats) {
  // A label, a date and a time, and a level.
  constexpr int kLongestPrefix = 4;
  std::size_t at = 0;
  for (int words = 0; words < kLongestPrefix; ++words) {
    at = line.find_first_of(" \t", line.find_first_not_of(" \t", at));
    if (at == std::string_view::npos) break;
    for (const Format& format : formats) {
      if (format.claims(trim(line.substr(at))))
        return fmt::format(
            "looks like {} after the prefix {}; remove it from the lines, and give each node's output in "
            "a file of its own",
            format.name, quote(line.substr(0, at)));
    }
  }
  return "";
}

/// It looks at the top of the file only, since the search is slow.
void refuse_prefixes(const std::string& path, const std::vector<Format>& formats) {
  constexpr int kLines = 200;
  LineReader lines(path);
  for (int i = 0; i < kLines; ++i) {
    const auto line = lines.next();
    if (!line) return;
    const std::string cause = near_miss(*line, formats);
    if (!cause.empty()) throw InputError("{} {}", lines.where(), cause);
  }
}

std::vector<Claim> recognise(const std::string& path, const std::vector<Format>& formats) {
  LineReader lines(path);
  std::string opening;
  while (const auto line = lines.next()) {
    if (opening.empty() && !trim(*line).empty()) opening = fmt::format("{} is {}", lines.where(), quote(*line));
    if (std::ranges::any_of(formats, [&](const Format& format) { return format.claims(*line); }))
      return claims_from(*line, lines, formats);
  }
  if (opening.empty()) throw InputError("{} is empty", path);
  refuse_prefixes(path, formats);
  std::vector<std::string> known;
  known.reserve(formats.size());
  for (const Format& format : formats) known.emplace_back(format.name);
  throw InputError("{}, and the file is in no known format. These are known: {}", opening, join(known));
}

}  // namespace

Evidence read_evidence(const std::vector<std::string>& paths) {
  std::vector<Format> formats;
  for (const auto& some : {cluster_formats(), device_formats(), std::vector{dcgm_diag(), mlperf_log()}})
    formats.insert(formats.end(), some.begin(), some.end());
  Evidence evidence;
  for (const std::string& path : paths) {
    if (path == "-" || is_read_once(path)) throw InputError("{} is a stream; save it as a file first", path);
    const std::vector<const Format*> found = choose(recognise(path, formats), evidence);
    for (const Format* const format : found) {
      evidence.files.push_back({path, std::string(format->name)});
      LineReader lines(path);
      try {
        format->read(lines, evidence);
      } catch (const InputError& error) {
        // Nodes that print their matrices at once garble them, which need not cost the job's results.
        if (found.size() == 1 || format->name != "nvidia-smi topo") throw;
        add_warning(error.what(), evidence);
      }
    }
  }
  merge_link_lists(evidence.devices);
  return evidence;
}

}  // namespace caravan::importers
