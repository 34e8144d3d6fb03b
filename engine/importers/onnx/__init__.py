"""ONNX models. Importing any module here loads the `onnx` package."""
