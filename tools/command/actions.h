/* What the command can do. Each action is a file of its name. */
#pragma once

#include "command/options.h"

/* A failure with an empty reason has already been reported. */
bool action_run(Scope *scope, const Options *options);
bool action_inspect(Scope *scope, const Options *options);
bool action_test(Scope *scope, const Options *options);
bool action_bench(Scope *scope, const Options *options);
bool action_ops(Scope *scope, const Options *options);
