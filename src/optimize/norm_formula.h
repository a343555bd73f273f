/* The formula of a norm as exporters spell it, for layer_norm.c and for the pass that knows shapes:
 *
 *   d / sqrt(mean(d^2) + epsilon) * scale + bias,   where d is x - mean(x), or just x
 *
 * or an InstanceNormalization between two Reshapes. The scale and the bias may be missing. */
#pragma once

#include "graph/match.h"

/* The slots. The first three are also the inputs of the operators. */
enum { X, SCALE, BIAS, DEVIATION, DIVIDEND, VARIANCE, EPSILON, GROUPS, UNGROUPED };

/* It leaves open what d is. */
extern const Pattern *const norm_formula;

/* After that: whether d is x - mean(x). Only then is the match extended. */
bool match_centring(Match *match);
