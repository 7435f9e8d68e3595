#include "runtime/probe/storage.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <random>

#include "base/error.h"
#include "base/text.h"
#include "runtime/probe/survey.h"

namespace caravan::probe {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kPage = 4096;
constexpr std::size_t kBlock = 4 << 20;
constexpr std::size_t kLeastShard = 4 * kBlock;
constexpr std::size_t kMostShard = 256 * kBlock;
constexpr std::size_t kSmallFile = 4 * kPage;
constexpr int kMostSmallFiles = 1000;

/// Aligned as reading past the page cache needs.
struct alignas(kPage) Block {
  std::array<std::uint64_t, kBlock / 8> words;
};

/// What one rank may write: the ranks together leave half of the free space alone.
std::size_t room_for_one(const std::string& folder, int ranks) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  return error ? 0 : space.available / 2 / ranks;
}

class File {
 public:
  File(const fs::path& path, int flags) : descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0600)) {
    require(descriptor_ >= 0, "open");
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor_); }

  void write(const Block& block, std::size_t size, std::size_t offset) const {
    transfer(pwrite, reinterpret_cast<const char*>(&block), size, offset, "write");
  }
  void read(Block& block, std::size_t size, std::size_t offset) const {
    transfer(pread, reinterpret_cast<char*>(&block), size, offset, "read");
  }
  void sync() const { require(fsync(descriptor_) == 0, "sync"); }
  /// For a file that has been synced. Where direct reads are refused, dropping its pages has to do.
  void leave_cache() const {
    posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
    fcntl(descriptor_, F_SETFL, O_DIRECT);
  }

 private:
  static void require(bool done, const char* verb) {
    if (!done) throw RunError("cannot {} a file: {}", verb, std::strerror(errno));
  }

  template <typename Call, typename Byte>
  void transfer(Call call, Byte* data, std::size_t size, std::size_t offset, const char* verb) const {
    for (std::size_t done = 0; done < size;) {
      const ssize_t moved = call(descriptor_, data + done, size - done, static_cast<off_t>(offset + done));
      if (moved == 0) throw RunError("a file is shorter than what was written to it");
      require(moved > 0 || errno == EINTR, verb);
      done += std::max<ssize_t>(moved, 0);
    }
  }

  int descriptor_;
};

/// One rank's folder and files.
class Scratch {
 public:
  explicit Scratch(const std::string& parent) : path_((fs::path(parent) / "caravan-probe-XXXXXX").string()) {
    std::ranges::generate(block_->words, std::mt19937_64(std::random_device()()));
    if (mkdtemp(path_.data()) == nullptr) throw RunError("cannot make a folder: {}", std::strerror(errno));
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    shard_.reset();
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  /// The file loses its name at once, so that even a process that is killed gives its space back.
  void start_shard() {
    shard_.emplace(fs::path(path_) / "shard", O_RDWR | O_CREAT | O_EXCL);
    fs::remove(fs::path(path_) / "shard");
  }

  void write_shard(std::size_t size) {
    for (std::size_t offset = 0; offset < size; offset += kBlock) {
      // Random bytes, and no two pages alike: storage that compresses or deduplicates gains nothing.
      for (std::size_t at = 0; at < kBlock; at += kPage) block_->words[at / 8] = offset + at;
      shard_->write(*block_, kBlock, offset);
    }
    shard_->sync();
  }

  const File& shard() const { return *shard_; }

  void read_shard(std::size_t size) {
    for (std::size_t offset = 0; offset < size; offset += kBlock) {
      shard_->read(*block_, kBlock, offset);
      for (std::size_t at = 0; at < kBlock; at += kPage) {
        if (block_->words[at / 8] != offset + at) throw RunError("a file reads back wrong at byte {}", offset + at);
      }
    }
  }

  void write_small_files(Seconds spell) {
    shard_.reset();
    for (const Stopwatch stopwatch; small_files_ < kMostSmallFiles && stopwatch.elapsed() < spell; ++small_files_) {
      const File file(small_file(small_files_), O_WRONLY | O_CREAT | O_EXCL);
      file.write(*block_, kSmallFile, 0);
      file.sync();
      file.leave_cache();
    }
  }

  void read_small_files() {
    for (int i = 0; i < small_files_; ++i) File(small_file(i), O_RDONLY).read(*block_, kSmallFile, 0);
  }

  int small_files() const { return small_files_; }

 private:
  fs::path small_file(int number) const { return fs::path(path_) / std::to_string(number); }

  std::string path_;
  std::unique_ptr<Block> block_ = std::make_unique<Block>();
  std::optional<File> shard_;
  int small_files_ = 0;
};

}  // namespace

void check_storage(const std::string& folder, int ranks) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) throw InputError("--storage {} is not a folder", quote(folder));
  if (access(folder.c_str(), W_OK | X_OK) != 0) {
    throw InputError("--storage {} cannot be written: {}", quote(folder), std::strerror(errno));
  }
  if (const std::size_t room = room_for_one(folder, ranks); room < kLeastShard) {
    throw InputError("--storage {} has {} free, but needs {} for {}", quote(folder),
                     to_string(Bytes(2.0 * ranks * static_cast<double>(room))),
                     to_string(Bytes(2.0 * ranks * kLeastShard)), counted(ranks, "rank"));
  }
}

cluster::StorageRates measure_storage(const comm::Group& world, const std::string& folder, Seconds spell) {
  std::optional<Scratch> scratch;
  // Returns the slowest rank's time. One rank's error ends the job, so all remove their files before any throws.
  const auto together = [&](const std::function<void()>& work) {
    std::string failure;
    const Stopwatch stopwatch;
    try {
      work();
    } catch (const std::runtime_error& error) {
      failure = fmt::format("storage {} failed on {}: {}", quote(folder), world.transport().host(), error.what());
    }
    const Seconds time = stopwatch.elapsed();
    for (const std::string& text : world.all_gather_text(failure)) {
      if (text.empty()) continue;
      scratch.reset();
      world.barrier();
      throw RunError("{}", text);
    }
    return std::ranges::max(world.all_gather_value(time));
  };

  const std::size_t room =
      std::min(kMostShard, std::ranges::min(world.all_gather_value(room_for_one(folder, world.size()))));
  together([&] { scratch.emplace(folder); });
  cluster::StorageRates rates{.source = folder};
  for (std::size_t size = kLeastShard; !rates.read; size *= 4) {
    const Bytes total(static_cast<double>(size) * world.size());
    together([&] { scratch->start_shard(); });
    const Seconds writing = together([&] { scratch->write_shard(size); });
    if (writing < spell / 2 && 4 * size <= room) continue;
    rates.write = total / writing;
    together([&] { scratch->shard().leave_cache(); });
    rates.read = total / together([&] { scratch->read_shard(size); });
  }
  together([&] { scratch->write_small_files(spell); });
  const Seconds reading = together([&] { scratch->read_small_files(); });
  rates.small_files_per_s = 0;
  for (const int count : world.all_gather_value(scratch->small_files()))
    *rates.small_files_per_s += count / reading.value();
  together([&] { scratch.reset(); });
  return rates;
}

}  // namespace caravan::probe
