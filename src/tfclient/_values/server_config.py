"""Settings that a TensorFlow server reads only when it starts."""

import re
from dataclasses import dataclass

from tfclient import errors
from tfclient.proto import ConfigProto, ConfigProtoExperimental, RPCOptions

_TASK = re.compile(r"/?job:([A-Za-z]\w*)(?:/replica:0)?/task:(\d{1,9})", re.ASCII)
_INT32_MAX = 2**31 - 1
_LOWEST = {
    "recv_buf_max_chunk": -_INT32_MAX,
    "intra_op_threads": 0,
    "inter_op_threads": 0,
    "cpu_devices": 1,
}


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """A worker's start-up settings. A running worker silently ignores them in any request.

    Give it to `tfclient.testing.LocalCluster`, or start a worker of your own with
    `tf.distribute.Server(..., config=tf.compat.v1.ConfigProto.FromString(serialized))`.

    Attributes:
        cache_rpc_response: Keep each RecvTensor reply until it is acknowledged, so that a retry
            gets it again. On here, though TensorFlow's own default is off.
        collective_group_leader: The task that forms collective groups, the same on every member.
            `/job:worker/task:0` becomes `/job:worker/replica:0/task:0`, the only spelling that
            TensorFlow recognises.
        recv_buf_max_chunk: The most bytes in each chunk of a RecvBuf reply. Zero means 4096, and
            a negative number means a single chunk.
        use_numa_affinity: Give each NUMA node its own CPU device and threads.
        intra_op_threads: Threads that one op may use. Zero lets TensorFlow choose.
        inter_op_threads: Threads that run ops side by side. Zero lets TensorFlow choose.
        cpu_devices: How many CPU devices the worker has. The default lets TensorFlow choose.
    """

    cache_rpc_response: bool = True
    collective_group_leader: str | None = None
    recv_buf_max_chunk: int = 0
    use_numa_affinity: bool = False
    intra_op_threads: int = 0
    inter_op_threads: int = 0
    cpu_devices: int | None = None

    def __post_init__(self) -> None:
        for name, lowest in _LOWEST.items():
            value = getattr(self, name)
            if name == "cpu_devices" and value is None:
                continue
            if not isinstance(value, int) or not lowest <= value <= _INT32_MAX:
                raise errors.InvalidArgument(
                    f"{name} must be an int from {lowest} to {_INT32_MAX}, not {value!r}"
                )
        if self.collective_group_leader is not None:
            task = _TASK.fullmatch(str(self.collective_group_leader).strip())
            if not task:
                raise errors.InvalidArgument(
                    "collective_group_leader must name a task, like /job:worker/task:0, "
                    f"not {self.collective_group_leader!r}"
                )
            full_name = f"/job:{task[1]}/replica:0/task:{int(task[2])}"
            object.__setattr__(self, "collective_group_leader", full_name)

    def to_proto(self) -> ConfigProto:
        """Returns these settings as a new ConfigProto."""
        return ConfigProto(
            device_count={"CPU": self.cpu_devices} if self.cpu_devices else {},
            intra_op_parallelism_threads=self.intra_op_threads,
            inter_op_parallelism_threads=self.inter_op_threads,
            rpc_options=RPCOptions(cache_rpc_response=self.cache_rpc_response),
            experimental=ConfigProtoExperimental(
                collective_group_leader=self.collective_group_leader or "",
                recv_buf_max_chunk=self.recv_buf_max_chunk,
                use_numa_affinity=self.use_numa_affinity,
            ),
        )

    def SerializeToString(self) -> bytes:
        """Returns the bytes of `to_proto()`."""
        return bytes(self.to_proto())
