/* Interprets the signatures and attribute lists of operator records. */
#include "runtime/signature.h"

#include <string.h>

/* One input or output of a signature. Its letter is 0 past the last one. */
typedef struct Slot {
    char letter;
    bool optional, repeats;
} Slot;

static const char *output_slots(const Operator *op) { return strchr(op->signature, '>') + 1; }

/* Reads a slot, and moves past it unless it repeats. */
static inline Slot next_slot(const char **cursor) {
    const char *text = *cursor;
    if (*text == '-' || *text == '\0') {
        return (Slot){0};
    }
    Slot slot = {.letter = text[0], .optional = text[1] == '?', .repeats = text[1] == '*'};
    if (slot.repeats) {
        slot.optional = slot.letter == 'A';
    } else {
        text += 1 + slot.optional;
        *cursor = text + (*text == ',');
    }
    return slot;
}

static int count_slots(const char *text) {
    int count = 0;
    for (; *text && *text != '-'; text++) {
        count += *text >= 'A';
    }
    return count;
}

Arity signature_arity(const Operator *op) {
    return (Arity){count_slots(op->signature), count_slots(output_slots(op))};
}

static Slot slot_at(const char *cursor, int index) {
    Slot slot = next_slot(&cursor);
    for (; index > 0 && slot.letter && !slot.repeats; index--) {
        slot = next_slot(&cursor);
    }
    return slot;
}

char signature_input_letter(const Operator *op, int index) {
    return slot_at(op->signature, index).letter;
}

char signature_output_letter(const Operator *op, int index) {
    return slot_at(output_slots(op), index).letter;
}

bool signature_output_is_optional(const Operator *op, int index) {
    Slot slot = slot_at(output_slots(op), index);
    return slot.optional && !slot.repeats;
}

static Status check_presence(const char *slots, Value *const *values, int count, const char *noun,
                             Error *error) {
    int named = count_slots(slots);
    for (int index = 0; index < maximum(count, named); index++) {
        Slot slot = next_slot(&slots);
        bool present = index < count && values[index];
        if (present && !slot.letter) {
            return error_set(error, ONNXRUN_INVALID_MODEL, "it has %d %ss, but can have at most %d",
                             count, noun, named);
        }
        if (!present && slot.letter && !slot.optional) {
            return error_set(error, ONNXRUN_INVALID_MODEL, "%s %d is missing", noun, index);
        }
    }
    return ONNXRUN_OK;
}

/* One "name:kind!" of an attribute list. */
typedef struct Declaration {
    char name[64];
    char kind[8];
    bool required;
} Declaration;

static void read_word(const char **cursor, char *word) {
    size_t length = strcspn(*cursor, ":! ");
    memcpy(word, *cursor, length);
    word[length] = '\0';
    *cursor += length;
}

static bool next_declaration(const char **cursor, Declaration *declaration) {
    if (!*cursor || !**cursor) {
        return false;
    }
    read_word(cursor, declaration->name);
    ++*cursor;
    read_word(cursor, declaration->kind);
    declaration->required = **cursor == '!';
    *cursor += strspn(*cursor, "! ");
    return true;
}

static bool find_declaration(const char *list, const char *name, Declaration *declaration) {
    while (next_declaration(&list, declaration)) {
        if (strcmp(declaration->name, name) == 0) {
            return true;
        }
    }
    return false;
}

static Status check_attribute(const Operator *op, const Attribute *attribute, Error *error) {
    static const char *const kind_names[] = {
        [ATTRIBUTE_INT] = "int",       [ATTRIBUTE_FLOAT] = "float",
        [ATTRIBUTE_STRING] = "string", [ATTRIBUTE_INTS] = "ints",
        [ATTRIBUTE_FLOATS] = "floats", [ATTRIBUTE_STRINGS] = "strings",
        [ATTRIBUTE_TENSOR] = "tensor", [ATTRIBUTE_GRAPH] = "graph"};
    Declaration declared;
    if (!find_declaration(op->attributes, attribute->name, &declared) &&
        (attribute->from_file ||
         !find_declaration(op->private_attributes, attribute->name, &declared))) {
        return error_set(error, ONNXRUN_UNSUPPORTED, "unknown attribute '%.100s'", attribute->name);
    }
    if (strcmp(declared.kind, kind_names[attribute->kind]) != 0) {
        return error_set(error, ONNXRUN_INVALID_MODEL, "attribute '%s' has type %s, but must be %s",
                         declared.name, kind_names[attribute->kind], declared.kind);
    }
    return ONNXRUN_OK;
}

