/* What the fuzz targets share. */
#pragma once

#include "onnxrun.h"

enum { FUZZ_MEMORY_LIMIT = 4 << 20 };

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* Only here and there, since sanitized reads are slow and an overrun shows at the end. */
static inline void touch_bytes(const void *bytes, size_t size) {
    for (size_t left = size; left > 0; left /= 2) {
        (void)((const volatile uint8_t *)bytes)[left - 1];
    }
}

/* Reads all that a value claims to hold, so that the sanitizers check the claim. */
static inline void touch_value(const onnxrun_value *value) {
    size_t count = value->kind != ONNXRUN_NONE;
    for (int axis = 0; axis < value->rank; axis++) {
        count *= value->shape[axis];
    }
    if (value->kind == ONNXRUN_TENSOR && value->type != ONNXRUN_STRING) {
        touch_bytes(value->data, count * onnxrun_type_size(value->type));
        return;
    }
    for (size_t index = 0; index < count; index++) {
        if (value->kind == ONNXRUN_TENSOR) {
            const onnxrun_string *string = (const onnxrun_string *)value->data + index;
            touch_bytes(string->bytes, string->length);
        } else {
            touch_value((const onnxrun_value *)value->data + index);
        }
    }
}
