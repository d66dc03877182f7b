"""The HTML elements that both kinds of page use. A string is escaped unless it is ``Markup``."""

import base64
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any

from markupsafe import Markup, escape

from .._files import PAGE_OPENING

NOT_CALIBRATED = "The probabilities are not calibrated, since training held out no labelled text. They may be far off."
# Control characters other than white space, and lone surrogates, which UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff]")
_AFTER_SEPARATOR = re.compile(r"(?<=[_./:])(?=[^\W\d_])")


def _join(child: Any) -> Markup:
    if isinstance(child, Iterable) and not isinstance(child, str):
        return Markup().join(map(_join, child))
    return Markup() if child is None else escape(child)


def tag(element: str, /, *children: Any, **attributes: Any) -> Markup:
    """An element. Children may nest in iterables, and None is skipped. ``class_`` is class and ``data_x`` data-x."""
    opening = element
    for name, value in attributes.items():
        if value is True:
            value = ""
        if value is not None and value is not False:
            shown = f"{value:.1f}" if isinstance(value, float) else value
            opening += f' {name.rstrip("_").replace("_", "-")}="{escape(shown)}"'
    return Markup(f"<{opening}>" if element == "input" else f"<{opening}>{_join(children)}</{element}>")


def css_classes(**wanted: bool) -> str:
    return " ".join(name for name in wanted if wanted[name])


def truncate(value: object, limit: int) -> str:
    text = str(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def inline_name(value: object, limit: int = 80) -> Markup:
    """A label or a word, isolated from the direction of the text around it. ``a_b.c`` may wrap after _ and ."""
    pieces = Markup("<wbr>").join(_AFTER_SEPARATOR.split(truncate(value, limit)))
    return tag("bdi", pieces, title=truncate(value, 1000) if len(str(value)) > limit else None)


def distinct_names(labels: Iterable[Any], limit: int = 80) -> dict[Any, Markup]:
    """Each label's :func:`inline_name`. Labels that would read alike at ``limit`` characters are not cut."""
    cut = {label: truncate(label, limit) for label in labels}
    uses = Counter(cut.values())
    return {label: inline_name(label, limit if uses[name] == 1 else len(str(label))) for label, name in cut.items()}


def table(head: Sequence[Any], rows: Iterable[Sequence[Any]], class_: str) -> Markup:
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("thead", tag("tr", (tag("th", cell) for cell in head))), tag("tbody", body), class_=class_)


def card(title: Any, *children: Any, **attributes: Any) -> Markup:
    return tag("section", tag("h2", title), children, **attributes)


def note(*children: Any) -> Markup:
    return tag("p", children, class_="note")


def bar(share: float, class_: str = "") -> Markup:
    return tag("span", tag("i", style=f"width:{100 * share:.1f}%"), class_=f"bar {class_}".strip())


def percent(share: float) -> str:
    """A probability, never rounded to certainty."""
    if share > 0.999:
        return ">99.9%"
    return "<0.1%" if share < 0.001 else f"{share:.1%}"


def _asset(file: str) -> str:
    return files(__package__).joinpath(file).read_text("utf-8")


def page(title: str, *body: Any, style: str, script: str | None = None, data: Any = None) -> str:
    """A whole page. Its policy lets the browser fetch nothing and run no script but ``script``, which gets ``data``."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'"
    scripts = ""
    if script:
        code = _asset(script)
        policy += f"; script-src 'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"
        payload = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
        scripts = f'<script type="application/json" id="data">{payload}</script>\n<script>{code}</script>'
    document = (
        f'{PAGE_OPENING}\n<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">\n'
        f"{tag('title', title)}\n<style>{_asset('page.css')}{_asset(style)}</style></head>\n"
        f"<body>{_join(body)}\n{scripts}</body></html>\n"
    )
    return _UNPRINTABLE.sub("\ufffd", document)


def notebook_frame(whole_page: str) -> str:
    """The page for a notebook's cell: in a frame, so that neither's styles or scripts reach the other."""
    style = "width:100%;height:760px;border:0;resize:vertical"
    # IPython takes output that begins with <iframe for a mistake, hence the div.
    return str(tag("div", tag("iframe", srcdoc=whole_page, sandbox="allow-scripts", title="textssl", style=style)))
