#include "runtime/train/checkpoint_writer.h"

#include <cmath>
#include <numeric>
#include <regex>

#include "base/checksum.h"

namespace caravan::train {
namespace {

namespace fs = std::filesystem;

constexpr comm::CommunicatorId kCheckpointCommunicator{3};
/// Marks a folder that is being written or removed.
constexpr std::string_view kUnfinished = ".partial";

fs::path unfinished(fs::path path) { return path += kUnfinished; }

std::string file_name(int rank) { return fmt::format("rank-{:05}.safetensors", rank); }

/// It loses its name first, so that no crash leaves a part of one.
void remove_checkpoint(const fs::path& path, std::error_code& error) {
  fs::rename(path, unfinished(path), error);
  std::error_code ignored;
  fs::remove_all(unfinished(path), ignored);
}

/// Whoever put a file of their own into a checkpoint wants to keep both.
bool has_foreign_files(const fs::path& checkpoint) {
  static const std::regex kOurs(R"(\..*|checkpoint\.(json|xxh3).*|rank-\d+\.safetensors)");
  std::error_code ignored;
  return std::ranges::any_of(fs::directory_iterator(checkpoint, ignored),
                             [](const fs::path& file) { return !std::regex_match(file.filename().string(), kOurs); });
}

/// Oldest first.
std::vector<fs::path> expendable(const fs::path& folder, Retention retention) {
  std::vector<fs::path> paths;
  bool reaches_back = !retention.back_to;
  int newer = 0;
  for (const fs::path& path : list_checkpoints(folder)) {
    const int step = step_of(path);
    const bool is_reached = std::erase_if(retention.reaching, [&](int limit) { return step <= limit; }) > 0;
    if (newer++ >= retention.newest && reaches_back && !is_reached && !has_foreign_files(path)) paths.push_back(path);
    reaches_back = reaches_back || step <= retention.back_to;
  }
  std::ranges::reverse(paths);
  return paths;
}

/// Returns whether there were any.
bool remove_old(const fs::path& folder, const Retention& retention) {
  const std::vector<fs::path> paths = expendable(folder, retention);
  std::error_code ignored;  // an old checkpoint that stays is no reason to fail a new one
  for (const fs::path& path : paths) remove_checkpoint(path, ignored);
  return !paths.empty();
}

Bytes size_of(const fs::path& checkpoint) {
  Bytes size;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(checkpoint, error)) {
    if (const std::uintmax_t bytes = file.file_size(error); !error) size += Bytes(static_cast<double>(bytes));
  }
  return size;
}

bool is_lack_of_room(const std::string& failure) {
  const auto names = [&](int cause) {
    return failure.find(std::generic_category().message(cause)) != std::string::npos;
  };
  return names(ENOSPC) || names(EDQUOT);
}

}  // namespace

std::optional<Bytes> free_room(const fs::path& folder) {
  std::error_code error;
  fs::path existing = fs::absolute(folder);
  while (!fs::exists(existing, error) && existing.has_relative_path()) existing = existing.parent_path();
  const fs::space_info space = fs::space(existing, error);
  return error || space.capacity == 0 ? std::nullopt : std::optional(Bytes(static_cast<double>(space.available)));
}

std::optional<int> make_room(const fs::path& folder, Retention retention, Bytes bytes) {
  Bytes lacking = bytes - free_room(folder).value_or(bytes);
  if (lacking <= Bytes()) return std::nullopt;
  retention.newest = retention.fewest;
  std::vector<fs::path> going;
  for (const fs::path& path : expendable(folder, retention)) {
    if (lacking > Bytes()) lacking -= size_of(going.emplace_back(path));
  }
  if (lacking > Bytes()) return std::nullopt;
  std::error_code ignored;
  for (const fs::path& path : going) remove_checkpoint(path, ignored);
  return static_cast<int>(list_checkpoints(folder).size());
}

bool is_unfinished(const fs::path& checkpoint) {
  static const std::regex kName(R"(step-\d{10}\.partial)");
  return std::regex_match(checkpoint.filename().string(), kName);
}

void keep_for_good(const fs::path& checkpoint, std::string_view why) {
  const fs::path note = checkpoint / "keep.txt";
  if (!fs::exists(note))
    write_text(note, fmt::format("{}. No run removes this checkpoint while this file is here.\n", why));
}

void set_aside(const fs::path& checkpoint, std::string_view why) {
  std::string name = fmt::format("{}.{}", checkpoint.string(), why);
  for (int n = 2; fs::exists(fs::symlink_status(name)); ++n)
    name = fmt::format("{}.{}-{}", checkpoint.string(), why, n);
  fs::rename(checkpoint, name);
}

void remove_unfinished(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (is_unfinished(entry.path())) fs::remove_all(entry.path(), ignored);
  }
}

