"""Each workload gives a function that makes a step for each library, from the same inputs."""

from benchmarks.workloads import arrays, models, onnx_models, torch_models, transforms

WORKLOADS = arrays.WORKLOADS | models.WORKLOADS | onnx_models.WORKLOADS | torch_models.WORKLOADS
WORKLOADS |= transforms.WORKLOADS
