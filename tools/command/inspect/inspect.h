/* The three forms in which `inspect` shows a model. */
#pragma once

#include "command/runner.h"

typedef struct Inspection {
    Runner described;
    const onnxrun_graph *graph;
    json_t *operators;           /* how often each one occurs, in the order of first use */
    json_t *unsupported;         /* likewise */
    const onnxrun_profile *plan; /* NULL unless it was asked for */
    const char *memory;          /* what planning without a run gave, or NULL */
} Inspection;

void inspect_as_text(Scope *scope, const Inspection *inspection);
bool inspect_as_json(Scope *scope, const Inspection *inspection);
void inspect_as_dot(Scope *scope, const Inspection *inspection);
