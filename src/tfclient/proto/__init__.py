"""TensorFlow's wire messages as dataclasses, and the stubs of its worker and master services.

Every message is importable from here under TensorFlow's own name. A nested one joins its names, so
`TensorShapeProto.Dim` is `TensorShapeProtoDim`.
"""

from tfclient.proto._generated.google.protobuf import Any as Any
from tfclient.proto._generated.google.protobuf import BoolValue as BoolValue
from tfclient.proto._generated.tensorflow import *  # noqa: F403
from tfclient.proto._generated.tensorflow.error import Code as Code
from tfclient.proto._message import Message as Message
from tfclient.proto._message import encoded as encoded
from tfclient.proto._wire import DecodeError as DecodeError
from tfclient.proto._wire import EncodeError as EncodeError
