#include "formats/number_marks.h"

#include "kernels/cells/key_form.h"

namespace pdp::reading {

Texts settled_numbers(Cells cells, char decimal, int thousands, std::optional<Marks> read_with) {
  Texts out;
  out.bytes.reserve(cells.all().size());
  out.offsets.reserve(cells.offsets.size());
  const char other = Marks{decimal}.other();
  for (size_t row = 0; row < cells.size(); ++row) {
    const std::string_view cell = cells[row];
    const auto plain = read_with ? Decimal::of(cell) : std::nullopt;
    if (plain && decimal && (!plain->mark || plain->mark == decimal)) {
      const bool misread = plain->is_ambiguous() && read_with->decimal != decimal;
      out.append(cell), out.add(misread ? "0" : "");
      continue;
    }
    WrittenNumber number;
    if (!number.read(cell)) {
      out.add(cell);
    } else if (!decimal) {
      const auto own = number.decimal_under(read_with.value_or(Marks()));
      out.add(own ? number.plain(*own) : cell);
    } else if (!number.fits(decimal, thousands)) {
      if (number.has(other) && number.fits(other, 0)) {
        throw CellError(
            int64_t(row),
            pdp::quoted(cell) + (other == '.' ? " has a decimal point among decimal commas"
                                              : " has a decimal comma among decimal points"));
      }
      out.add(cell);
    } else if (!read_with && number.unit.empty() && !number.bracketed && !number.fortran) {
      out.append(number.plus ? "+" : ""), out.add(number.plain(decimal));
    } else if ((!number.has('.') && !number.has(',')) ||
               number.decimal_under(read_with.value_or(Marks())) == decimal) {
      out.add(cell);
    } else {
      out.append({cell.data(), number.digits_end});
      if (!number.has(decimal)) out.bytes.push_back(decimal);
      out.bytes.push_back('0');
      out.add({number.digits_end, cell.data() + cell.size()});
    }
  }
  return out;
}

}  // namespace pdp::reading
