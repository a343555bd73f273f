/* Softmax in float64, which attention shares. */
#pragma once

#include "kernels/reduce/lines.h"

void softmax_doubles(const Lines *lines, bool logarithm);
