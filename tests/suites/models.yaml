# ONNX's tests of small models, most of them in old opsets. scripts/test fetches the data.
root: ../../build/onnx-data
cases:
  - simple
  - pytorch-converted
  - pytorch-operator
