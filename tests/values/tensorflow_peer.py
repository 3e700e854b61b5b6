"""Run as a child process: answers pickled cases with what TensorFlow makes of them."""

import pickle
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto, VariantTensorDataProto

from tfclient._values.tensors import to_numpy


def parse_in_cpp(data):
    """A Const kernel parses every dtype; ParseTensor has no kernel for the narrow ones."""
    message = TensorProto.FromString(data)
    graph = tf.compat.v1.GraphDef()
    node = graph.node.add(name="c", op="Const")
    node.attr["dtype"].type = message.dtype
    node.attr["value"].tensor.CopyFrom(message)
    with tf.Graph().as_default():
        (value,) = tf.import_graph_def(graph, return_elements=["c:0"])
        # A variant's tensors are serialised to the *_val lists.
        listed = tf.io.serialize_tensor(tf.raw_ops.OptionalFromValue(components=[value]))
        with tf.compat.v1.Session() as session:
            array, variant = session.run([value, listed])
    content = TensorProto.FromString(variant).tensor_content
    after_length = next(index for index, byte in enumerate(content, 1) if byte < 0x80)
    return array, VariantTensorDataProto.FromString(content[after_length:]).tensors[0]


def answer(data, array):
    dtype = tf.as_dtype(TensorProto.FromString(data).dtype)
    parsed, listed = parse_in_cpp(data)
    written = {"lists": listed}
    if not dtype.is_quantized:
        written["python"] = tf.make_tensor_proto(array, dtype)
    try:
        content = tf.io.serialize_tensor(tf.io.parse_tensor(data, dtype)).numpy()
        written["content"] = TensorProto.FromString(content)
    except tf.errors.NotFoundError:
        pass
    return {
        "name": dtype.name,
        "parsed": parsed,
        "written": {form: message.SerializeToString() for form, message in written.items()},
        "from_upb": [to_numpy(message) for message in written.values()],
    }


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(pickle.dumps([answer(*case) for case in pickle.loads(path.read_bytes())]))
