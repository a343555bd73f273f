/* Writing outputs: -o FILE.npy, FILE.npz, FILE.nii[.gz] or DIRECTORY. */
#pragma once

#include "command/runner.h"

/* Refuses, before a long run, a path that cannot take the model's outputs. */
bool save_check_path(Scope *scope, const Runner *runner, const char *path);

/* The same, once the inputs are known. */
bool save_check_geometry(Scope *scope, const Runner *runner, const char *path);

bool save_outputs(Scope *scope, const Runner *runner, const char *path);
