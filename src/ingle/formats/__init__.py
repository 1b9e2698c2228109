"""File formats: safetensors, graph files and ONNX."""
