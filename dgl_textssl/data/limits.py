"""The reader's limits. Each is far above real use and is there so that a refusal is quick."""

DOCUMENT_CHARACTERS = 32 * 2**20  # about five million English words
JSON_CHARACTERS = 128 * 2**20  # of one value, in which an escaped character takes six
CORPUS_BYTES = 4 * 2**30  # of what is held in memory; ``predict`` streams and has no such limit
FREE_EXPANSION = 128 * 2**20  # a compressed file may always grow to this many bytes,
EXPANSION_RATIO = 200  # and beyond them to this many times its size. Prose grows three to five times.
NESTING = 64
COLUMNS = 16_384
CLASSES = 10_000
SAMPLE_ROWS = 1000  # how much of a table is looked at to find its header and columns
SAMPLE_CHARACTERS = 2**20
SHEET_ROWS = 2**20  # the format's own limits
CELL_CHARACTERS = 32_767
