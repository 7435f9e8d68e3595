#include "plan/change.h"

#include "base/text.h"

namespace caravan::plan {

std::string Change::text() const {
  if (!to) return "remove " + argument;
  if (to->empty()) return "add " + argument;
  return from ? fmt::format("set {} to {}, from {}", argument, *to, *from) : fmt::format("set {} to {}", argument, *to);
}

void list_columns(Columns<Change>& columns) {
  columns.name("Change",
               "Of one of a framework's own arguments. Null means left out, and a switch has an empty value.");
  columns.add("argument", &Change::argument);
  columns.add("old", &Change::from);
  columns.add("new", &Change::to);
}

std::string FasterSetting::text() const {
  std::vector<std::string> each;
  each.reserve(changes.size());
  for (const Change& change : changes) each.push_back(change.text());
  return each.empty() ? "use " + flags : join(each, "; ");
}

void list_columns(Columns<FasterSetting>& columns) {
  columns.name("FasterSetting", "A setting that would shorten the step, and change nothing else.");
  columns.add("flags", &FasterSetting::flags);
  columns.add("step_time_s", &FasterSetting::step_time);
  columns.add("changes", &FasterSetting::changes);
}

}  // namespace caravan::plan
