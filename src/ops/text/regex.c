/* RegexFullMatch, through PCRE2, whose syntax includes that of RE2. Without PCRE2 it is absent.
 *
 * Backtracking is fast on ordinary patterns and exponential on others. It gets a budget in
 * proportion to the text; past that, PCRE2's automaton decides, with a bounded number of states. */
#include "ops/attribute_lists.h"

#ifdef ONNXRUN_WITH_PCRE2
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MATCH_COST = 256, AUTOMATON_WORKSPACE = 1024, BACKTRACKING_KIBIBYTES = 4096 };

static void *allocate_in_region(size_t size, void *region) {
    return region_allocate(region, size, 1);
}

static void leave_in_region(void *memory, void *region) { (void)memory, (void)region; }

static Status pack_pattern(Packing *packing) {
    Attribute attribute = attribute_get(packing->node, "pattern", ATTRIBUTE_STRING);
    String pattern = attribute.count ? attribute.strings[0] : (String){"", 0};
    pcre2_general_context *memory =
        pcre2_general_context_create(allocate_in_region, leave_in_region, &packing->store->region);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    TRY(context ? ONNXRUN_OK : error_out_of_memory(packing->store->error));
    pcre2_set_newline(context, PCRE2_NEWLINE_LF);
    pcre2_set_parens_nest_limit(context, MAX_REGEX_DEPTH);
    int code = 0;
    size_t offset = 0;
    packing->node->packed = pcre2_compile((PCRE2_SPTR)pattern.bytes, pattern.length,
                                          PCRE2_UTF | PCRE2_ANCHORED | PCRE2_ENDANCHORED |
                                              PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_BACKSLASH_C,
                                          &code, &offset, context);
    if (packing->node->packed) {
        return ONNXRUN_OK;
    }
    TRY(code == PCRE2_ERROR_HEAP_FAILED ? error_out_of_memory(packing->store->error) : ONNXRUN_OK);
    char reason[128];
    pcre2_get_error_message(code, (PCRE2_UCHAR *)reason, sizeof reason);
    return packing_fail(packing, "the pattern is invalid at byte %zu: %s", offset, reason);
}

/* PCRE2 does not say how large a block is when it frees it, so the size goes before the block. */
static void *allocate_sized(size_t size, void *allocator) {
    char *block = allocator_allocate(allocator, size + MEMORY_ALIGNMENT);
    if (block) {
        *(size_t *)block = size + MEMORY_ALIGNMENT;
    }
    return block ? block + MEMORY_ALIGNMENT : NULL;
}

static void release_sized(void *memory, void *allocator) {
    if (memory) {
        char *block = (char *)memory - MEMORY_ALIGNMENT;
        allocator_release(allocator, block, *(size_t *)block);
    }
}

/* 1 for a match, 0 for none, or one of PCRE2's errors. */
static int match(const pcre2_code *code, String text, pcre2_match_data *data,
                 pcre2_match_context *context) {
    PCRE2_SPTR bytes = (PCRE2_SPTR)(text.length ? text.bytes : "");
    pcre2_set_match_limit(context,
                          minimum(MAX_REGEX_STEPS_PER_BYTE * (text.length + 64), INT32_MAX));
    int result = pcre2_match(code, bytes, text.length, 0, 0, data, context);
    if (result == PCRE2_ERROR_MATCHLIMIT || result == PCRE2_ERROR_HEAPLIMIT) {
        int workspace[AUTOMATON_WORKSPACE];
        pcre2_set_depth_limit(context, MAX_REGEX_DEPTH); /* here, that is the machine's stack */
        result = pcre2_dfa_match(code, bytes, text.length, 0, 0, data, context, workspace,
                                 AUTOMATON_WORKSPACE);
        pcre2_set_depth_limit(context, UINT32_MAX);
    }
    bool is_invalid_text = result <= PCRE2_ERROR_UTF8_ERR1 && result >= PCRE2_ERROR_UTF8_ERR21;
    if (result == PCRE2_ERROR_NOMATCH || is_invalid_text) {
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
    pcre2_general_context *memory = pcre2_general_context_create(
        allocate_sized, release_sized, buffer_pool_allocator(call->runtime->buffers));
    pcre2_match_context *context = memory ? pcre2_match_context_create(memory) : NULL;
    pcre2_match_data *data = context ? pcre2_match_data_create(1, memory) : NULL;
    int result =
        data ? pcre2_set_heap_limit(context, BACKTRACKING_KIBIBYTES) : PCRE2_ERROR_NOMEMORY;
    for (int64_t index = begin; index < end && result >= 0 && !job->error; index++) {
        result = match(call->node->packed, ((const String *)call->inputs[0]->data)[index], data,
                       context);
        ((bool *)call->outputs[0]->data)[index] = result > 0;
    }
    if (result < 0) {
        job->error = result;
    }
    pcre2_match_data_free(data);
    pcre2_match_context_free(context);
    pcre2_general_context_free(memory);
}

static Status run_match(Call *call) {
    Matching job = {call};
    call_parallel(call, tensor_count(call->inputs[0]), parallel_grain(MATCH_COST), match_range,
                  &job);
    if (job.error == PCRE2_ERROR_NOMEMORY) {
        return error_out_of_memory(call->runtime->error);
    }
    return job.error ? error_set(call->runtime->error, ONNXRUN_LIMIT_EXCEEDED,
                                 "matching takes too many steps: simplify the pattern")
                     : ONNXRUN_OK;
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