Status signature_check_node(const Node *node, Error *error) {
    const Operator *op = node->op;
    TRY(check_presence(op->signature, node->inputs, node->input_count, "input", error));
    TRY(check_presence(output_slots(op), node->outputs, node->output_count, "output", error));
    for (int index = 0; index < node->attribute_count; index++) {
        TRY(check_attribute(op, &node->attributes[index], error));
    }
    Declaration declared;
    for (const char *cursor = op->attributes; next_declaration(&cursor, &declared);) {
        if (declared.required && !attribute_find(node, declared.name)) {
            return error_set(error, ONNXRUN_INVALID_MODEL, "the required attribute '%s' is missing",
                             declared.name);
        }
    }
    return ONNXRUN_OK;
}

static TypeSet fixed_types(char letter) {
    switch (letter) {
    case 'I':
        return TYPES_INDEX;
    case 'L':
        return TYPE_BIT(INT64);
    case 'F':
        return TYPE_BIT(FLOAT32);
    case 'B':
        return TYPE_BIT(BOOL);
    default:
        return TYPES_ALL;
    }
}

static Status refuse_input(const Call *call, int index, const char *expected, TypeSet types) {
    static const char *const kind_names[] = {"", "a sequence", "a map", "an empty optional"};
    const Tensor *input = call->inputs[index];
    Status status = call_fail(
        call, "input %d ('%.200s') is %s, but must be %s", index, call->node->inputs[index]->name,
        input->kind == ONNXRUN_TENSOR ? type_name(input->type) : kind_names[input->kind], expected);
    for (; types; types &= types - 1) {
        TypeSet rest = types & (types - 1);
        const char *separator = rest & (rest - 1) ? ", " : " or ";
        error_append(call->runtime->error, "%s%s", type_name(__builtin_ctz(types)),
                     rest ? separator : "");
    }
    return status;
}

/* `variables` holds what T to W may still be; the first input with each letter settles it. */
static Status bind_input(const Call *call, int index, char letter, TypeSet *variables) {
    const Tensor *input = call->inputs[index];
    if (letter == 'A') {
        return ONNXRUN_OK;
    }
    if (input->kind != (letter == 'S' ? ONNXRUN_SEQUENCE : ONNXRUN_TENSOR)) {
        return refuse_input(call, index, letter == 'S' ? "a sequence" : "a tensor", 0);
    }
    TypeSet allowed = letter_is_variable(letter) ? variables[letter - 'T'] : fixed_types(letter);
    if (letter != 'S' && !type_in(input->type, allowed)) {
        return refuse_input(call, index, "", allowed);
    }
    if (letter_is_variable(letter)) {
        variables[letter - 'T'] = 1U << input->type;
    }
    return ONNXRUN_OK;
}

/* The one type that the letter can still stand for, or ONNXRUN_UNDEFINED. */
static DataType settled_type(char letter, const TypeSet *variables) {
    TypeSet types = letter_is_variable(letter) ? variables[letter - 'T'] : fixed_types(letter);
    return types && !(types & (types - 1)) ? (DataType)__builtin_ctz(types) : ONNXRUN_UNDEFINED;
}

void signature_infer_types(const Node *node) {
    const Operator *op = node->op;
    TypeSet variables[COUNT_OF(op->types)];
    memcpy(variables, op->types, sizeof variables);
    /* Backwards, so that the first input with a letter has the last word. */
    for (int index = node->input_count - 1; index >= 0; index--) {
        char letter = signature_input_letter(op, index);
        if (letter_is_variable(letter) && node_input_type(node, index)) {
            variables[letter - 'T'] = 1U << node_input_type(node, index);
        }
    }
    for (int index = 0; index < node->output_count; index++) {
        char letter = signature_output_letter(op, index);
        DataType type = settled_type(letter, variables);
        if (!type && op->output_type) {
            type = op->output_type(node, index);
        } else if (letter == 'S' || letter == 'A') {
            type = node_input_type(node, 0);
        }
        if (node->outputs[index]) {
            node->outputs[index]->type = type;
        }
    }
}

Status signature_bind_types(Call *call) {
    TypeSet variables[COUNT_OF(call->op->types)];
    memcpy(variables, call->op->types, sizeof variables);
    const char *cursor = call->op->signature;
    for (int index = 0; index < call->input_count; index++) {
        Slot slot = next_slot(&cursor);
        if (call->inputs[index]) {
            TRY(bind_input(call, index, slot.letter, variables));
        }
    }
    cursor = output_slots(call->op);
    for (int index = 0; index < call->output_count; index++) {
        char letter = next_slot(&cursor).letter;
        if (call->outputs[index] && settled_type(letter, variables)) {
            call->outputs[index]->type = settled_type(letter, variables);
        }
    }
    return ONNXRUN_OK;
}
