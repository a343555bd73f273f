/* Regular expressions through PCRE2, in the library's own memory. Without PCRE2 this is empty. */
#pragma once

#include "engines/attribute_lists.h"

#ifdef ONNXRUN_WITH_PCRE2
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* The pattern is UTF-8 in RE2's syntax, with a NUL after it, and matches only where a search
 * starts. The code belongs to the model. */
Status pattern_compile(const Packing *packing, String pattern, uint32_t options,
                       const pcre2_code **code);

/* What one thread needs for matching. */
typedef struct Matcher {
    pcre2_general_context *memory;
    pcre2_match_context *context;
    pcre2_match_data *data;
} Matcher;

/* Gives 0 or one of PCRE2's errors. Close the matcher either way. */
int matcher_open(const Call *call, Matcher *matcher);
void matcher_close(Matcher *matcher);

/* Limits the steps of each match, in proportion to the length of its text. */
void matcher_budget(const Matcher *matcher, size_t length);

/* The longest match at `start`, without backtracking. Gives what pcre2_dfa_match does. */
int matcher_run_automaton(const Matcher *matcher, const pcre2_code *code, String text, size_t start,
                          uint32_t options);

/* The status for a result of PCRE2's; only a negative one fails. */
Status matcher_status(const Call *call, int result);

static inline bool is_text_error(int result) {
    return result <= PCRE2_ERROR_UTF8_ERR1 && result >= PCRE2_ERROR_UTF8_ERR21;
}
#endif
