"""Builds HTML in which data stays text: whatever is not already `Html` is escaped."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TypeAlias

from tfshard.errors import printable


class Html(str):
    """Markup that `tag` made. Any string operation on it gives plain text again."""


Content: TypeAlias = "str | Iterable[Content] | None"

_VOID_ELEMENTS = {"img", "link", "meta"}


def tag(selector: str, *children: Content, **attributes: object) -> Html:
    """Returns an element, as in `tag("td.n", "3", title="three")`. In attributes, `_` means `-`."""
    name, *classes = selector.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    listed = "".join(
        f' {key.replace("_", "-")}="{_escaped(str(value))}"' for key, value in attributes.items()
    )
    rest = "" if name in _VOID_ELEMENTS else f"{joined(children)}</{name}>"
    return Html(f"<{name}{listed}>{rest}")


def joined(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html(_escaped(content))
    return Html("".join(map(joined, content or ())))


def _escaped(text: str) -> str:
    return escape(text if text.isprintable() else printable(text))


def table(header: Sequence[Content], rows: Iterable[Sequence[Content]], left: int = 1) -> Html:
    """Returns a table. The first `left` columns are text; the others are right-aligned numbers."""

    def line(kind: str, cells: Sequence[Content]) -> Html:
        return tag("tr", (tag(kind + ".n" * (at >= left), cell) for at, cell in enumerate(cells)))

    body = tag("tbody", (line("td", row) for row in rows))
    return tag("div.scroll", tag("table", tag("thead", line("th", header)), body))


def note(*content: Content) -> Html:
    return tag("p.note", content)


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"
