/* Small models for tests of the C interface, written as one line of text. */
#pragma once

#include "onnxrun.h"

/* `nodes` reads like "Relu x>t; Add t x>y", and `inputs` and `outputs` like "x w". Inputs are
 * float32 of any shape. The caller releases the model. */
onnxrun_model *tiny_model(const char *inputs, const char *nodes, const char *outputs,
                          const onnxrun_model_options *options);
