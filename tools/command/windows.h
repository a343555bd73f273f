/* --window and --argmax: the run, its progress bar, and the messages that recommend them. */
#pragma once

#include "command/runner.h"

/* Runs the model: in windows if runner->windows asks for any, and otherwise whole. */
bool windows_run(Scope *scope, const Runner *runner);

/* To end the message about a value that does not fit the port: how windows would, or nothing. */
const char *windows_advice(Scope *scope, const onnxrun_value *value, const onnxrun_port *port);
