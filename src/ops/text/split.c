/* StringSplit, which splits as Python's str.split does. The pieces point into the input's bytes. */
#include <string.h>

#include "runtime/call.h"

typedef struct Splitter {
    String delimiter; /* empty for runs of white space */
    int64_t most_splits;
} Splitter;

static bool is_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

static const char *skip_while(const char *next, const char *end, bool space) {
    while (next < end && is_space(*next) == space) {
        next++;
    }
    return next;
}

/* Returns the number of pieces, and stores them unless `pieces` is NULL. */
static int64_t split(const Splitter *splitter, String text, String *pieces) {
    const char *next = text.length ? text.bytes : "";
    const char *end = next + text.length;
    String delimiter = splitter->delimiter;
    for (int64_t count = 0;; count++) {
        if (!delimiter.length && (next = skip_while(next, end, true)) == end) {
            return count;
        }
        const char *stop = NULL;
        if (count != splitter->most_splits) {
            stop = delimiter.length ? memmem(next, end - next, delimiter.bytes, delimiter.length)
                                    : skip_while(next, end, false);
        }
        if (pieces) {
            pieces[count] = (String){next, (stop ? stop : end) - next};
        }
        if (!stop) {
            return count + 1;
        }
        next = stop + delimiter.length;
    }
}

static Status run_split(Call *call) {
    const Tensor *input = call->inputs[0];
    Tensor *pieces = call->outputs[0];
    Tensor *counts = call->outputs[1];
    Attribute delimiter = attribute_get(call->node, "delimiter", ATTRIBUTE_STRING);
    Splitter splitter = {delimiter.count ? delimiter.strings[0] : (String){0},
                         attribute_int(call->node, "maxsplit", -1)};
    TRY(call_check_rank(call, input->rank + 1));
    tensor_copy_shape(counts, input);
    TRY(call_allocate_output(call, 1));

    const String *texts = input->data;
    int64_t count = tensor_count(input);
    int64_t width = 0;
    for (int64_t index = 0; index < count; index++) {
        ((int64_t *)counts->data)[index] = split(&splitter, texts[index], NULL);
        width = maximum(width, tensor_index_at(counts, index));
    }
    tensor_copy_shape(pieces, input);
    pieces->shape[pieces->rank++] = width;
    TRY(call_allocate_output(call, 0));
    for (int64_t index = 0; index < count; index++) {
        String *row = tensor_at(pieces, index * width);
        for (int64_t place = split(&splitter, texts[index], row); place < width; place++) {
            row[place] = (String){"", 0};
        }
    }
    return ONNXRUN_OK;
}

const Operator string_split_operators[] = {
    {"StringSplit", .since = 20, .signature = "T->T,L", .types = {TYPE_BIT(STRING)},
     .attributes = "delimiter:string maxsplit:int", .run = run_split},
    {0},
};
