# ONNX's tests of single operators. scripts/test fetches the data.
root: ../../build/onnx-data
cases:
  - node
