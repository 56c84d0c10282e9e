// Lists that are written as text: "a|b" with a separator, or "[a, 'b']" in brackets.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

namespace pdp {

// Calls visit with each item, or with nothing for an item that is null. Items are trimmed and
// empty ones dropped. With no separator the text must be blank or in brackets, as JSON, Python
// and NumPy print lists; if it is not, returns false.
bool split_list(std::string_view text, std::string_view separator,
                const std::function<void(std::optional<std::string_view>)>& visit);

}  // namespace pdp
