/* Softmax in float64, which attention shares. */
#pragma once

#include "kernels/lines.h"

void softmax_doubles(const Lines *lines, bool logarithm);
