/* Fuzzes the NIfTI reader, on plain and gzipped files. The last byte also chooses the port. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "formats/nifti.h"
#include "fuzzing.h"

enum { PORT_RANKS = 8 };

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    /* The library reads only files that have a path. */
    int file = memfd_create("scan", 0);
    if (file < 0 || write(file, bytes, size) != (ssize_t)size) {
        abort();
    }
    Scope scope = {.memory_limit = FUZZ_MEMORY_LIMIT};
    int choice = size ? bytes[size - 1] : 0;
    onnxrun_port port = {.type = choice % 2 ? ONNXRUN_FLOAT32 : ONNXRUN_INT16,
                         .rank = choice / 2 % PORT_RANKS - 1};
    Array array = {0};
    if (nifti_read(&scope, scope_format(&scope, "/proc/self/fd/%d", file), &port, &array)) {
        touch_value(&array.value);
    }
    scope_end(&scope);
    close(file);
    return 0;
}
