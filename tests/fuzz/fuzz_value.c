/* Fuzzes the reader of TensorProto, SequenceProto and OptionalProto files. */
#include "fuzzing.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    for (onnxrun_proto proto = ONNXRUN_TENSOR_PROTO; proto <= ONNXRUN_OPTIONAL_PROTO; proto++) {
        onnxrun_value *value = NULL;
        onnxrun_error error;
        if (onnxrun_value_parse(bytes, size, proto, &value, &error) == ONNXRUN_OK) {
            touch_value(value);
            onnxrun_value_release(value);
        }
    }
    return 0;
}
