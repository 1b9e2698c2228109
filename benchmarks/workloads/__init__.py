"""Each workload gives a function that makes a step for each library, from the same inputs."""

from benchmarks.workloads import arrays, models

WORKLOADS = arrays.WORKLOADS | models.WORKLOADS
