"""Makes users' text safe to show in a terminal or on a page, and lays out HTML tables."""

import html
from collections.abc import Iterable, Sequence

# Greys are translucent and text takes its colour from outside, to suit light and dark pages.
STYLE = """<style>
.pdp{font:14px/1.45 system-ui,sans-serif;overflow-x:auto}
.pdp h2{font-size:1.1em;margin:1.4em 0 .4em}
.pdp p{margin:.3em 0;overflow-wrap:anywhere}
.pdp table{border-collapse:collapse;width:100%;margin-top:.6em}
.pdp th,.pdp td{padding:.5em .7em;text-align:left;vertical-align:top;white-space:normal}
.pdp th{font-size:.85em;border-bottom:2px solid #8886;white-space:nowrap}
.pdp td{border-bottom:1px solid #8883;overflow-wrap:break-word;max-width:34em}
.pdp td:first-child{font-weight:600;max-width:14em}
.pdp .number{text-align:right;font-variant-numeric:tabular-nums;white-space:nowrap}
.pdp code{font:.9em ui-monospace,monospace;background:none;padding:0;overflow-wrap:anywhere}
.pdp small{display:block;opacity:.72;font-size:.9em}
.pdp ul{margin:0;padding:0;list-style:none}
.pdp li{border-left:4px solid #e08a00;background:#e08a0018;padding:.35em .7em;margin:.3em 0;
overflow-wrap:anywhere}
.pdp .flagged td:first-child{box-shadow:inset 4px 0 #e08a00}
.pdp .chart{width:17em;font-size:.86em}
.pdp .bars{display:flex;gap:1px;height:3.6em;border-bottom:1px solid #8888}
.pdp .bars span{flex:1;display:flex;align-items:flex-end}
.pdp .bars i{flex:1}
.pdp i,.pdp .key{background:#3b82c4}
.pdp i.before,.pdp .key.before{background:#999}
.pdp .key{display:inline-block;width:.8em;height:.8em;margin-right:.3em}
.pdp .ends,.pdp .top{display:flex;justify-content:space-between;gap:.6em;position:relative}
.pdp .top{padding:0 .3em;margin-bottom:2px}
.pdp .top bdi{overflow:hidden;text-overflow:ellipsis;white-space:pre}
.pdp .top i{position:absolute;left:0;height:100%;opacity:.3}
.pdp .top i.before{top:100%;height:2px;opacity:1}
</style>"""


def printable(text: str, most: int | None = None) -> str:
    """Returns the text on one line, with control characters spelled out, cut to ``most``."""
    if most is not None and len(text) > most:
        text = text[: most - 1] + "…"
    return text if text.isprintable() else "".join(map(_visible, text))


def _visible(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]


def escaped(text: str, most: int | None = None) -> str:
    """Returns ``printable(text, most)`` as HTML."""
    return html.escape(printable(text, most))


def table_html(
    headers: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    numbers: Sequence[str] = (),
    flagged: Sequence[int] = (),
) -> str:
    """A table of cells that are already HTML. ``numbers`` names the headers to align right."""
    classes = [' class="number"' * (header in numbers) for header in headers]

    def line(tag: str, cells: Sequence[str], flag: bool = False) -> str:
        pairs = zip(classes, cells, strict=True)
        opening = '<tr class="flagged">' if flag else "<tr>"
        return opening + "".join(f"<{tag}{c}>{cell}</{tag}>" for c, cell in pairs) + "</tr>\n"

    body = "".join(line("td", row, at in flagged) for at, row in enumerate(rows))
    return f"<table><thead>{line('th', headers)}</thead><tbody>\n{body}</tbody></table>"


def fragment(body: str) -> str:
    """HTML for a notebook, which is told not to read dollar signs as mathematics."""
    return f'{STYLE}\n<div class="pdp tex2jax_ignore mathjax_ignore">\n{body}\n</div>'
