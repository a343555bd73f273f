/* StringNormalizer. Case is mapped a character at a time, by Unicode's rules for no language in
 * particular, so the result never depends on the locales that a machine has. */
#include <string.h>
#ifdef ONNXRUN_WITH_UTF8PROC
#include <utf8proc.h>
#endif

#include "engines/attribute_lists.h"
#include "engines/lookup.h"

typedef enum LetterCase { CASE_KEPT, CASE_LOWER, CASE_UPPER } LetterCase;

/* Maps the character at text[*position], which is not ASCII, and moves both cursors. */
static Status map_character(String text, size_t *position, LetterCase to, char **end,
                            Error *error) {
#ifdef ONNXRUN_WITH_UTF8PROC
    utf8proc_int32_t code = 0;
    utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)text.bytes + *position,
                                               (utf8proc_ssize_t)(text.length - *position), &code);
    if (length < 0) {
        return error_set(error, ONNXRUN_INVALID_INPUT, "a string is not valid UTF-8");
    }
    const int sharp_s = 0xDF; /* Unicode gives it no simple capital, although utf8proc does */
    if (code != sharp_s) {
        code = to == CASE_LOWER ? utf8proc_tolower(code) : utf8proc_toupper(code);
    }
    *position += length;
    *end += utf8proc_encode_char(code, (uint8_t *)*end);
    return ONNXRUN_OK;
#else
    (void)text, (void)position, (void)to, (void)end;
    return error_set(error, ONNXRUN_UNSUPPORTED,
                     "changing the case of text beyond ASCII needs a build with utf8proc");
#endif
}

static Status change_case(Region *region, LetterCase to, String *text, Error *error) {
    if (to == CASE_KEPT || text->length == 0) {
        return ONNXRUN_OK;
    }
    /* A character has at least two bytes if it can grow, and gains at most two. */
    char *start = region_allocate(region, text->length, 2);
    TRY(start ? ONNXRUN_OK : error_out_of_memory(error));
    char *end = start;
    const uint8_t first = to == CASE_LOWER ? 'A' : 'a';
    for (size_t position = 0; position < text->length;) {
        uint8_t byte = text->bytes[position];
        if (byte < 0x80) {
            *end++ = (char)((uint8_t)(byte - first) < 26 ? byte ^ ('a' - 'A') : byte);
            position++;
        } else {
            TRY(map_character(*text, &position, to, &end, error));
        }
    }
    *text = (String){start, end - start};
    return ONNXRUN_OK;
}

static LetterCase case_for_comparing(const Node *node) {
    bool compares = attribute_get(node, "stopwords", ATTRIBUTE_STRINGS).count > 0;
    return compares && !attribute_int(node, "is_case_sensitive", 0) ? CASE_LOWER : CASE_KEPT;
}

static Status pack_stopwords(Packing *packing) {
    Attribute words = attribute_get(packing->node, "stopwords", ATTRIBUTE_STRINGS);
    Store *store = packing->store;
    Lookup *lookup = store_allocate(store, 1, sizeof *lookup);
    TRY(lookup ? lookup_create(store, &store->region, ONNXRUN_STRING, words.count, lookup)
               : ONNXRUN_OUT_OF_MEMORY);
    for (int64_t index = 0; index < words.count; index++) {
        String word = words.strings[index];
        TRY(change_case(&store->region, case_for_comparing(packing->node), &word, store->error));
        lookup_set(lookup, key_of_string(word), index);
    }
    packing->node->packed = lookup;
    return ONNXRUN_OK;
}

static Status check_normalize(const Call *call, int *action) {
    const Tensor *input = call->inputs[0];
    TRY(call_choice(call, "case_change_action", "NONE|LOWER|UPPER", action));
    TRY(call_expect_rank(call, 0, 1, 2));
    TRY(input->rank == 2 ? call_expect_shape(call, 0, 2, (int64_t[]){1, input->shape[1]})
                         : ONNXRUN_OK);
    const char *locale = attribute_text(call->node, "locale", "");
    bool has_dotless_i = strncmp(locale, "tr", 2) == 0 || strncmp(locale, "az", 2) == 0;
    if (has_dotless_i && (*action != CASE_KEPT || case_for_comparing(call->node) != CASE_KEPT)) {
        return call_unsupported(call, "locale '%.40s' has case rules of its own", locale);
    }
    return ONNXRUN_OK;
}

static Status run_normalize(Call *call) {
    int action = 0;
    TRY(check_normalize(call, &action));
    const Tensor *input = call->inputs[0];
    Tensor *output = call->outputs[0];
    Runtime *runtime = call->runtime;
    int64_t count = tensor_count(input);
    tensor_copy_shape(output, input);
    output->shape[output->rank - 1] = maximum(count, 1);
    TRY(call_allocate_output(call, 0));

    String *kept = output->data;
    int64_t kept_count = 0;
    LetterCase comparing = case_for_comparing(call->node);
    kept[0] = (String){"", 0}; /* what is left when every word is dropped */
    for (int64_t index = 0; index < count; index++) {
        String word = ((const String *)input->data)[index];
        String compared = word;
        TRY(change_case(call->region, comparing, &compared, runtime->error));
        if (lookup_find(call->node->packed, key_of_string(compared)) < 0) {
            TRY(change_case(runtime->strings, action, &word, runtime->error));
            kept[kept_count++] = word;
        }
    }
    output->shape[output->rank - 1] = maximum(kept_count, 1);
    tensor_set_layout(output, LAYOUT_DENSE);
    return ONNXRUN_OK;
}

const Operator string_normalize_operators[] = {
    {"StringNormalizer", .since = 10, .signature = "T->T", .types = {TYPE_BIT(STRING)},
     .attributes =
         "case_change_action:string is_case_sensitive:int locale:string stopwords:strings",
     .pack = pack_stopwords, .run = run_normalize},
    {0},
};
