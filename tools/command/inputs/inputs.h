/* The values that a model is run on. */
#pragma once

#include "command/runner.h"

/* Reads the files, and converts them to the inputs' types where the rules allow. */
bool inputs_read(Scope *scope, const Words *arguments, Runner *runner);

/* Fails, naming it, if a required input has not been given. An optional one becomes empty. */
bool inputs_require_all(Scope *scope, Runner *runner);

/* Gives each required input that has no value a random one, the same every time. For planning
 * alone, large ones are left untouched. */
bool inputs_invent(Scope *scope, const Options *options, bool for_planning, Runner *runner);
