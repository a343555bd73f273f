/* Writing outputs: -o FILE.npy, FILE.npz or DIRECTORY. */
#pragma once

#include "command/runner.h"

/* Refuses, before a long run, a path that cannot take the model's outputs. */
bool save_check_path(Scope *scope, const Runner *runner, const char *path);

bool save_outputs(Scope *scope, const Runner *runner, const char *path);
