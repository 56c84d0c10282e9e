// Lists that are written as text: "a|b" with a separator, or "[a, 'b']" in brackets.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

namespace pdp {

enum class ListText {
  kSplit,
  kNotAList,
  kShortened,  // It was printed with "..." in place of most items.
};

// Calls visit with each item, or with nothing for an item that is null or empty. Items are trimmed.
// With no separator the text must be blank or in brackets, as JSON, Python, NumPy, Postgres, R and
// Spark print lists. If the separator is a space, a run of spaces counts as one.
ListText split_list(std::string_view text, std::string_view separator,
                    const std::function<void(std::optional<std::string_view>)>& visit);

}  // namespace pdp
