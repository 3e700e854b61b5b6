"""Copies a model's files into a worker's memory, and removes them again."""

from __future__ import annotations

import asyncio
import hashlib
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from tfclient._client.arguments import Outputs
from tfclient._client.graph import BaseGraph
from tfclient._client.lifetime import Resource, all_of, cancel_all, start_task
from tfclient._client.session import BaseSession
from tfclient._client.worker import BaseWorker
from tfclient._features.model import upload_graphs
from tfclient._files import file_errors
from tfclient._graphs.builder import GraphBuilder
from tfclient._models.saved_model.folder import INDEX, shard_suffixes
from tfclient.errors import DataLoss, FailedPrecondition, WorkerRestarted

Progress: TypeAlias = Callable[[int, int], object]

PART_BYTES = 8 << 20
_FILES_AT_ONCE = 4


@dataclass(frozen=True)
class LocalFile:
    """A file as it was when the load began."""

    path: Path
    size: int
    modified: int

    @classmethod
    def at(cls, path: Path) -> LocalFile:
        with file_errors("read", path):
            status = path.stat()
        return cls(path, status.st_size, status.st_mtime_ns)

    def read(self, start: int) -> bytes:
        with file_errors("read", self.path), self.path.open("rb") as file:
            file.seek(start)
            part = file.read(min(PART_BYTES, self.size - start))
        if LocalFile.at(self.path) != self:
            raise self.changed()
        return part

    def changed(self) -> FailedPrecondition:
        return FailedPrecondition(
            f"{str(self.path)!r} changed during the upload; load the model once it is written"
        )


@dataclass(frozen=True)
class Asset:
    """A file that is named on the worker by its content, so that all loads share one copy."""

    file: LocalFile
    digest: str
    worker_path: str

    @classmethod
    def at(cls, path: Path, name: str) -> Asset:
        file = LocalFile.at(path)
        with file_errors("read", path), path.open("rb") as contents:
            digest = hashlib.file_digest(contents, "sha256").hexdigest()
        # Some ops tell a format by its extension.
        extension = "".join(re.findall(r"\.[A-Za-z0-9]+\Z", name))
        return cls(file, digest, f"{upload_graphs.ROOT}/assets/{digest}{extension}")


class Upload(Resource):
    """One transfer. Closing it removes the checkpoint from the worker, and leaves the assets.

    Args:
        worker: Where the files go.
        checkpoint: The index and then the data files, or nothing.
        assets: The assets, of which those that the worker has are not sent.
        progress: Called with the bytes done and the bytes in all.
    """

    def __init__(
        self,
        worker: BaseWorker[Any],
        checkpoint: Sequence[LocalFile],
        assets: Sequence[Asset],
        progress: Progress | None,
    ) -> None:
        self.prefix = f"{upload_graphs.ROOT}/{secrets.token_hex(16)}"
        # The lock on the worker's files is shared only by sessions that are not isolated.
        self._session: BaseSession[BaseGraph] = worker.session(isolate_session_state=False)
        self._checkpoint = checkpoint
        self._assets = {asset.worker_path: asset for asset in assets}
        self._progress = progress
        self._done = 0
        self._total = sum(file.size for file in checkpoint) + sum(
            asset.file.size for asset in self._assets.values()
        )
        self._turns = asyncio.Semaphore(_FILES_AT_ONCE)
        self._graphs: dict[object, asyncio.Task[BaseGraph]] = {}
        self._steps: set[asyncio.Task[Outputs]] = set()
        self._shards_by_prefix: dict[str, int] = {}

    async def _open(self) -> None:
        self._advance(0)
        if self._checkpoint or self._assets:
            await self._session
            await all_of(self._send_checkpoint(), self._send_assets())

    async def _close(self) -> None:
        try:
            # A write that outlived the deletion would bring its file back.
            if self._steps:
                await asyncio.wait(self._steps)
            for prefix, shards in self._shards_by_prefix.items():
                # Up to TensorFlow 2.20 this frees the data, and then fails to remove the index.
                with suppress(DataLoss):
                    await self._run(prefix, partial(upload_graphs.delete, prefix, shards), {})
        except WorkerRestarted:
            pass  # The files went with the process.
        finally:
            await cancel_all(self._graphs.values())
            await self._session.aclose()

    def _close_seconds(self) -> float:
        return self._session._close_seconds()

    async def _send_checkpoint(self) -> None:
        if self._checkpoint:
            shards = self._shards_by_prefix[self.prefix] = len(self._checkpoint) - 1
            paths = [self.prefix + suffix for suffix in (INDEX, *shard_suffixes(shards))]
            await all_of(*map(self._send, self._checkpoint, paths))

    async def _send_assets(self) -> None:
        if not self._assets:
            return
        outputs = await self._run("find", upload_graphs.find, {"paths": [*self._assets]}, "found")
        absent = dict(self._assets)
        for path in outputs["found"]:
            self._advance(absent.pop(path.decode()).file.size)
        if absent:
            # Only files that are named like a checkpoint's can be deleted.
            prefix = f"{self.prefix}-assets"
            self._shards_by_prefix[prefix] = len(absent)
            staged = [prefix + suffix for suffix in shard_suffixes(len(absent))]
            await all_of(*map(self._publish, absent.values(), staged))

    async def _publish(self, asset: Asset, staged: str) -> None:
        sent = hashlib.sha256()
        await self._send(asset.file, staged, sent.update)
        if sent.hexdigest() != asset.digest:
            raise asset.file.changed()
        async with self._turns:
            feeds = {"staged": staged, "path": asset.worker_path}
            await self._run("publish", upload_graphs.publish, feeds)

    async def _send(
        self, file: LocalFile, path: str, observe: Callable[[bytes], object] = len
    ) -> None:
        def read(start: int) -> bytes:
            observe(part := file.read(start))
            return part

        async def write(part: bytes, start: int) -> None:
            if start:
                await self._run(path, partial(upload_graphs.append, path), {"contents": part})
            else:
                await self._run("write", upload_graphs.write, {"path": path, "contents": part})
            self._advance(len(part))

        async with self._turns:
            start, part = 0, await asyncio.to_thread(read, 0)
            while (end := start + len(part)) < file.size:
                _, part = await all_of(write(part, start), asyncio.to_thread(read, end))
                start = end
            await write(part, start)

    async def _run(
        self,
        key: object,
        build: Callable[[], GraphBuilder],
        feeds: Mapping[str, object],
        *fetches: str,
    ) -> Outputs:
        """Run a graph exactly once and to its end, whatever is cut or cancelled."""
        if key not in self._graphs:
            self._graphs[key] = start_task(self._register(build, [*feeds], fetches))
        await asyncio.wait([self._graphs[key]])
        step = start_task(self._graphs[key].result().run(feeds, durable=True))
        self._steps.add(step)
        step.add_done_callback(self._steps.discard)
        await asyncio.wait([step])
        return step.result()

    async def _register(
        self, build: Callable[[], GraphBuilder], feeds: Sequence[str], fetches: Sequence[str]
    ) -> BaseGraph:
        graph = await asyncio.to_thread(build)
        return await self._session.register(
            graph.graph_def, feeds=feeds, fetches=fetches, targets=upload_graphs.DONE
        )

    def _advance(self, size: int) -> None:
        self._done += size
        if self._progress is not None:
            self._progress(self._done, self._total)
