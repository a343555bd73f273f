/* Test cases in ONNX's layout: a folder with model.onnx and test_data_set_N/{input,output}_N.pb. */
#pragma once

#include "command/options.h"

typedef struct Case {
    const char *name, *path;
    const char *group;                 /* the folder or suite that it was found through */
    Tolerance tolerance;               /* as far as a suite sets it */
    const KnownFailure *known_failure; /* or NULL */
} Case;

typedef struct Cases {
    Case *items;
    size_t count;
} Cases;

/* Finds the cases under the paths that pass the filters. Finding none is a failure. */
bool cases_collect(Scope *scope, const Options *options, Cases *cases);

/* Whether the model gives the expected outputs for every data set. */
bool case_check(Scope *scope, const Options *options, const Case *test);

typedef enum Verdict { VERDICT_PASSED, VERDICT_FAILED, VERDICT_SKIPPED, VERDICT_COUNT } Verdict;

typedef struct Outcome {
    Verdict verdict;
    double seconds;
    char reason[1024];
} Outcome;

bool junit_write(Scope *scope, const char *path, const Cases *cases, const Outcome *outcomes,
                 const size_t *totals);
