#include "runtime/run/new_folder.h"

#include "base/scratch_folder.h"
#include "runtime/train/checkpoint_writer.h"

namespace caravan::run {

namespace fs = std::filesystem;

void write_new_folder(const fs::path& folder, double bytes, const std::function<void(const fs::path&)>& fill) {
  const fs::path target = (fs::weakly_canonical(fs::absolute(folder)) / "").parent_path();
  std::error_code error;
  if (fs::exists(target, error) && !(fs::is_directory(target) && fs::is_empty(target)))
    throw InputError("--out {} is there already; name a new or empty folder", printable(folder.string()));
  if (const std::optional<Bytes> room = train::free_room(target); room && *room < Bytes(bytes)) {
    throw InputError("the disk of --out {} has {} free, but the model takes {}", printable(folder.string()),
                     to_string(*room), to_string(Bytes(bytes)));
  }
  if (fs::create_directories(target.parent_path(), error); error)
    throw InputError("--out {}: {}", printable(folder.string()), error.message());
  const ScratchFolder beside(target.parent_path());
  const fs::path draft = beside.path() / "model";
  fs::create_directory(draft);
  fill(draft);
  fs::rename(draft, target);
}

}  // namespace caravan::run
