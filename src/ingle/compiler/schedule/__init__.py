"""Decides which ops fuse into which kernels, and in what order those run.

`translate` builds a `dag` from the queued calls. On the way, `layouts` sinks transposes,
`split_reductions` stages long reductions and scans, and `commits` guards updates. `materialize`
then picks the nodes that are computed once and not inlined, and `fusion` groups those into the
launches of a `Schedule`. `views` expresses layout ops as strides.
"""
