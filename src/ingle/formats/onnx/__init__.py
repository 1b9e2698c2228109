"""ONNX files, written from a captured graph or read as plain data."""
