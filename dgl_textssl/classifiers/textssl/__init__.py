"""TextSSL: each document is a graph of its words, with learned edges between its sentences."""

from ..._old_pickles import module_getattr

__getattr__ = module_getattr(__name__)
