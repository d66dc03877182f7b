from tests.ops.conftest import emulate, record, simt_build  # noqa: F401
