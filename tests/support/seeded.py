"""A graph that draws seeded random numbers inside a function."""

from google.protobuf import text_format

FUNCTIONS = """
function {
  signature { name: "draw" is_stateful: true input_arg { name: "shape" type: DT_INT32 }
              output_arg { name: "noise" type: DT_DOUBLE } }
  node_def { name: "uniform" op: "RandomUniform" input: "shape"
    attr { key: "T" value { type: DT_INT32 } } attr { key: "dtype" value { type: DT_DOUBLE } }
    attr { key: "seed" value { i: 1 } } attr { key: "seed2" value { i: 2 } } }
  ret { key: "noise" value: "uniform:output:0" }
  attr { key: "_noinline" value { b: true } } }
function {
  signature { name: "outer" is_stateful: true input_arg { name: "shape" type: DT_INT32 }
              output_arg { name: "noise" type: DT_DOUBLE } }
  node_def { name: "inner" op: "draw" input: "shape" }
  ret { key: "noise" value: "inner:noise:0" } }
"""


def draw_in_function(g, shape, name):
    text_format.Merge(FUNCTIONS, g.graph_def.library)
    return g.op("StatefulPartitionedCall", [shape], Tout=["float64"], f="outer", name=name)
