"""A SavedModel that is loaded on a worker."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING

from tfclient._client.arguments import Feeds, Outputs
from tfclient._client.lifetime import Resource, all_of, close_all
from tfclient._features.model.files import ModelFiles, find_here, find_on_worker
from tfclient._features.model.graphs import ModelGraphs, explained
from tfclient._features.model.signature import Signature, Signatures
from tfclient._features.model.upload import Progress, Upload
from tfclient._files import path_text
from tfclient._graphs.prune import TensorSpec
from tfclient._models.saved_model.meta_graph import ModelPath, Tags
from tfclient.errors import InvalidArgument, Malformed, NotFound, Unimplemented
from tfclient.proto import DataType

if TYPE_CHECKING:
    from tfclient._features.handles import Graph, Session, Worker

DEFAULT_SIGNATURE = "serving_default"

_PATTERN_MARKS = frozenset("[\\")


class Model(Resource):
    """A SavedModel in a worker session of its own, from `Worker.load_saved_model`.

    Calling it calls its `serving_default` signature. Closing it frees its variables and tables.
    """

    _signatures: Signatures | None = None
    _upload: Upload | None = None

    def __init__(
        self,
        worker: Worker,
        path: ModelPath,
        *,
        tags: Tags,
        upload: bool,
        follow_symlinks: bool,
        progress: Progress | None,
        timeout: float | None,
    ) -> None:
        if progress is not None and (not callable(progress) or iscoroutinefunction(progress)):
            raise InvalidArgument("progress is a plain function of the bytes done and in all")
        self._worker = worker
        self._path = path_text(path, "a SavedModel's folder")
        self._wanted_tags = tags
        self._uploads = upload
        self._follow_symlinks = follow_symlinks
        self._progress = progress
        self._timeout = timeout
        self._session = worker.session()

    @property
    def signatures(self) -> Signatures:
        """The model's signatures, as a mapping from their names."""
        return self._loaded()

    @property
    def tags(self) -> frozenset[str]:
        """The tags of the graph that was loaded."""
        self._loaded()
        return self._tags

    @property
    def session(self) -> Session:
        """The worker session that holds the model's state."""
        return self._session

    async def __call__(
        self, feeds: Feeds | None = None, *, timeout: float | None = None, durable: bool = False
    ) -> Outputs:
        """Run `serving_default` once. The options and the errors are those of `Graph.run`."""
        return await self._loaded()[DEFAULT_SIGNATURE](feeds, timeout=timeout, durable=durable)

    def _loaded(self) -> Signatures:
        if self._signatures is None:
            self._check_open()
            raise InvalidArgument("the model is not loaded: use it in `async with`, or await it")
        return self._signatures

    async def _open(self) -> None:
        self._worker._check_open()
        self._worker._models.add(self)
        await self._worker._endpoint.within(self._timeout, "load_saved_model", self._load)

    async def _load(self) -> None:
        files = await self._find()
        meta_graph, saver = files.meta_graph, files.meta_graph.saver
        graphs = ModelGraphs(self._session, meta_graph)
        signatures = Signatures(
            {name: Signature(spec, graphs) for name, spec in meta_graph.signatures.items()}
        )
        upload = self._upload = Upload(self._worker, files.checkpoint, files.assets, self._progress)
        prefix = upload.prefix if files.checkpoint else files.prefix
        restoring = f"cannot restore the variables of {self._path!r}"
        if files.prefix and not _PATTERN_MARKS.isdisjoint(files.prefix):
            restoring += ", whose name TensorFlow takes for a pattern (rename it, or upload it)"
        initialising = f"cannot initialise {self._path!r}"
        filename = TensorSpec("prefix", saver.filename_tensor_name, DataType.DT_STRING, ())
        if files.assets:
            # Registering a graph can fold the contents of a file into it.
            await upload
        restore, init, _, _ = await all_of(
            _register(graphs, restoring, [filename], [saver.restore_op_name] if prefix else []),
            _register(graphs, initialising, [], meta_graph.init_targets),
            _warm_up(signatures),
            upload.__aenter__(),
        )
        await _run_once(restore, restoring, {"prefix": prefix})
        await all_of(upload.aclose(), _run_once(init, initialising, {}))
        self._tags, self._signatures = meta_graph.tags, signatures

    async def _find(self) -> ModelFiles:
        if not self._uploads:
            return await find_on_worker(await self._session, self._path, self._wanted_tags)
        files = await asyncio.to_thread(
            find_here, self._path, self._wanted_tags, follow_symlinks=self._follow_symlinks
        )
        await self._session
        return files

    async def _close(self) -> None:
        try:
            await close_all(filter(None, [self._session, self._upload]))
        finally:
            self._worker._models.discard(self)

    def _close_seconds(self) -> float:
        return self._session._close_seconds()

    def __repr__(self) -> str:
        names = "" if self._signatures is None else f" with {[*self._signatures]}"
        return f"<Model {self._path!r} at {self._worker.address}{names}>"


async def _register(
    graphs: ModelGraphs, context: str, feeds: Sequence[TensorSpec], targets: Sequence[str]
) -> Graph | None:
    if not targets:
        return None
    with explained(context):
        return await graphs.register(await asyncio.to_thread(graphs.cut, feeds, (), targets))


async def _run_once(graph: Graph | None, context: str, feeds: Feeds) -> None:
    if graph is not None:
        with explained(context):
            async with graph:
                await graph.run(feeds, durable=True)


async def _warm_up(signatures: Signatures) -> None:
    """Register one signature, the default if it works. A model fails only if none does."""
    failures = []
    for name in sorted(signatures, key=lambda name: name != DEFAULT_SIGNATURE):
        try:
            await signatures[name]._warm_up()
        except (InvalidArgument, Malformed, NotFound, Unimplemented) as error:
            failures.append(error)
        else:
            return
    if failures:
        raise failures[0]
