#include <algorithm>
#include <cctype>
#include <numeric>
#include <set>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "importers/evidence/benchmarks.h"

// The matrix that `nvidia-smi topo -m` prints.
namespace caravan::importers {
namespace {

constexpr int kMostGpus = 128;

/// The NVLinks between each two GPUs.
using Matrix = std::vector<std::vector<int>>;

using Cells = std::vector<std::string>;

/// In upper case, whichever separator a spreadsheet has put between them.
Cells cells_of(std::string_view line) {
  Cells cells;
  for (std::string_view word : untagged_words(line)) {
    // The label of `srun -l`.
    if (cells.empty() && word.ends_with(':')) continue;
    // A copy from a terminal may keep the codes that underline the header, without their escape character.
    if (contains(word, "[4m")) word = importers::logs::after(word, "[4m");
    std::string plain(word);
    for (char& c : plain)
      c = contains(";|\"", {&c, 1}) ? ',' : static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
    for (const std::string_view cell : split(plain, ',')) {
      if (!cell.empty()) cells.emplace_back(cell);
    }
  }
  return cells;
}

bool is_gpu(std::string_view word) { return word.starts_with("GPU") && as_number(word.substr(3)); }

bool claims(std::string_view line) {
  if (!contains(line, "GPU0") && !contains(line, "gpu0") && !contains(line, "Gpu0")) return false;
  const Cells words = cells_of(line);
  return words.size() > 1 && words[0] == "GPU0" && (words[1] == "GPU1" || contains(to_lower(line), "cpu affinity"));
}

std::vector<int> read_row(const Cells& words, int gpu, int gpus, const LineReader& lines) {
  if (std::ssize(words) <= gpus) throw InputError("{}: the row of GPU{} is cut off", lines.where(), gpu);
  std::vector<int> row;
  for (int peer = 0; peer < gpus; ++peer) {
    const std::string_view cell = words[peer + 1];
    const double links = cell.starts_with("NV") ? as_number(cell.substr(2)).value_or(0) : 0;
    const Words others = peer == gpu ? Words{"X"} : Words{"PIX", "PXB", "PHB", "NODE", "SYS", "SOC", "C2C"};
    if ((links < 1 || links > 1000 || peer == gpu) && std::ranges::count(others, cell) == 0)
      throw InputError("{}: {} is no connection between GPU{} and GPU{}", lines.where(), quote(cell), gpu, peer);
    row.push_back(static_cast<int>(links));
  }
  return row;
}

int reach(const Matrix& matrix, std::size_t from) {
  std::vector<std::size_t> reached{from};
  std::vector<bool> seen(matrix.size());
  seen[from] = true;
  for (std::size_t i = 0; i < reached.size(); ++i) {
    for (std::size_t peer = 0; peer < matrix.size(); ++peer) {
      if (matrix[reached[i]][peer] == 0 || seen[peer]) continue;
      seen[peer] = true;
      reached.push_back(peer);
    }
  }
  return static_cast<int>(reached.size());
}

void count_nvlinks(const Matrix& matrix, NodeTopology& node) {
  // No GPU has more. A row that adds up to more counts the same links again for each peer behind a switch.
  constexpr int kMostLinks = 18;
  node.nvlink_group = node.gpus;
  for (std::size_t gpu = 0; gpu < matrix.size(); ++gpu) {
    const std::vector<int>& row = matrix[gpu];
    const int sum = std::accumulate(row.begin(), row.end(), 0);
    const int links = sum > kMostLinks ? std::ranges::max(row) : sum;
    node.nvlinks = gpu == 0 ? links : std::min(node.nvlinks, links);
    node.nvlink_group = std::min(node.nvlink_group, reach(matrix, gpu));
    node.mesh = node.mesh || (sum <= kMostLinks && sum > std::ranges::max(row));
  }
}

/// Nothing if no other matrix starts.
std::optional<NodeTopology> read_matrix(LineReader& lines) {
  NodeTopology node;
  Matrix matrix;
  while (const auto line = lines.next()) {
    const Cells words = cells_of(*line);
    if (node.gpus == 0 && claims(*line)) {
      node.source = lines.where();
      const auto nics = std::ranges::find_if_not(words, is_gpu);
      node.gpus = static_cast<int>(nics - words.begin());
      node.nics = static_cast<int>(std::find(nics, words.end(), "CPU") - nics);
      if (node.gpus > kMostGpus) throw InputError("{}: a node may have at most {} GPUs", lines.where(), kMostGpus);
    } else if (node.gpus > 0 && !words.empty() && words[0] == fmt::format("GPU{}", matrix.size())) {
      matrix.push_back(read_row(words, static_cast<int>(matrix.size()), node.gpus, lines));
      if (std::ssize(matrix) < node.gpus) continue;
      count_nvlinks(matrix, node);
      return node;
    }
  }
  if (node.gpus == 0) return std::nullopt;
  throw InputError("{}: the matrix is cut off after {} of {}", lines.where(), matrix.size(), counted(node.gpus, "GPU"));
}

/// A file may hold the matrices of many nodes. Of those that are alike, the first stands for all.
void read(LineReader& lines, Evidence& evidence) {
  constexpr std::size_t kMostKinds = 1000;
  std::set<std::tuple<int, int, int, int, bool>> kinds;
  try {
    while (auto node = read_matrix(lines)) {
      if (kinds.empty()) node->source = lines.name();
      if (kinds.emplace(node->gpus, node->nics, node->nvlink_group, node->nvlinks, node->mesh).second)
        evidence.node_topologies.push_back(*node);
      if (kinds.size() > kMostKinds)
        throw InputError("{}: a file may hold {} different matrices at most", lines.where(), kMostKinds);
    }
  } catch (const InputError& error) {
    if (kinds.empty()) throw;
    add_warning(fmt::format("{}; the matrices from there on are not read", error.what()), evidence);
  }
}

}  // namespace

Format gpu_matrix_format() { return {"nvidia-smi topo", claims, read}; }

}  // namespace caravan::importers
