"""Gives each column its role: by a flag, else as the model remembers it, else by a guess."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InputError
from . import names
from .columns import Columns, ambiguous_labels
from .formats.annotations import Export
from .table import Layout, Notes, ReadOptions, quoted

_PAIR = "text_pair"  # the name that Hugging Face and the pair benchmarks use


@dataclass
class Chooser:
    """Chooses the columns of one table, and notes each choice."""

    columns: Columns
    options: ReadOptions
    notes: Notes
    export: Export | None = None

    def _given(self, wanted: Sequence[str | None], flag: str) -> list[str]:
        return list(dict.fromkeys(self.columns.find(name, flag) for name in wanted if name and self.columns.names))

    def _remembered(self, wanted: Sequence[str], role: str, taken: Sequence[str]) -> list[str]:
        """Those of a model's columns that the table has."""
        if self.options.remembered and self.options.remembered.width not in (None, len(self.columns.own)):
            found = {}  # without a header, "column 2" means the same only in a table of the same shape
        else:
            found = {name: own for name in wanted if (own := self.columns.match(name)) and own not in taken}
        if (missing := [name for name in wanted if name not in found]) and self.columns.names != ["text"]:
            fate = "has another role here" if self.columns.match(missing[0]) in taken else "this file lacks"
            self.notes.add(f"The model's {role} came from {quoted(missing)}, which {fate}")
        return list(found.values())

    def _check_sole(self, texts: Sequence[str], taken: Sequence[str]) -> None:
        """Another column may stand in for the model's text column only if nothing else could, and never for several."""
        wanted = (self.options.remembered or Layout()).text_columns
        found = [*texts, *self.columns.other_texts([*texts, *taken])]
        is_named = not wanted and names.is_text(texts[0])  # a model fitted on a list remembers no name
        if len(wanted) > 1 or (len(found) > 1 and not is_named):
            fault = f"the model's text came from {quoted(wanted)}, but here it" if wanted else "the text"
            raise InputError(f"{fault} could be in {quoted(found)}; choose with --text-column, and repeat it to join")

    def _pair(self, taken: Sequence[str]) -> list[str]:
        given, remembered = self.options.pair_column, self.options.remembered
        if given is not None:
            return [] if given == "none" else self._given([given], "--pair-column")
        if remembered and not remembered.pair_column:
            return []
        found = self._remembered([remembered.pair_column or ""], "second text", taken) if remembered else []
        if not found and (usual := self.columns.match(_PAIR)) and usual not in taken:
            found = [usual]
        if remembered and not found and self.columns.names:
            raise InputError("the model takes pairs of texts; name the second text's column with --pair-column")
        return found

    def choose(self, labelled: bool) -> tuple[Layout, str | None]:
        """The layout and the split column. Labels and splits are looked for only in a ``labelled`` table."""
        options, columns = self.options, self.columns
        remembered = options.remembered or Layout()
        labels = self._given(options.label_columns, "--label-column")
        split = self._given([None if options.split_column == "none" else options.split_column], "--split-column")
        texts = self._given(options.text_columns, "--text-column")
        hints = {}
        pair = self._pair([*labels, *split, *texts])
        if labelled and not options.label_column:
            labels = self._remembered(remembered.label_columns, "labels", [*split, *texts, *pair])
        if self.export and not (labels or options.label_column):
            labels = list(self.export.label_columns)
            if len(labels) > 1:
                raise ambiguous_labels(labels)
        guesses_text = False
        if not texts and columns.names:
            taken = [*labels, *split, *pair]
            texts = self._remembered(remembered.text_columns, "text", taken)
            hints["Text"] = ", as in training" if texts else ""
            if guesses_text := not texts:
                texts = [columns.text(taken)]
            if options.remembered and (guesses_text or len(texts) < len(remembered.text_columns)):
                self._check_sole(texts, [*taken, *remembered.label_columns])
        chosen = [*texts, *pair, *labels, *split]
        if twice := [name for name in chosen if chosen.count(name) > 1]:
            raise InputError(
                f"{twice[0]!r} cannot have two roles; change --text-column, --label-column or the other flag for it"
            )
        if labelled:
            found = [] if split else columns.split(chosen)
            split = found if options.split_column is None else split
            chosen += found
        if guesses_labels := labelled and not (labels or self.export or options.label_column):
            labels = columns.labels(chosen)
        chosen += labels
        if guesses_labels and (others := columns.other_labels(labels, chosen)):
            hints["Labels"] = f"; they could also be in {quoted(others)}, which --label-column chooses"
        if guesses_text and (others := columns.other_texts([*chosen, *columns.other_labels([], chosen)])):
            hints["Text"] = f"; to add {quoted(others, 3)}, give --text-column for each"
            if not (pair or options.pair_column or options.remembered):
                first, second = sorted([texts[0], others[0]], key=columns.names.index)
                hints["Text"] += f"; for pairs, pass --text-column {first!r} --pair-column {second!r}"
        if labelled and (used := [name for name in labels if name in columns.guesses]):
            self.notes.add(f"The labels in {quoted(used)} are a model's guesses, unless someone has corrected them")
        elif labelled and columns.guesses:
            self.notes.add(f"Written by textssl, and not read as labels: {quoted(columns.guesses)}")
        roles = {"Text": texts, "Second text": pair, "Labels": labels if labelled else [], "Splits": split}
        for role, used in roles.items():
            if used and (len(columns.names) > 1 or options.text_columns):
                self.notes.add(f"{role}: {quoted(used)}{hints.get(role, '')}")
        layout = Layout(
            text_columns=tuple(texts),
            label_columns=tuple(labels),
            label_separator=options.label_separator or remembered.label_separator,
            pair_column=next(iter(pair), None),
            width=len(columns.own) if all(name.startswith("column ") for name in columns.own) else None,
            merge_rows=options.merge_rows or remembered.merge_rows,
        )
        return layout, next(iter(split), None)
