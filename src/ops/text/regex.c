/* RegexFullMatch, through PCRE2. Without PCRE2 it is absent.
 *
 * Backtracking is fast on ordinary patterns and exponential on others. It gets a budget in
 * proportion to the text; past that, PCRE2's automaton decides, with a bounded number of states. */
#include "ops/text/pattern.h"

#ifdef ONNXRUN_WITH_PCRE2
enum { MATCH_COST = 256 };

static Status pack_pattern(Packing *packing) {
    Attribute attribute = attribute_get(packing->node, "pattern", ATTRIBUTE_STRING);
    const pcre2_code *code = NULL;
    TRY(pattern_compile(packing, attribute.count ? attribute.strings[0] : (String){"", 0},
                        PCRE2_ENDANCHORED, &code));
    packing->node->packed = code;
    return ONNXRUN_OK;
}

/* 1 for a match, 0 for none, or one of PCRE2's errors. */
static int match(const Matcher *matcher, const pcre2_code *code, String text) {
    text.bytes = text.length ? text.bytes : "";
    matcher_budget(matcher, text.length);
    int result = pcre2_match(code, (PCRE2_SPTR)text.bytes, text.length, 0, 0, matcher->data,
                             matcher->context);
    if (result == PCRE2_ERROR_MATCHLIMIT || result == PCRE2_ERROR_HEAPLIMIT) {
        result = matcher_run_automaton(matcher, code, text, 0, 0);
    }
    if (result == PCRE2_ERROR_NOMATCH || is_text_error(result)) {
        return 0;
    }
    return result >= 0 ? 1 : result;
}

typedef struct Matching {
    const Call *call;
    atomic_int error;
} Matching;

static void match_range(void *argument, int64_t begin, int64_t end, int worker) {
    (void)worker;
    Matching *job = argument;
    const Call *call = job->call;
    Matcher matcher;
    int result = matcher_open(call, &matcher);
    for (int64_t index = begin; index < end && result >= 0 && !job->error; index++) {
        result =
            match(&matcher, call->node->packed, ((const String *)call->inputs[0]->data)[index]);
        ((bool *)call->outputs[0]->data)[index] = result > 0;
    }
    if (result < 0) {
        job->error = result;
    }
    matcher_close(&matcher);
}

static Status run_match(Call *call) {
    Matching job = {call};
    call_parallel(call, tensor_count(call->inputs[0]), parallel_grain(MATCH_COST), match_range,
                  &job);
    return matcher_status(call, job.error);
}
#endif

const Operator regex_operators[] = {
#ifdef ONNXRUN_WITH_PCRE2
    {"RegexFullMatch", .since = 20, .signature = "T->B", .types = {TYPE_BIT(STRING)},
     .attributes = "pattern:string", .flags = OPERATOR_NOT_FOLDED, .pack = pack_pattern,
     .infer = infer_same_shape, .run = run_match},
#endif
    {0},
};
