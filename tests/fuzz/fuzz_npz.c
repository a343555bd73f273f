/* Fuzzes the .npz reader. */
#include "formats/npz.h"
#include "fuzzing.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Scope scope = {.memory_limit = FUZZ_MEMORY_LIMIT};
    Npz npz = {0};
    bool opened = npz_open_bytes(&scope, bytes, size, &npz);
    for (size_t index = 0; opened && index < npz.count; index++) {
        Array array = {0};
        if (npz_read(&scope, &npz, index, &array)) {
            touch_value(&array.value);
        }
    }
    scope_end(&scope);
    return 0;
}
