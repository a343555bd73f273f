# ONNX's tests of small models, most of them in old opsets. scripts/test fetches the data.
root: ../../build/onnx-data
cases:
  - simple
  - pytorch-converted
  - pytorch-operator
known_failures:
  test_gradient_of_add: &gradient Gradient is left out, as it needs automatic differentiation.
  test_gradient_of_add_and_mul: *gradient