void undo_checkpoints_after(const fs::path& folder, int step, const std::function<bool(int)>& is_kept) {
  for (const fs::path& path : list_checkpoints(folder)) {
    if (step_of(path) <= step) return;
    std::error_code error;
    is_kept(step_of(path)) || has_foreign_files(path) ? set_aside(path, "rolled-back") : remove_checkpoint(path, error);
    if (error) throw RunError("cannot remove {}: {}", path.string(), error.message());
    flush_to_disk(folder);
  }
}

bool all_finite(const std::map<std::string, at::Tensor>& tensors) {
  // A sum needs no copy, and overflows only for values that are as good as infinite.
  return std::ranges::all_of(tensors, [](const std::pair<const std::string, at::Tensor>& entry) {
    const at::Tensor& values = entry.second;
    return std::isfinite((values.scalar_type() == at::kHalf ? values.sum(at::kFloat) : values.sum()).item<double>());
  });
}

CheckpointWriter::CheckpointWriter(comm::Transport& transport, fs::path folder)
    : world_(transport, comm::Group::world(transport).members(), kCheckpointCommunicator), folder_(std::move(folder)) {}

std::string CheckpointWriter::together(const std::function<void()>& work) const {
  std::string own;
  try {
    work();
  } catch (const std::runtime_error& error) {
    own = error.what();
  }
  for (const std::string& failure : world_.all_gather_text(own)) {
    if (!failure.empty()) return failure;
  }
  return "";
}

std::string CheckpointWriter::write(const std::map<std::string, at::Tensor>& tensors, const Order& order) const {
  const bool leads = world_.index() == 0;
  const fs::path path = checkpoint_path(folder_, order.step);
  const fs::path draft = unfinished(path);
  CheckpointFile own{file_name(world_.index())};
  std::string failure = together([&] {
    if (leads) fs::create_directories(draft);
  });
  if (!failure.empty()) return failure;
  failure = together([&] {
    write_safetensors(draft / own.name, tensors);
    flush_to_disk(draft / own.name);
    const InputFile written(draft / own.name);
    own.bytes = written.size();
    own.checksum = checksum(written);
  });
  if (failure.empty()) {
    const std::vector<std::int64_t> sizes = world_.all_gather_value(own.bytes);
    const std::vector<std::string> checksums = world_.all_gather_text(own.checksum);
    failure = together([&] {
      if (!leads) return;
      std::vector<CheckpointFile> files(sizes.size());
      for (int rank = 0; rank < world_.size(); ++rank) files[rank] = {file_name(rank), sizes[rank], checksums[rank]};
      write_manifest(draft, order.step, order.run, files);
      if (order.is_milestone) keep_for_good(draft, "A milestone");
      if (order.before_publishing) order.before_publishing();
      flush_to_disk(draft);
      fs::rename(draft, path);
      flush_to_disk(folder_);
      remove_old(folder_, order.retention);
    });
  }
  std::error_code ignored;
  if (leads && !failure.empty()) fs::remove_all(draft, ignored);
  return failure;
}

CheckpointWriter::Outcome CheckpointWriter::save(const std::map<std::string, at::Tensor>& tensors,
                                                 const Order& order) const {
  Outcome outcome{order.step};
  outcome.failure = together([&] {
    if (!all_finite(tensors)) throw RunError("its weights or moments are not all finite");
  });
  if (!outcome.failure.empty()) return outcome;

  constexpr Bytes kSmallFiles{32 << 10};
  Bytes own;
  for (const auto& [key, tensor] : tensors) own += Bytes(static_cast<double>(tensor.nbytes())) + kHeaderEntry;
  const std::vector<Bytes> sizes = world_.all_gather_value(own);
  Retention beside_it = order.retention;
  for (int* const count : {&beside_it.newest, &beside_it.fewest}) *count = std::max(*count - 1, 1);
  const bool leads = world_.index() == 0;
  if (leads) {
    const auto left = make_room(folder_, beside_it, std::accumulate(sizes.begin(), sizes.end(), kSmallFiles));
    outcome.cramped = left && *left < beside_it.newest;
  }
  outcome.failure = write(tensors, order);
  // A quota shows only when it is reached.
  if (is_lack_of_room(outcome.failure) &&
      world_.all_gather_value(leads && remove_old(folder_, beside_it) ? 1 : 0).front() != 0)
    outcome.failure = write(tensors, order);
  return outcome;
}

void CheckpointWriter::start(const std::vector<Fragment>& fragments, Order order) {
  std::map<std::string, at::Tensor> tensors;
  for (const Fragment& fragment : fragments) tensors[key_of(fragment)] = fragment.values;
  busy_ = true;
  stream_.submit([this, tensors = std::move(tensors), order = std::move(order)] {
    const Stopwatch stopwatch;
    outcome_ = save(tensors, order);
    outcome_->time = stopwatch.elapsed();
    busy_ = false;
  });
}

std::optional<CheckpointWriter::Outcome> CheckpointWriter::take_outcome() {
  wait();
  return std::exchange(outcome_, std::nullopt);
}

}  // namespace caravan::train
