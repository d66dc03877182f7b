"""Plain results in, self-contained HTML pages out. Nothing here knows of models."""

from .explanation import explanation_page, top_words
from .files import check_page_path, write_page
from .markup import notebook_frame, percent
from .mistakes import Outcome
from .scores import scores_page

__all__ = [
    "Outcome",
    "check_page_path",
    "explanation_page",
    "notebook_frame",
    "percent",
    "scores_page",
    "top_words",
    "write_page",
]
