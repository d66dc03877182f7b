"""Whether a command is running. Its reader has joined a model's text columns, where a caller's string may be one."""

from contextvars import ContextVar

in_command = ContextVar("in_command", default=False)
