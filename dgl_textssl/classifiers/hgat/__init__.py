"""HGAT: short texts are nodes of one graph, joined by topics, entities and similar texts."""

from ..._old_pickles import module_getattr

__getattr__ = module_getattr(__name__)
