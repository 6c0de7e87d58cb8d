"""A model as ONNX: writing it, serving it without PyTorch, and sharing it."""
