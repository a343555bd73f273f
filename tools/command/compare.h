/* Comparing a result with what was expected. */
#pragma once

#include "formats/array.h"
#include "formats/suite.h"

/* Kinds, types and shapes must be equal, and so must integers and strings. A float passes within
 * absolute + relative * |expected|, and NaN matches NaN. A failure shows the worst element. */
bool values_match(Scope *scope, const onnxrun_value *actual, const onnxrun_value *expected,
                  Tolerance tolerance);
