/* ONNX's patterns are in RE2's syntax. Much of it means something else to PCRE2, or nothing. */
#pragma once

#include "ops/text/pattern.h"

#ifdef ONNXRUN_WITH_PCRE2
typedef struct Translation {
    char *text;
    size_t *origins; /* for each byte of the text, where its part of the pattern starts */
    size_t length;
} Translation;

/* Spells the pattern so that PCRE2 reads it as RE2 would. What RE2 lacks is passed on, for PCRE2 to
 * take or refuse. The result is in the region, which `memory` allocates from too. */
Status re2_translate(const Packing *packing, String pattern, Region *region,
                     pcre2_general_context *memory, Translation *translation);
#endif
