/* Fuzzes the reader of YAML suites. */
#include <string.h>

#include "formats/suite.h"
#include "fuzzing.h"

static void touch_text(const char *text) { touch_bytes(text, strlen(text)); }

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Scope scope = {.memory_limit = FUZZ_MEMORY_LIMIT};
    Stream stream = stream_of_bytes(&scope, bytes, size);
    Suite suite = {0};
    if (suite_read(&scope, &stream, &suite)) {
        for (size_t index = 0; index < suite.entry_count; index++) {
            touch_text(suite.entries[index].path);
        }
        for (size_t index = 0; index < suite.known_failure_count; index++) {
            touch_text(suite.known_failures[index].name);
            touch_text(suite.known_failures[index].reason);
        }
    }
    scope_end(&scope);
    return 0;
}
