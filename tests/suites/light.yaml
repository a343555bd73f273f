# ONNX's nine full-size networks with constant weights. scripts/test fetches the data.
root: ../../build/onnx-data
cases:
  - light
