/* Suite files: YAML that lists test cases, their tolerances, and the known failures. */
#pragma once

#include "formats/stream.h"

/* A negative part is one that has not been set. */
typedef struct Tolerance {
    double relative, absolute;
} Tolerance;

#define TOLERANCE_UNSET ((Tolerance){-1, -1})
#define TOLERANCE_OF_ONNX ((Tolerance){1e-3, 1e-7})

static inline Tolerance tolerance_or(Tolerance first, Tolerance fallback) {
    return (Tolerance){first.relative >= 0 ? first.relative : fallback.relative,
                       first.absolute >= 0 ? first.absolute : fallback.absolute};
}

typedef struct SuiteEntry {
    const char *path; /* of a case, or of a folder of cases */
    Tolerance tolerance;
    size_t line;
} SuiteEntry;

typedef struct KnownFailure {
    const char *name, *reason;
    size_t line;
    bool is_not_run; /* listed under `skip`, since its verdict would be chance */
} KnownFailure;

typedef struct Suite {
    const char *root; /* where paths start, from the suite's folder; NULL for that folder */
    Tolerance tolerance;
    size_t entry_count, known_failure_count;
    SuiteEntry *entries;
    KnownFailure *known_failures;
} Suite;

bool suite_read(Scope *scope, Stream *stream, Suite *suite);
