"""Plain results in, self-contained HTML pages out. Nothing here knows of models."""
