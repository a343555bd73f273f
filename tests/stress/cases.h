/* ONNX test cases, as far as the stress programs need them: a model and its sets of inputs. */
#pragma once

#include <limits.h>

#include "onnxrun.h"

enum { MAX_DATA_SETS = 8, MAX_PORTS = 32 };

typedef struct DataSet {
    size_t input_count;
    onnxrun_value *owners[MAX_PORTS];
    onnxrun_value inputs[MAX_PORTS];
    uint64_t digest; /* of the outputs of an undisturbed run */
} DataSet;

typedef struct Case {
    char model_path[PATH_MAX];
    bool repeatable; /* false for a model that draws random numbers */
    int set_count;
    DataSet sets[MAX_DATA_SETS];
} Case;

/* The defaults; but with ONNXRUN_TEST_GPU set, for CUDA. ONNXRUN_TEST_CACHE names a cache. */
onnxrun_model_options case_options(void);

/* Runs the model on one data set, and condenses the outputs' types, shapes and bits. */
onnxrun_status run_for_digest(const onnxrun_model *model, onnxrun_session *session,
                              const DataSet *set, uint64_t *digest, onnxrun_error *error);

/* The main function of a stress program: calls `check` for each case directory among the arguments,
 * and skips those that do not run even when undisturbed. */
int check_cases(int count, char **arguments, bool (*check)(const Case *test_case));
