"""The rule that says which op is to blame for a NaN or an infinity, and the filters on it."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from tfclient._report import Finding, Health
from tfclient.errors import InvalidArgument

Patterns = str | Iterable[str] | None


class Blame:
    """The rule of `blame`, for observations that arrive a few at a time."""

    def __init__(self) -> None:
        self._origins: dict[tuple[object, ...], tuple[int, Finding]] = {}
        self._nan_seen = self._inf_seen = False

    def observe(self, seen: Finding) -> None:
        """Take the next bad output. Memory grows with the graph, not with the run."""
        role = seen.role
        if role == "carrier":
            return
        nan, inf = _is_nan(seen.health), bool(seen.health.inf)
        new_nan = nan and not any(map(_is_nan, seen.inputs.values()))
        new_inf = inf and not any(each.inf or each.uncounted for each in seen.inputs.values())
        if role in ("variable", "store") and not seen.predates_step:
            new_nan, new_inf = new_nan and not self._nan_seen, new_inf and not self._inf_seen
        self._nan_seen |= nan
        self._inf_seen |= inf
        if not (new_nan or new_inf):
            return
        # A NaN that was given precedes any that is computed. An infinity that was not computed
        # is most likely meant, so it comes last.
        given = role in ("feed", "constant")
        rank = (0 if given else 1) if new_nan else (2 if role == "op" else 3)
        place = (seen.function, seen.op_name, seen.output_slot)
        if role == "variable" and seen.variable:
            place = (None, seen.variable, -1)
        self._origins.setdefault((*place, seen.device, new_nan), (rank, seen))

    def origins(self) -> list[Finding]:
        """The origins so far, the one to look at first at the front."""
        return [seen for _, seen in sorted(self._origins.values(), key=lambda each: each[0])]


def blame(
    observed: Iterable[Finding], keep: Callable[[Finding], bool] | None = None
) -> list[Finding]:
    """Pick the origins out of bad outputs, which must come in the order they were computed.

    An op is an origin when it gives a NaN and was handed none, or an infinity and was handed none.
    Ops that only carry values never are, nor is a variable or store that the step may have filled.
    Each op is listed once for NaN and once for infinity, and NaNs come before infinities. `keep`
    narrows the result only after the origins have been told from the rest.
    """
    rule = Blame()
    for seen in observed:
        rule.observe(seen)
    return list(filter(keep, rule.origins()))


def finding_filter(
    names: Patterns, exclude_names: Patterns, op_types: Patterns, exclude_op_types: Patterns
) -> Callable[[Finding], bool]:
    """Return a test for the findings that pass all four filters."""
    wanted_names, wanted_types = _matcher("names", names), _matcher("op_types", op_types)
    unwanted_names = _matcher("exclude_names", exclude_names or ())
    unwanted_types = _matcher("exclude_op_types", exclude_op_types or ())

    def keep(finding: Finding) -> bool:
        known_as = [finding.op_name, finding.variable or finding.op_name]
        if any(map(unwanted_names, known_as)) or unwanted_types(finding.op_type):
            return False
        return any(map(wanted_names, known_as)) and wanted_types(finding.op_type)

    return keep


def _matcher(option: str, given: Patterns) -> Callable[[str], bool]:
    if given is None:
        return lambda _: True
    patterns = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InvalidArgument(
            f"{option} takes patterns such as 'dense/*', as a str or a list of them, not {given!r}"
        )
    return lambda text: any(fnmatchcase(text, str(pattern)) for pattern in patterns)


def _is_nan(health: Health) -> bool:
    return bool(health.nan) or health.uncounted
