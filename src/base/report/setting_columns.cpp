#include "base/report/setting_columns.h"

namespace caravan {
namespace {

Type::Kind kind_of(Setting::Kind kind) {
  switch (kind) {
    case Setting::Kind::Switch: return Type::Kind::Flag;
    case Setting::Kind::Count: return Type::Kind::Count;
    case Setting::Kind::Number: return Type::Kind::Number;
    case Setting::Kind::Time: return Type::Kind::Time;
    case Setting::Kind::Size: return Type::Kind::Size;
    case Setting::Kind::Rate: return Type::Kind::Rate;
    default: return Type::Kind::Text;
  }
}

Column::Cell cell_of(const Setting::Item& item) {
  return std::visit([]<typename Value>(const Value& value) { return Column::Cell(std::in_place_type<Value>, value); },
                    item);
}

}  // namespace

Column column_of(const Setting& setting, const void* owner) {
  Type item{kind_of(setting.kind)};
  if (setting.kind == Setting::Kind::Choice) item.choices = setting.choices;
  Column column{setting.key(), setting.flag().substr(2),
                setting.is_list ? Type{.kind = Type::Kind::List, .item = std::make_shared<Type>(item)} : item,
                kInJson | kInTables};
  column.type.nullable = !setting.value();
  const std::ptrdiff_t offset = static_cast<const char*>(setting.binding.field) - static_cast<const char*>(owner);
  column.cell = [get = setting.binding.get, offset, is_list = setting.is_list, kind = item.kind](const void* row) {
    const Setting::Value value = get(static_cast<const char*>(row) + offset);
    if (!value) return Column::Cell(nullptr);
    if (!is_list) return cell_of(value->front());
    Json list = Json::list();
    for (const Setting::Item& each : *value) list.push(detail::json_of(cell_of(each), kind));
    return Column::Cell(std::move(list));
  };
  column.unremarkable = column.text(owner);
  return column;
}

}  // namespace caravan
