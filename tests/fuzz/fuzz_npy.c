/* Fuzzes the .npy reader. */
#include "formats/npy.h"
#include "fuzzing.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Scope scope = {.memory_limit = FUZZ_MEMORY_LIMIT};
    Stream stream = stream_of_bytes(&scope, bytes, size);
    Array array = {0};
    if (npy_read(&scope, &stream, &array)) {
        touch_value(&array.value);
    }
    scope_end(&scope);
    return 0;
}
