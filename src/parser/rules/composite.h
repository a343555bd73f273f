/* What ONNX's composite operators lend to their namesakes in other domains. */
#pragma once

#include "parser/lower/rewrite.h"

/* The node, a CausalConvWithState, on this input and this state (or NULL), with channels first.
 * `results` receives the output and the new state. */
void emit_causal_conv(Rewrite *rewrite, Value *x, Value *past, Value **results);
