"""An ONNX file: ONNX Runtime as the judge, and the graph in torch as the guide."""
