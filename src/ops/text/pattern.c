/* Gives PCRE2 its memory and its limits, and turns its errors into statuses. */
#include "ops/text/pattern.h"

#include "ops/text/re2_syntax.h"

#ifdef ONNXRUN_WITH_PCRE2
enum { AUTOMATON_WORKSPACE = 1024, BACKTRACKING_KIBIBYTES = 4096 };

static void *allocate_in_region(size_t size, void *region) {
    return region_allocate(region, size, 1);
}

static void leave_in_region(void *memory, void *region) { (void)memory, (void)region; }

static pcre2_general_context *memory_in(Region *region) {
    return pcre2_general_context_create(allocate_in_region, leave_in_region, region);
}

static Status compile(const Packing *packing, String pattern, Translation translation,
                      uint32_t options, const pcre2_code **code) {
    pcre2_general_context *memory = memory_in(&packing->store->region);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    TRY(context ? ONNXRUN_OK : error_out_of_memory(packing->store->error));
    pcre2_set_newline(context, PCRE2_NEWLINE_LF);
    pcre2_set_parens_nest_limit(context, MAX_REGEX_DEPTH);
    pcre2_set_compile_extra_options(context, PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
    options |= PCRE2_UTF | PCRE2_ANCHORED | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_CIRCUMFLEX |
               PCRE2_NEVER_BACKSLASH_C;
    int problem = 0;
    size_t offset = 0;
    *code = pcre2_compile((PCRE2_SPTR)(translation.length ? translation.text : ""),
                          translation.length, options, &problem, &offset, context);
    if (*code) {
        return ONNXRUN_OK;
    }
    if (problem == PCRE2_ERROR_HEAP_FAILED) {
        return error_out_of_memory(packing->store->error);
    }
    char reason[128];
    pcre2_get_error_message(problem, (PCRE2_UCHAR *)reason, sizeof reason);
    return packing_fail(packing, "the pattern is invalid at byte %zu: %s",
                        offset < translation.length ? translation.origins[offset] : pattern.length,
                        reason);
}

Status pattern_compile(const Packing *packing, String pattern, uint32_t options,
                       const pcre2_code **code) {
    Region region = {.allocator = packing->store->region.allocator};
    pcre2_general_context *memory = memory_in(&region);
    Translation translation;
    Status status = memory ? re2_translate(packing, pattern, &region, memory, &translation)
                           : error_out_of_memory(packing->store->error);
    if (memory && status == ONNXRUN_OK) {
        status = compile(packing, pattern, translation, options, code);
    }
    region_release(&region);
    return status;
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

int matcher_open(const Call *call, Matcher *matcher) {
    matcher->memory = pcre2_general_context_create(allocate_sized, release_sized,
                                                   buffer_pool_allocator(call->runtime->buffers));
    matcher->context = matcher->memory ? pcre2_match_context_create(matcher->memory) : NULL;
    matcher->data = matcher->context ? pcre2_match_data_create(1, matcher->memory) : NULL;
    return matcher->data ? pcre2_set_heap_limit(matcher->context, BACKTRACKING_KIBIBYTES)
                         : PCRE2_ERROR_NOMEMORY;
}

void matcher_close(Matcher *matcher) {
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
    pcre2_general_context_free(matcher->memory);
}

void matcher_budget(const Matcher *matcher, size_t length) {
    pcre2_set_match_limit(matcher->context,
                          minimum(MAX_REGEX_STEPS_PER_BYTE * ((int64_t)length + 64), INT32_MAX));
}

int matcher_run_automaton(const Matcher *matcher, const pcre2_code *code, String text, size_t start,
                          uint32_t options) {
    int workspace[AUTOMATON_WORKSPACE];
    pcre2_set_depth_limit(matcher->context, MAX_REGEX_DEPTH); /* here, the machine's stack */
    int result = pcre2_dfa_match(code, (PCRE2_SPTR)text.bytes, text.length, start, options,
                                 matcher->data, matcher->context, workspace, AUTOMATON_WORKSPACE);
    pcre2_set_depth_limit(matcher->context, UINT32_MAX);
    return result;
}

Status matcher_status(const Call *call, int result) {
    Error *error = call->runtime->error;
    if (result == PCRE2_ERROR_NOMEMORY) {
        return error_out_of_memory(error);
    }
    if (is_text_error(result)) {
        return call_fail(call, "a string is not valid UTF-8");
    }
    return result >= 0 ? ONNXRUN_OK
                       : error_set(error, ONNXRUN_LIMIT_EXCEEDED,
                                   "matching takes too many steps: simplify the pattern");
}
#endif
