"""The small graphs that put a large feed together, row by row, in the result table."""

from tfclient._recovery.wiring.table import TableGraph
from tfclient._recovery.wiring.wires import Site, Wires
from tfclient._values.dtypes import numpy_dtype
from tfclient._values.names import RendezvousKey
from tfclient.proto import DataType

ROW_BYTES = 4 << 20
# Rows are copied as words, whatever the feed's dtype.
WORD = DataType.DT_INT64
WORDS_IN_A_ROW = ROW_BYTES // 8


def allocator(site: Site) -> TableGraph:
    """Files an empty buffer, and the shape that it is for. Feeds: key, rows and shape."""
    wires = Wires(site, "allocator")
    with wires.device(site.device):
        key, rows, shape = wires.inputs("key", "rows", "shape")
        size = wires.op("Pack", [wires.op("Cast", rows, DstT=DataType.DT_INT32), WORDS_IN_A_ROW])
        wires.store(key, [wires.op("Empty", size, dtype=WORD), shape])
        return TableGraph.of(wires, [])


def filler(site: Site) -> TableGraph:
    """Writes one row of a buffer. Feeds: key, the row's number as a vector, and its words."""
    wires = Wires(site, "filler")
    with wires.device(site.device):
        key, row, words = wires.inputs("key", "row", "words")
        buffer, _ = wires.load(key, [WORD, WORD])
        row = wires.op("Cast", row, DstT=DataType.DT_INT32)
        written = wires.op("InplaceUpdate", buffer, row, words)
        # The op is not marked as having an effect, so something stateful has to wait for it.
        return TableGraph.of(wires, [wires.offer("written", key, written)])


def forwarder(site: Site, feed_key: str, dtype: DataType) -> TableGraph:
    """Sends a buffer, as a tensor of its shape and with no copy, on a feed's key. Feed: key."""
    wires = Wires(site, "forwarder", feed_key, dtype)
    with wires.device(site.device):
        [key] = wires.inputs("key")
        buffer, shape = wires.load(key, [WORD, WORD])
        # A last axis as long as an element is what Bitcast folds into one.
        width = numpy_dtype(dtype).itemsize
        in_bytes = wires.op("Bitcast", buffer, type=DataType.DT_UINT8)
        elements = wires.op("Reshape", in_bytes, [-1, width] if width > 1 else [-1])
        padded = wires.op("Bitcast", elements, type=dtype)
        count = wires.op("Prod", shape, 0, keep_dims=True)
        flat = wires.op("Slice", padded, wires.integers([0]), count)
        wires.send(wires.op("Reshape", flat, shape), RendezvousKey.parse(feed_key))
        return TableGraph.of(wires, [])
