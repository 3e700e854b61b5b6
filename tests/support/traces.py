"""Reads a trace, and holds it to the Trace Event format's rules."""

import json
from collections import defaultdict
from itertools import pairwise

REQUIRED = {
    "X": {"name", "pid", "tid", "ts", "dur"},
    "C": {"name", "pid", "ts", "args"},
    "M": {"name", "pid", "args"},
    "s": {"name", "cat", "id", "pid", "tid", "ts"},
    "f": {"name", "cat", "id", "pid", "tid", "ts", "bp"},
}


class Trace:
    """`slices` and `counters` by process name, and `arrows` as pairs of slices."""

    def __init__(self, profile, folder):
        profile.write_trace(path := folder / "trace.json")
        self.text = path.read_text()
        events = defaultdict(list)
        for event in json.loads(self.text)["traceEvents"]:
            assert REQUIRED[event["ph"]] <= event.keys()
            assert min(event.get("ts", 0), event.get("dur", 0)) >= 0
            events[event["ph"]].append(event)
        labels = {(e["name"], e["pid"], e.get("tid")): e["args"].get("name") for e in events["M"]}
        self.slices, self.counters, self.lanes = (defaultdict(list) for _ in range(3))
        for event in sorted(events["X"] + events["C"], key=lambda event: event["ts"]):
            process = event["process"] = labels["process_name", event["pid"], None]
            if event["ph"] == "C":
                self.counters[process].append(event["args"]["bytes"])
            else:
                event["lane"] = labels["thread_name", event["pid"], event["tid"]]
                self.slices[process].append(event)
                self.lanes[event["pid"], event["tid"]].append(event)
        for lane in self.lanes.values():
            assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(lane))
        ends = {event["id"]: event for event in events["f"]}
        assert sorted(event["id"] for event in events["s"]) == sorted(ends)
        assert all(start["ts"] < ends[start["id"]]["ts"] for start in events["s"])
        self.arrows = [(self._around(e), self._around(ends[e["id"]])) for e in events["s"]]

    def _around(self, point):
        lane = self.lanes[point["pid"], point["tid"]]
        [found] = [each for each in lane if each["ts"] < point["ts"] < each["ts"] + each["dur"]]
        return found

    def names(self, process):
        return [event["name"] for event in self.slices[process]]
