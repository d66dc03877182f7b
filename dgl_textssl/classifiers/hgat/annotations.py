"""Annotations of texts with entities, in TAGME's shape, and the JSON Lines file that holds them."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...data.formats import read_table
from ...data.table import Notes, ReadOptions, blaming, cell_text
from ...errors import InputError

Mentions = list[tuple[str, str]]  # spot, title


@dataclass
class Annotations:
    """``mentions`` has None for a text that nobody annotated. The other two are by title."""

    mentions: list[Mentions | None] = field(default_factory=list)
    descriptions: dict[str, str] = field(default_factory=dict)
    vectors: dict[str, np.ndarray] = field(default_factory=dict)

    def take(self, entities: Any, min_rho: float) -> Mentions:
        """The confident mentions in one text's list. What the list tells of the entities themselves is kept."""
        if not isinstance(entities, list) or not all(isinstance(entity, dict) for entity in entities):
            raise InputError("the entities must be a list of objects, each with a title")
        mentions = []
        for entity in entities:
            title, rho = cell_text(entity.get("title")), entity.get("rho")
            if rho is not None and not (isinstance(rho, int | float) and math.isfinite(rho)):
                raise InputError("rho must be a number")
            if title and (rho is None or rho >= min_rho):
                self.describe(title, entity)
                mentions.append((cell_text(entity.get("spot")) or title, title))
        return mentions

    def describe(self, title: str, entity: Mapping[str, Any]) -> None:
        if description := cell_text(entity.get("description") or entity.get("abstract")):
            self.descriptions.setdefault(title, description)
        if entity.get("vector") is None or title in self.vectors:
            return
        vector, size = entity["vector"], len(next(iter(self.vectors.values()), ()))
        if not (isinstance(vector, list) and vector and all(_is_float32(x) for x in vector)):
            raise InputError("a vector must be a list of finite numbers")
        if size not in (0, len(vector)):
            raise InputError(f"a vector has {len(vector)} numbers where earlier ones have {size}")
        self.vectors[title] = np.array(vector, np.float32)


def _is_float32(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e18  # so that its square is one too


def entities_path(spec: str) -> Path | None:
    """The file that the setting ``entities`` names, if it names one."""
    if spec in ("corpus", "tagme", "none"):
        return None
    if not (path := Path(spec).expanduser()).is_file():
        raise InputError(f"There is no file of annotations at {spec!r}. Give its path, or corpus, tagme or none.")
    return path


def _read_lines(path: Path, found: Annotations, min_rho: float) -> dict[tuple[str, str], Mentions]:
    lines: dict[tuple[str, str], Mentions] = {}
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        for place, line in read_table(file, path.name, ReadOptions(input_format="jsonl"), Notes(), stack, False).rows:
            with blaming(place):
                if "entities" not in line and "title" in line:
                    found.describe(cell_text(line["title"]), line)
                    continue
                kind = next((kind for kind in ("text", "id") if line.get(kind) is not None), None)
                if kind is None or "entities" not in line:
                    raise InputError("a line needs 'entities' with 'id' or 'text', or else an entity's 'title'")
                mentions = found.take(line["entities"], min_rho)
                lines.setdefault((kind, cell_text(line[kind]).strip()), []).extend(mentions)
    return lines


def read_annotations(path: Path, texts: Sequence[str], ids: Sequence[str], min_rho: float) -> Annotations:
    """The annotations of ``texts``. A line belongs to a text by its ``text``, else by its ``id``."""
    found = Annotations()
    with blaming(path):
        lines = _read_lines(path, found, min_rho)
    found.mentions = [
        lines.get(("text", text.strip()), lines.get(("id", key.strip()))) for text, key in zip(texts, ids, strict=True)
    ]
    # Ids that are off by a row would be read without complaint, so see that the spots are in their texts.
    inside = [
        spot.casefold() in folded
        for folded, mentions in zip(map(str.casefold, texts), found.mentions, strict=True)
        for spot, title in mentions or ()
        if spot != title or title.casefold() in folded
    ]
    missing = found.mentions.count(None)
    if missing == len(texts) or 2 * sum(inside) < len(inside):
        cause = "no line belongs to any of them" if missing == len(texts) else "most spots are not in their texts"
        raise InputError(
            f"{path} does not fit these texts: {cause}. Give each line its 'text', or the 'id' that its row has "
            "in the column 'id' (without that column, the row's number from 0)."
        )
    if missing:
        warnings.warn(f"{path} has no line for {missing:,} texts. They are linked by the others' spots.", stacklevel=2)
    return found
