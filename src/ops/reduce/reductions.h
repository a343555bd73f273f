/* What passes and other back ends may know of Reduce*, ArgMax, ArgMin and the global pools. */
#pragma once

#include "engines/reduce/reduce.h"

/* After `infer`. */
const Reduction *reduction_parameters(const Call *call);
