"""The parts of a page. Whatever is not one of them is escaped."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path

from markupsafe import Markup, escape

from mmrl.errors import UserError
from mmrl.ownership import Ledger

STYLE = resources.files("mmrl.report").joinpath("style.css").read_text(encoding="utf-8")
PAGE = Markup(
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" content="mmrl {kind}">'
    '<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">'
    '<meta http-equiv="Content-Security-Policy" '
    """content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""
    "<title>{title}</title><style>body {{ font-family: system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; "
    "padding: 0 1rem }} h1 {{ overflow-wrap: anywhere }} {style}</style>"
    '<body class="mmrl"><h1>{title}</h1>{body}</html>'
)


def write_page(path: Path, kind: str, title: str, parts: Iterable[str], ledger: Ledger) -> None:
    ledger.write(path, PAGE.format(kind=kind, title=title, style=Markup(STYLE), body=Markup("\n").join(parts)))


def require_page_name(path: Path, kind: str, option: str) -> None:
    """Refuse a path that is neither a new .html file nor an earlier page. `write_page` keeps an edited one."""
    if path.suffix.lower() not in (".html", ".htm") or (path.exists() and not is_page(path, kind)):
        raise UserError(f"{path}: {option} should name an .html file that is new, or an earlier {kind}")


def is_page(path: Path, kind: str) -> bool:
    """Whether mmrl wrote this file, as a page of this kind."""
    with path.open("rb") as file:
        return f'content="mmrl {kind}"'.encode() in file.read(200)


def element(tag: str, kind: str, *content: str) -> Markup:
    return Markup('<{0} class="{1}">{2}</{0}>').format(tag, kind, Markup().join(content))


def heading(text: str, level: int = 2) -> Markup:
    return element(f"h{level}", "", text)


def paragraph(text: str) -> Markup:
    return element("p", "", text)


def aside(text: str) -> Markup:
    return element("p", "quiet", text)


def notice(*content: str) -> Markup:
    return element("div", "notice", *content)


def legend(colours: Mapping[str, str]) -> Markup:
    entry = Markup('<span><i style="background: {}"></i>{}</span>')
    return element("div", "legend", *(entry.format(colour, name) for name, colour in colours.items()))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    def line(cell: str, values: Sequence[object]) -> Markup:
        texts = (f"{value:.3f}" if isinstance(value, float) else escape(value) for value in values)
        return element("tr", "", *(element(cell, "", text) for text in texts))

    return element("div", "table", element("table", "", line("th", header), *(line("td", row) for row in rows)))
