/* com.microsoft's Tokenizer, with which scikit-learn's text pipelines begin. The tokens are either
 * the longest matches of one pattern, or what is left between those of several separators, each of
 * which splits the pieces of the one before. They point into the input's bytes. */
#include "ops/text/pattern.h"

#ifdef ONNXRUN_WITH_PCRE2
#include <string.h>

enum { CANCELLATION_BYTES = 256 };

typedef struct Patterns {
    bool are_separators;
    int64_t count;
    const pcre2_code *codes[];
} Patterns;

typedef struct Tokens {
    String *items;
    int64_t count;
} Tokens;

typedef struct Tokenizer {
    const Call *call;
    const Patterns *patterns;
    int64_t least_characters;
    Matcher matcher;
} Tokenizer;

static Status pack_patterns(Packing *packing) {
    static const String any_character = {"(?s).", 5};
    Attribute list = attribute_get(packing->node, "separators", ATTRIBUTE_STRINGS);
    Attribute token = attribute_get(packing->node, "tokenexp", ATTRIBUTE_STRING);
    bool are_separators = list.count > 0;
    if (are_separators == (token.count > 0 && token.strings->length > 0)) {
        return packing_fail(packing, "it needs either 'tokenexp' or 'separators'");
    }
    list = are_separators ? list : token;
    if (list.count == 1 && strcmp(list.strings->bytes, are_separators ? "" : ".") == 0) {
        list.strings = &any_character;
        are_separators = false;
    }
    Patterns *patterns =
        store_allocate(packing->store, 1, sizeof *patterns + list.count * sizeof(pcre2_code *));
    TRY(patterns ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
    *patterns = (Patterns){are_separators, list.count};
    for (int64_t index = 0; index < list.count; index++) {
        TRY(pattern_compile(packing, list.strings[index], 0, &patterns->codes[index]));
    }
    packing->node->packed = patterns;
    return ONNXRUN_OK;
}

static bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

static bool is_long_enough(const Tokenizer *tokenizer, String token) {
    int64_t characters = 0;
    for (size_t at = 0; at < token.length && characters < tokenizer->least_characters; at++) {
        characters += !continues_character(token.bytes[at]);
    }
    return characters >= tokenizer->least_characters;
}

static Status keep(const Tokenizer *tokenizer, String token, Tokens *tokens) {
    if (is_long_enough(tokenizer, token)) {
        const Call *call = tokenizer->call;
        tokens->items = region_grow(call->region, tokens->items, tokens->count, sizeof token);
        TRY(tokens->items ? ONNXRUN_OK : error_out_of_memory(call->runtime->error));
        tokens->items[tokens->count++] = token;
    }
    return ONNXRUN_OK;
}

/* The length of the match at `start`, or 0. The first call checks all of the text. */
static Status match_at(const Tokenizer *tokenizer, const pcre2_code *code, String text,
                       size_t start, size_t *length) {
    const Matcher *matcher = &tokenizer->matcher;
    int result = matcher_run_automaton(matcher, code, text, start, start ? PCRE2_NO_UTF_CHECK : 0);
    *length = result >= 0 ? pcre2_get_ovector_pointer(matcher->data)[1] - start : 0;
    return matcher_status(tokenizer->call, result == PCRE2_ERROR_NOMATCH ? 0 : result);
}

static Status split(const Tokenizer *tokenizer, const pcre2_code *code, String text,
                    Tokens *tokens) {
    bool separates = tokenizer->patterns->are_separators;
    size_t rest = 0; /* after the last match */
    matcher_budget(&tokenizer->matcher, text.length);
    for (size_t start = 0, tries = 0; start < text.length; tries++) {
        TRY(tries % CANCELLATION_BYTES ? ONNXRUN_OK : call_check_cancelled(tokenizer->call));
        String match = {text.bytes + start};
        if (start == 0 || !continues_character(*match.bytes)) {
            TRY(match_at(tokenizer, code, text, start, &match.length));
        }
        if (separates ? match.length == 0 : !is_long_enough(tokenizer, match)) {
            start++;
            continue;
        }
        TRY(keep(tokenizer, separates ? (String){text.bytes + rest, start - rest} : match, tokens));
        rest = start += match.length;
    }
    return separates && rest < text.length
               ? keep(tokenizer, (String){text.bytes + rest, text.length - rest}, tokens)
               : ONNXRUN_OK;
}

static Status tokenize(const Tokenizer *tokenizer, String *text, Tokens *tokens) {
    *tokens = (Tokens){text, 1};
    for (int64_t pattern = 0; pattern < tokenizer->patterns->count; pattern++) {
        Tokens pieces = *tokens;
        *tokens = (Tokens){0};
        for (int64_t index = 0; index < pieces.count; index++) {
            TRY(split(tokenizer, tokenizer->patterns->codes[pattern], pieces.items[index], tokens));
        }
    }
    return ONNXRUN_OK;
}

/* Rows are padded to the longest, after any marks of the start and the end of their text. */
static Status write_rows(const Call *call, const Tokens *rows, int64_t count) {
    Tensor *output = call->outputs[0];
    String padding = *attribute_get(call->node, "pad_value", ATTRIBUTE_STRING).strings;
    int64_t marks = attribute_int(call->node, "mark", 0) != 0;
    int64_t width = 0;
    for (int64_t row = 0; row < count; row++) {
        width = maximum(width, rows[row].count);
    }
    width += width > 0 ? 2 * marks : 0;
    tensor_copy_shape(output, call->inputs[0]);
    output->shape[output->rank++] = width;
    TRY(call_allocate_output(call, 0));
    String *next = output->data;
    for (const Tokens *row = rows; row < rows + count; row++) {
        for (int64_t place = -marks; place < width - marks; place++) {
            *next++ = place < 0                    ? (String){"\2", 1}
                      : place < row->count         ? row->items[place]
                      : place < row->count + marks ? (String){"\3", 1}
                                                   : padding;
        }
    }
    return ONNXRUN_OK;
}

static Status run_tokenizer(Call *call) {
    TRY(call_expect_rank(call, 0, 1, 2));
    int64_t count = tensor_count(call->inputs[0]);
    Tokens *rows = call_allocate(call, count, sizeof *rows);
    TRY(rows ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
    Tokenizer tokenizer = {call, call->node->packed,
                           maximum(attribute_int(call->node, "mincharnum", 1), 1)};
    Status status = matcher_status(call, matcher_open(call, &tokenizer.matcher));
    for (int64_t row = 0; row < count && status == ONNXRUN_OK; row++) {
        status = tokenize(&tokenizer, tensor_at(call->inputs[0], row), &rows[row]);
    }
    matcher_close(&tokenizer.matcher);
    TRY(status);
    return write_rows(call, rows, count);
}
#endif

const Operator tokenize_operators[] = {
#ifdef ONNXRUN_WITH_PCRE2
    {"Tokenizer", "com.microsoft", 1, .signature = "T->T", .types = {TYPE_BIT(STRING)},
     .attributes = "mark:int mincharnum:int pad_value:string! separators:strings tokenexp:string",
     .pack = pack_patterns, .run = run_tokenizer},
#endif
    {0},
};
