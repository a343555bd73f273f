/* Parses and validates an Einsum's equation. */
#include "ops/algebra/equation.h"

#include <string.h>

enum { ELLIPSIS = LABEL_COUNT, NOT_A_LABEL };

typedef struct Reader {
    const Call *call;
    Equation *equation;
    const char *text, *next;
    int ellipsis_rank; /* the largest so far */
    int64_t uses[LABEL_COUNT];
} Reader;

static Status refuse(const Reader *reader, const char *reason) {
    return call_fail(reader->call, "the equation '%.200s' %s", reader->text, reason);
}

static bool accept(Reader *reader, const char *word) {
    reader->next += strspn(reader->next, " ");
    bool found = strncmp(reader->next, word, strlen(word)) == 0;
    reader->next += found ? strlen(word) : 0;
    return found;
}

static int read_symbol(Reader *reader) {
    if (accept(reader, "...")) {
        return ELLIPSIS;
    }
    char letter = *reader->next;
    bool upper = letter >= 'A' && letter <= 'Z';
    if (!upper && (letter < 'a' || letter > 'z')) {
        return NOT_A_LABEL;
    }
    reader->next++;
    return MAX_ELLIPSIS_RANK + (upper ? letter - 'A' : 26 + letter - 'a');
}

/* Reads the letters of a term. `ellipsis` is how many come before that, or -1 if it has none. */
static Status read_term(Reader *reader, Labels *term, int *ellipsis) {
    *ellipsis = -1;
    for (int symbol = read_symbol(reader); symbol != NOT_A_LABEL; symbol = read_symbol(reader)) {
        if (symbol != ELLIPSIS) {
            TRY(call_check_rank(reader->call, term->count + 1));
            term->at[term->count++] = (uint8_t)symbol;
        } else if (*ellipsis >= 0) {
            return refuse(reader, "has two ellipses in one term");
        } else {
            *ellipsis = term->count;
        }
    }
    return ONNXRUN_OK;
}

/* The axes under ellipses are matched from the right, as in broadcasting. */
static void expand_ellipsis(Labels *term, int position, int rank) {
    memmove(term->at + position + rank, term->at + position, term->count - position);
    for (int axis = 0; axis < rank; axis++) {
        term->at[position + axis] = (uint8_t)(MAX_ELLIPSIS_RANK - rank + axis);
    }
    term->count += rank;
}

static Status note_sizes(Reader *reader, const Labels *term, const Tensor *operand) {
    for (int axis = 0; axis < term->count; axis++) {
        int label = term->at[axis];
        int64_t size = operand->shape[axis];
        int64_t *known = &reader->equation->sizes[label];
        int first = (int)((const uint8_t *)memchr(term->at, label, term->count) - term->at);
        if (size != operand->shape[first] || (size != *known && size != 1 && *known != 1)) {
            Status status = refuse(reader, "gives one label to axes of different sizes");
            error_append(reader->call->runtime->error, ": %" PRId64 " and %" PRId64 " in %s",
                         *known, size, shape_text(operand).text);
            return status;
        }
        *known = size == 1 ? *known : size;
        reader->uses[label]++;
    }
    return ONNXRUN_OK;
}

static Status read_input(Reader *reader, int index) {
    const Tensor *operand = reader->call->inputs[index];
    Labels *term = &reader->equation->inputs[index];
    int ellipsis = 0;
    TRY(read_term(reader, term, &ellipsis));
    if (!strchr(",-", *reader->next)) {
        return refuse(reader, "has a character that is not a letter");
    }
    int rest = operand->rank - term->count;
    if (rest < 0 || (rest > 0 && ellipsis < 0)) {
        return call_fail(reader->call,
                         "the equation '%.200s' names %d axes of input %d, of shape %s",
                         reader->text, term->count, index, shape_text(operand).text);
    }
    if (rest > MAX_ELLIPSIS_RANK) {
        return error_set(reader->call->runtime->error, ONNXRUN_LIMIT_EXCEEDED,
                         "an ellipsis stands for %d axes, past the limit of %d", rest,
                         MAX_ELLIPSIS_RANK);
    }
    if (rest > 0) {
        expand_ellipsis(term, ellipsis, rest);
        reader->ellipsis_rank = (int)maximum(reader->ellipsis_rank, rest);
    }
    return note_sizes(reader, term, operand);
}

/* Without an arrow, the output is the ellipsis and then the letters that occur once, in order. */
static Status read_output(Reader *reader) {
    Labels *output = &reader->equation->output;
    int ellipsis = 0;
    if (accept(reader, "->")) {
        TRY(read_term(reader, output, &ellipsis));
    } else {
        for (int label = MAX_ELLIPSIS_RANK; label < LABEL_COUNT; label++) {
            output->at[output->count] = (uint8_t)label;
            output->count += reader->uses[label] == 1;
        }
    }
    if (*reader->next) {
        return refuse(reader, "has a character that is not a letter");
    }
    if (ellipsis >= 0) {
        expand_ellipsis(output, ellipsis, reader->ellipsis_rank);
    }
    for (int axis = 0; axis < output->count; axis++) {
        if (!reader->uses[output->at[axis]]) {
            return refuse(reader, "has a letter in its output that no input has");
        }
        if (memchr(output->at, output->at[axis], axis)) {
            return refuse(reader, "repeats a letter in its output");
        }
    }
    return call_check_rank(reader->call, output->count);
}

Status equation_read(const Call *call, Equation *equation) {
    const char *text = attribute_text(call->node, "equation", "");
    Reader reader = {call, equation, text, text};
    equation->inputs = call_allocate(call, call->input_count, sizeof(Labels));
    if (!equation->inputs) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    for (int label = 0; label < LABEL_COUNT; label++) {
        equation->sizes[label] = 1;
    }
    for (int index = 0; index < call->input_count; index++) {
        TRY(read_input(&reader, index));
        if (accept(&reader, ",") != (index + 1 < call->input_count)) {
            return call_fail(call, "the equation '%.200s' must have a term for each of %d inputs",
                             text, call->input_count);
        }
    }
    return read_output(&reader);
}
