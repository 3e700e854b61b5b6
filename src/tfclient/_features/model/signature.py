"""The entry points of a loaded SavedModel."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tfclient._client.arguments import Feeds, Outputs
from tfclient._client.step import Step
from tfclient._features.model.graphs import ModelGraphs, explained
from tfclient._graphs.prune import Subgraph, TensorSpec
from tfclient._graphs.spelling import did_you_mean, split_tensor_name
from tfclient._models.saved_model.signatures import SignatureSpec
from tfclient._text import listed
from tfclient._values.feeds import coerce
from tfclient._values.tensors import to_numpy
from tfclient.errors import InvalidArgument, NotFound

if TYPE_CHECKING:
    from tfclient._features.handles import Graph
    from tfclient._profile.profile import Profile
    from tfclient._report import NumericsReport

T = TypeVar("T")
Keys = frozenset[str]


class Signature:
    """One entry point of a `Model`. Call it with a value for each input, by name.

    A sparse or ragged tensor appears as its components, such as `ids.indices` or
    `words.row_splits_0`. Any number of tasks may call a signature at once.
    """

    def __init__(self, spec: SignatureSpec, graphs: ModelGraphs) -> None:
        self._spec = spec
        self._cutter = graphs
        self._endpoint = graphs.session._remote.endpoint
        self._keys = frozenset(spec.inputs)
        self._tensors = {key: split_tensor_name(each.source) for key, each in spec.inputs.items()}
        self._has_aliases = len(set(self._tensors.values())) < len(self._tensors)
        # Leaving an input out changes what must run, so each set of inputs has its own graph.
        self._graphs: dict[Keys, Graph] = {}
        self._registering = asyncio.Lock()

    @property
    def name(self) -> str:
        """The signature's key, such as `serving_default`."""
        return self._spec.name

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        """The dtype and shape of each input, by name."""
        return self._spec.inputs

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:
        """The dtype and shape of each output, by name."""
        return self._spec.outputs

    @property
    def optional(self) -> frozenset[str]:
        """The inputs that have a default, and so may be left out."""
        return self._spec.optional

    async def __call__(
        self, feeds: Feeds | None = None, *, timeout: float | None = None, durable: bool = False
    ) -> Outputs:
        """Run the signature once, and return its outputs by name.

        The options and the errors are those of `Graph.run`.
        """
        return await self._step(feeds, timeout, lambda graph, fed: graph.run(fed, durable=durable))

    def start(self, feeds: Feeds | None = None, *, durable: bool = False) -> Step:
        """Start a step, to receive each output as soon as it is ready. See `Graph.start`."""
        checked = self._check(feeds)
        if (keys := frozenset(checked)) not in self._graphs:
            with explained(f"signature {self.name!r}"):
                self._graphs[keys] = self._cutter.adopt(self._cut(keys))
        return self._graphs[keys].start(checked, durable=durable)

    async def profile(
        self, feeds: Feeds | None = None, *, timeout: float | None = None, **options: Any
    ) -> Profile:
        """Run once, and record where time and memory go. The options are `Graph.profile`'s."""
        return await self._step(feeds, timeout, lambda graph, fed: graph.profile(fed, **options))

    async def check_numerics(
        self, feeds: Feeds | None = None, *, timeout: float | None = None, **options: Any
    ) -> NumericsReport:
        """Run once, and name the ops that make NaNs. The options are `Graph.check_numerics`'s."""
        return await self._step(
            feeds, timeout, lambda graph, fed: graph.check_numerics(fed, **options)
        )

    def _step(
        self,
        feeds: Feeds | None,
        timeout: float | None,
        call: Callable[[Graph, Feeds], Awaitable[T]],
    ) -> Awaitable[T]:
        """Make a call on the graph for these feeds, with one timeout for registering it too."""

        async def step() -> T:
            checked = self._check(feeds)
            keys = frozenset(checked)
            return await call(self._graphs.get(keys) or await self._register(keys), checked)

        return self._endpoint.within(timeout, "RunGraph", step)

    async def _warm_up(self) -> None:
        """Register the form that takes every input."""
        await self._register(frozenset({each: key for key, each in self._tensors.items()}.values()))

    async def _register(self, keys: Keys) -> Graph:
        async with self._registering:
            self._cutter.session._check_usable()
            if keys not in self._graphs:
                with explained(f"signature {self.name!r}"):
                    subgraph = await asyncio.to_thread(self._cut, keys)
                    self._graphs[keys] = await self._cutter.register(subgraph)
            return self._graphs[keys]

    def _cut(self, keys: Keys) -> Subgraph:
        feeds = [spec for key, spec in self.inputs.items() if key in keys]
        return self._cutter.cut(feeds, [*self.outputs.values()], self._spec.targets)

    def _check(self, feeds: Feeds | None) -> Feeds:
        """Return the feeds with one value for each tensor, and the signature's defaults added."""
        feeds = {} if feeds is None else feeds
        if not isinstance(feeds, dict | Mapping):
            raise InvalidArgument(
                f"feeds are a mapping of names to values, not {type(feeds).__name__}, for {self!r}"
            )
        if feeds.keys() == self._keys and not self._has_aliases:
            return feeds
        given: dict[tuple[str, int], str] = {}
        for key in feeds:
            if key not in self._keys:
                hint = did_you_mean(str(key), self._keys)
                raise InvalidArgument(f"{key!r} is not an input of {self!r}{hint}")
            if (first := given.setdefault(self._tensors[key], key)) != key:
                self._check_equal(first, key, feeds)
        checked = {key: feeds[key] for key in given.values()}
        for key, default in self._spec._defaults.items():
            if self._tensors[key] not in given:
                given[self._tensors[key]] = key
                checked[key] = to_numpy(default)
        required = self._keys - self.optional
        if missing := [key for key in required if self._tensors[key] not in given]:
            raise InvalidArgument(f"missing input {listed(missing)} of {self!r}")
        return checked

    def _check_equal(self, first: str, second: str, feeds: Feeds) -> None:
        dtype = self.inputs[first].dtype
        one, other = (coerce(feeds[key], dtype, None, key) for key in (first, second))
        if not np.array_equal(one, other, equal_nan=one.dtype.kind in "fc"):
            raise InvalidArgument(
                f"the inputs {first!r} and {second!r} of signature {self.name!r} are one tensor, "
                "but their values differ; give only one of them"
            )

    def __repr__(self) -> str:
        return f"<Signature {self._spec!r}>"


class UnknownSignature(NotFound, KeyError):
    """A failed look-up, which `in` and `get` must recognise too."""


class Signatures(Mapping[str, Signature]):
    """A model's signatures by name."""

    def __init__(self, signatures: Mapping[str, Signature]) -> None:
        self._signatures = signatures

    def __getitem__(self, name: str) -> Signature:
        if name in self._signatures:
            return self._signatures[name]
        advice = (
            f"choose one of {listed(self)} from model.signatures{did_you_mean(str(name), self)}"
            if self._signatures
            else "it has none, so export it again with signatures="
        )
        raise UnknownSignature(f"the model has no signature {name!r}; {advice}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._signatures)

    def __len__(self) -> int:
        return len(self._signatures)

    def __repr__(self) -> str:
        return repr(self._signatures)
