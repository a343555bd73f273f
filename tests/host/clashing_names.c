/* Names that the library uses inside. A host must be free to define them too. */
int error_set, graph_sort, parallel_for, onnx__model_proto__unpack;
