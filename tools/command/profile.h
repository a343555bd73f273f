/* The steps of a run with their times, and the three ways to show them. */
#pragma once

#include "command/runner.h"

/* Runs in a profiling session of its own: once, and then again for up to `seconds`. Each step's
 * time is its median. The scope owns the result. */
bool profile_measure(Scope *scope, const Options *options, Runner runner, double seconds,
                     onnxrun_profile *profile);

void profile_print(Scope *scope, const onnxrun_profile *profile);

/* Adds "arena_bytes" and "steps". */
void profile_add_to_json(Scope *scope, const onnxrun_profile *profile, json_t *object);

/* In the Trace Event format, for Perfetto and chrome://tracing. */
bool profile_write_trace(Scope *scope, const onnxrun_profile *profile, const char *path);
