#pragma once

#include <string>
#include <vector>

namespace caravan {

/// Text in aligned columns. A heading that starts with '<' is aligned left, the others right.
class Table {
 public:
  explicit Table(std::vector<std::string> headings);
  void add(std::vector<std::string> cells);
  /// With one cell for each row so far.
  void add_column(std::string heading, const std::vector<std::string>& cells);
  /// Leaves out the row of headings if all are empty, and any column that is empty below its heading.
  std::string render() const;

 private:
  bool headed_ = false;
  std::vector<bool> left_;
  std::vector<std::vector<std::string>> rows_;
};

/// "35.4%"
std::string percent(double fraction, int decimals = 1);

}  // namespace caravan
