"""All-reduce, all-gather and broadcast across workers."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfclient._client.endpoint import SETUP_SECONDS
from tfclient._client.lifetime import Resource, all_of, close_all
from tfclient._client.worker import BaseWorker
from tfclient._features.collectives.faults import watched
from tfclient._features.collectives.leader import LEADER_ADVICE, find_leader
from tfclient._features.collectives.member import Instance, Member
from tfclient._features.collectives.steps import SharedSteps
from tfclient._graphs.collectives import BROADCAST, GATHER, MERGE_OPS, Operation, Roster
from tfclient._values.dtypes import datatype_of, dtype_name, numpy_dtype
from tfclient._values.tensors import check_size, refuse_masked
from tfclient.errors import Error, InvalidArgument, WorkerRestarted

# TensorFlow's own programs count their group keys up from 1.
_GROUP_KEYS = range(1 << 24, 1 << 31)
# Members send each other chunks of 4,096 bytes by default, each with 3 bytes of framing.
_FRAMING_SHARE = 1024
# Neither poisoning nor a loss of power closes a connection, so a group that was idle asks first.
_TRUSTED_SECONDS = 0.5


class Group(Resource):
    """Workers that reduce, gather and broadcast tensors among themselves, on their first CPUs.

    Use it in `async with`, or await it. Any number of calls may be under way at once. Each returns
    one array for each member, in the order of `workers`. A timeout or a cancellation stops the
    collective on every member, and leaves the group usable.

    Args:
        workers: The members. They must have been started as one cluster, with one
            `collective_group_leader`. Closing the group leaves them open.
        others: The rest of the cluster. They are called only to find the leader, when it is not
            a member.
        timeout: Seconds to allow for forming the group.

    Raises:
        FailedPrecondition: On opening, if the members do not share a leader that is among
            `workers` or `others`.
        WorkerRestarted: A member restarted, and its peers must be restarted too.
        WorkerPoisoned: An earlier failure disabled collectives on a member.
    """

    def __init__(
        self,
        workers: Sequence[BaseWorker[Any]],
        *,
        others: Iterable[BaseWorker[Any]] = (),
        timeout: float | None = SETUP_SECONDS,
    ) -> None:
        workers, others = _workers(workers, "workers"), _workers(others, "others")
        self._members = [Member(worker) for worker in workers]
        if not self._members:
            raise InvalidArgument("a group needs at least one worker")
        self._others = [Member(worker) for worker in others if worker not in workers]
        self._tasks = self._members  # and the leader, once it is known
        self._timeout = timeout
        self._trusted_until = 0.0
        self._steps = SharedSteps(self._members)
        self._roster: Roster | None = None
        # A worker never forgets an instance key, so each is used again for its own kind of call.
        self._instance_keys: dict[Instance, int] = {}
        self._prepared: set[Instance] = set()

    @property
    def size(self) -> int:
        """The number of members."""
        return len(self._members)

    async def all_reduce(
        self, values: Iterable[ArrayLike], op: str = "sum", *, timeout: float | None = None
    ) -> list[NDArray[Any]]:
        """Combine the members' values element by element, and give each member the result.

        Args:
            values: One for each member, all of one shape and dtype.
            op: `sum`, `product`, `min`, `max` or `mean`. The mean of integers is a float64.
            timeout: Seconds to allow. By default there is no limit while all members answer.
        """
        if not isinstance(op, str) or op not in MERGE_OPS:
            raise InvalidArgument(f"op must be one of {', '.join(MERGE_OPS)}, not {op!r}")
        arrays = self._one_for_each(values)
        return await self._run(op, arrays, arrays[0].shape, None, timeout)

    async def all_gather(
        self, values: Iterable[ArrayLike], *, timeout: float | None = None
    ) -> list[NDArray[Any]]:
        """Give each member all the values, joined along their first axis in member order.

        The arguments are those of `all_reduce`. Scalars are gathered into a vector.
        """
        arrays = self._one_for_each(values)
        rows, *rest = arrays[0].shape or (1,)
        return await self._run(GATHER, arrays, (rows * self.size, *rest), None, timeout)

    async def broadcast(
        self, value: ArrayLike, root: int = 0, *, timeout: float | None = None
    ) -> list[NDArray[Any]]:
        """Send a value to the member at position `root`, which passes it on to the others."""
        if not isinstance(root, Integral) or not 0 <= root < self.size:
            raise InvalidArgument(f"root must be from 0 to {self.size - 1}, not {root!r}")
        array = _as_array(value)
        arrays = [array if position == root else None for position in range(self.size)]
        return await self._run(BROADCAST, arrays, array.shape, int(root), timeout)

    def _one_for_each(self, values: Iterable[ArrayLike]) -> list[NDArray[Any]]:
        if isinstance(values, Mapping | AbstractSet):
            raise InvalidArgument(
                f"give a list of the values in member order, not a {type(values).__name__}"
            )
        try:
            arrays = [_as_array(value) for value in values]
        except TypeError:
            raise InvalidArgument("give a list with one value for each member") from None
        if len(arrays) != self.size:
            raise InvalidArgument(
                f"the group has {self.size} members, but got {len(arrays)} values"
            )
        forms = [(datatype_of(array.dtype), array.shape) for array in arrays]
        for position, form in enumerate(forms):
            if form != forms[0]:
                first, other = (f"{dtype_name(d)} of shape {s}" for d, s in (forms[0], form))
                raise InvalidArgument(
                    f"all values need one dtype and shape, but value 0 is {first} "
                    f"and value {position} is {other}"
                )
        return arrays

    async def _run(
        self,
        kind: str,
        values: Sequence[NDArray[Any] | None],
        shape: tuple[int, ...],
        root: int | None,
        timeout: float | None,
    ) -> list[NDArray[Any]]:
        self._check_open()
        if self._roster is None:
            raise InvalidArgument("the group is not open: use it in `async with`, or await it")
        sample = values[root or 0]
        assert sample is not None
        operation = Operation(kind, datatype_of(sample.dtype))
        operation.check()
        if not sample.size:  # There is nothing to send, and an empty gather crashes the worker.
            return [np.empty(shape, numpy_dtype(operation.result_dtype)) for _ in values]
        size = sample.size * numpy_dtype(operation.working_dtype).itemsize
        size *= self.size if kind == GATHER else 1
        check_size(size + size // _FRAMING_SHARE)
        step = partial(self._step, self._roster, Instance(operation, sample.size, root), values)
        try:
            return [flat.reshape(shape) for flat in await watched(self._tasks, timeout, step)]
        except Error:
            self._check_open()
            raise

    async def _step(
        self, roster: Roster, instance: Instance, values: Sequence[NDArray[Any] | None]
    ) -> list[NDArray[Any]]:
        key = self._instance_keys.setdefault(instance, len(self._instance_keys) + 1)
        parts = list(zip(self._members, values, strict=True))
        await self._check_members()
        if instance not in self._prepared:
            await all_of(*(m.prepare(roster, instance, key, x is not None) for m, x in parts))
            self._prepared.add(instance)
            await self._check_members()
        self._check_open()
        step_id, reusable = self._steps.take(), False
        try:
            outcomes = await all_of(*(m.run(instance, key, x, step_id) for m, x in parts))
            reusable = all(uncut for _, uncut in outcomes)
        finally:
            self._steps.release(step_id, reusable=reusable)
            self._trusted_until = time.monotonic() + _TRUSTED_SECONDS if reusable else 0.0
        return [result for result, _ in outcomes]

    async def _check_members(self) -> None:
        """Reading from a peer that is dead, restarted or poisoned would poison the others."""
        connected = all(task.is_connected for task in self._tasks)
        if not connected or time.monotonic() > self._trusted_until:
            self._trusted_until = 0.0
            await all_of(*(task.ask() for task in self._tasks))
            await all_of(*(member.check_for_poison() for member in self._members))
            self._trusted_until = time.monotonic() + _TRUSTED_SECONDS

    async def _open(self) -> None:
        hint = f": the members may have different leaders; {LEADER_ADVICE}"
        await watched(self._members, self._timeout, self._form, hint)

    async def _form(self) -> None:
        members = self._members
        await all_of(*(member.open() for member in members))
        incarnations = {member.device.name: member.device.incarnation for member in members}
        if len(incarnations) < self.size:
            names = ", ".join(map(str, members))
            raise InvalidArgument(f"each member must be a different task, but they are {names}")
        leader = await find_leader(members, self._others)
        self._tasks = list(dict.fromkeys([*members, leader]))
        key = await self._new_key(leader)
        ranked, *_ = await all_of(*(member.join(key, self.size) for member in members))
        self._roster = Roster(key, incarnations, [ranked.index(name) for name in incarnations])

    async def _new_key(self, leader: Member) -> int:
        """Check the ledgers, and take a group key that the leader gives to no other client."""
        members = self._members
        names = [member.device.name for member in members]
        ledgers = await all_of(*(member.read_ledger(names) for member in members))
        for position, peer in enumerate(members):
            stale = [
                str(member)
                for member, (met, _) in zip(members, ledgers, strict=True)
                if met[position] not in (0, peer.device.incarnation)
            ]
            if stale:
                message = (
                    f"{peer} restarted, and a collective with it would poison the peers that "
                    f"knew it before; restart them too: {', '.join(stale)}"
                )
                raise peer.blame(WorkerRestarted(message))
        _, serial = (
            ledgers[members.index(leader)] if leader in members else await leader.read_ledger(names)
        )
        # Followers remember the keys of a leader's earlier incarnations, so each starts elsewhere.
        return _GROUP_KEYS[(leader.device.incarnation + int(serial)) % len(_GROUP_KEYS)]

    async def _close(self) -> None:
        await self._steps.aclose(self._close_seconds() / 2)
        await close_all(member.session for member in [*self._members, *self._others])

    def _close_seconds(self) -> float:
        return min(member.endpoint.close_seconds() for member in self._members)

    def __repr__(self) -> str:
        return f"<Group of {self.size}>"


def _workers(given: object, name: str) -> list[BaseWorker[Any]]:
    if isinstance(given, Iterable):
        workers = list(given)
        if all(isinstance(worker, BaseWorker) for worker in workers):
            return workers
    raise InvalidArgument(
        f"{name} is a list of workers from tfclient.connect; for a Cluster, use cluster.group(job)"
    )


def _as_array(value: ArrayLike) -> NDArray[Any]:
    refuse_masked(type(value))
    try:
        return np.asarray(value)
    except ValueError:
        raise InvalidArgument("a value's rows must all have the same length") from None
