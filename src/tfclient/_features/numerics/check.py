"""Run one probed step at a time, and empty the probes' queues while it runs."""

from __future__ import annotations

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from tfclient import errors
from tfclient._client.arguments import Feeds, Outputs
from tfclient._client.chores import Chores
from tfclient._client.lifetime import cancel_all, start_task
from tfclient._graphs.namespace import user_names
from tfclient._report import Finding, NumericsReport
from tfclient.debug._blame import blame
from tfclient.debug._dump.writer import check_writable
from tfclient.debug._probes.instrument import Probed
from tfclient.debug._probes.log import CAPACITY
from tfclient.debug._step_log import StepLog

Within = Callable[[Callable[[], Awaitable[Outputs]]], Awaitable[Outputs]]

_POLL_SECONDS = 0.05
# After one of these, nothing of the step still runs.
_STEP_FAILURES = (
    errors.DeadTensor,
    errors.FailedPrecondition,
    errors.InvalidArgument,
    errors.NotFound,
    errors.OutOfRange,
    errors.ResourceExhausted,
)
# An op may fail with one of these too, but so may a call whose step runs on.
_OTHER_ANSWERS = (
    errors.Aborted,
    errors.AlreadyExists,
    errors.Cancelled,
    errors.DataLoss,
    errors.Internal,
    errors.PermissionDenied,
    errors.Unimplemented,
    errors.Unknown,
)


class ProbedCopy(ABC):
    """A probed copy of a step on the workers, with queues of its own.

    Attributes:
        probed: The copy and its sites.
        devices: The full name of every device that the step may use.
    """

    probed: Probed
    devices: list[str]

    @abstractmethod
    async def run(self, feeds: Feeds | None) -> Outputs:
        """Run the step once."""

    @abstractmethod
    async def drain(self) -> Mapping[str, NDArray[Any]]:
        """Take the rows that each device's queue holds now."""

    @abstractmethod
    async def discard(self) -> None:
        """Make whatever still writes to the queues fail, and free them and the copy."""


@dataclass
class _Slot:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    copy: ProbedCopy | None = None


class Checker:
    """Keeps the probed copies of one graph or program. Checks that use one copy take turns."""

    def __init__(self, chores: Chores) -> None:
        self._chores = chores
        self._slots: dict[object, _Slot] = {}
        self._closed = False

    async def check(
        self,
        key: object,
        make_copy: Callable[[], Awaitable[ProbedCopy]],
        feeds: Feeds | None,
        *,
        keep: Callable[[Finding], bool],
        dump_dir: str | os.PathLike[str] | None,
        within: Within,
    ) -> NumericsReport:
        """Run the copy that is kept under `key`, and report. A failure carries the report."""
        folder = None if dump_dir is None else await asyncio.to_thread(check_writable, dump_dir)
        slot = self._slots.setdefault(key, _Slot())
        log: StepLog | None = None
        devices: list[str] = []

        async def step() -> Outputs:
            nonlocal log, devices
            async with slot.turn:
                copy = slot.copy = slot.copy or await make_copy()
                log, devices = StepLog(copy.probed, for_dump=folder is not None), copy.devices
                return await self._run(slot, copy, feeds, log)

        async def report(outputs: Outputs, *, failed: bool) -> NumericsReport:
            if log is None or (log.is_empty and failed):
                return NumericsReport()
            seen = NumericsReport(await asyncio.to_thread(blame, log.observations(), keep), outputs)
            if folder is None:
                return seen
            try:
                written = await asyncio.to_thread(log.write_dump, folder, devices)
            except errors.Error as error:
                _attach(error, seen)
                raise
            return replace(seen, dump_dir=written)

        try:
            outputs = await within(step)
        except errors.Error as error:
            error.message = user_names(error.message)
            error.args, error.node = (error.message,), error.node and user_names(error.node)
            _attach(error, await report({}, failed=True))
            raise
        return await report(outputs, failed=False)

    async def aclose(self) -> None:
        """Discard the idle copies now, and each of the others when its check ends."""
        self._closed = True
        for slot in list(self._slots.values()):
            if slot.copy is not None and not slot.turn.locked():
                copy, slot.copy = slot.copy, None
                await copy.discard()

    async def _run(
        self, slot: _Slot, copy: ProbedCopy, feeds: Feeds | None, log: StepLog
    ) -> Outputs:
        step, is_clean = start_task(copy.run(feeds)), False
        try:
            ended, pause = False, _POLL_SECONDS
            while not ended:
                await asyncio.wait([step], timeout=pause)
                ended = step.done()
                if ended and not isinstance(step.exception(), (type(None), *_STEP_FAILURES)):
                    if isinstance(step.exception(), _OTHER_ANSWERS):
                        with suppress(errors.Error):
                            await _drain(copy, log)
                    return step.result()
                pause = 0 if await _drain(copy, log) > CAPACITY // 2 else _POLL_SECONDS
            is_clean = True
            return step.result()
        finally:
            # A step that was cut off may log for a while yet, so no other gets its queues.
            if self._closed or not is_clean:
                slot.copy = None
                self._chores.add(partial(_discard, step, copy))
                step.cancel()


async def _drain(copy: ProbedCopy, log: StepLog) -> int:
    """Move the queues' rows to the log, and return how many the fullest had."""
    drained = await copy.drain()
    for device, rows in drained.items():
        log.add(device, rows)
    return max(map(len, drained.values()), default=0)


def _attach(error: errors.Error, report: NumericsReport) -> None:
    error.report = report
    if report.first is not None:
        error.add_note(f"The probes saw: {report}")
    elif report.dump_dir is not None:
        error.add_note(f"The dump is in {report.dump_dir}")


async def _discard(step: asyncio.Task[Outputs], copy: ProbedCopy) -> None:
    await cancel_all([step])
    await copy.discard()
