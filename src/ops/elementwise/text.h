/* Cast between numbers and strings. */
#pragma once

#include "runtime/call.h"

/* From the dense input 0 to output 0, of which one holds strings. `options` are CONVERT_ flags. */
Status cast_text(const Call *call, int options);
