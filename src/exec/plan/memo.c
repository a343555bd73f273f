/* A key is a short string of words, so hashing and comparing it need not know its parts. */
#include "exec/plan/memo.h"

#include <string.h>

#include "exec/plan/edit.h"

typedef struct MemoEntry {
    Operand *result;
    int length;
    uint64_t words[];
} MemoEntry;

static bool is_complete(const MemoKey *key) { return key->length <= MAX_KEY_WORDS; }

static void abandon(MemoKey *key) { key->length = MAX_KEY_WORDS + 1; }

static void add_word(MemoKey *key, uint64_t word) {
    if (key->length >= MAX_KEY_WORDS) {
        abandon(key);
        return;
    }
    key->words[key->length++] = word;
    key->hash = (key->hash + word + 1) * 0x9e3779b97f4a7c15U;
}

static void add_bytes(MemoKey *key, const void *bytes, int64_t size) {
    add_word(key, size);
    if (size > (int64_t)sizeof key->words) {
        abandon(key);
    }
    for (int64_t done = 0; done < size && is_complete(key); done += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (size - done >= (int64_t)sizeof word) {
            memcpy(&word, (const char *)bytes + done, sizeof word);
        } else {
            memcpy(&word, (const char *)bytes + done, size - done);
        }
        add_word(key, word);
    }
}

static void add_shape(MemoKey *key, const Tensor *tensor) {
    add_word(key, (uint64_t)tensor->type << 32 | tensor->rank);
    for (int axis = 0; axis < tensor->rank; axis++) {
        add_word(key, tensor->shape[axis]);
    }
}

static void add_tensor(MemoKey *key, const Tensor *tensor) {
    add_shape(key, tensor);
    /* The data of a larger constant may have been dropped after packing. */
    if (tensor_count(tensor) > MAX_PLAN_TIME_ELEMENTS) {
        abandon(key);
    }
    add_bytes(key, tensor->data, tensor_bytes(tensor));
}

static void add_input(MemoKey *key, const Node *node, const Value *input,
                      Operand *const *operands) {
    const Operand *operand = input ? operands[input->index] : NULL;
    if (!input) {
        add_word(key, UINT64_MAX);
    } else if (input->constant) {
        add_tensor(key, &input->constant->tensor);
    } else if (operand && node->op->flags & OPERATOR_READS_SHAPES) {
        add_shape(key, &operand->tensor);
    } else if (operand && operand->kind == OPERAND_KNOWN) {
        add_tensor(key, &operand->tensor);
    } else {
        abandon(key);
    }
}

static void add_attribute(MemoKey *key, const Attribute *attribute) {
    add_bytes(key, attribute->name, (int64_t)strlen(attribute->name));
    if (attribute->kind == ATTRIBUTE_INT || attribute->kind == ATTRIBUTE_INTS) {
        add_bytes(key, attribute->ints, attribute->count * (int64_t)sizeof(int64_t));
    } else if (attribute->kind == ATTRIBUTE_TENSOR) {
        add_tensor(key, &attribute->tensor->tensor);
    } else {
        abandon(key);
    }
}

static size_t slot_of(const MemoKey *key) { return (key->hash >> 48) % MEMO_SLOTS; }

Operand *memo_find(const Memo *memo, const Node *node, Operand *const *operands, MemoKey *key) {
    key->length = 0;
    key->hash = 0;
    add_word(key, (uintptr_t)node->op);
    add_word(key, node->input_count);
    if (node->output_count != 1 || !node->outputs[0] || node->packed) {
        abandon(key);
    }
    for (int index = 0; index < node->input_count && is_complete(key); index++) {
        add_input(key, node, node->inputs[index], operands);
    }
    for (int index = 0; index < node->attribute_count && is_complete(key); index++) {
        add_attribute(key, &node->attributes[index]);
    }
    const MemoEntry *entry = memo->slots[slot_of(key)];
    bool matches = entry && entry->length == key->length &&
                   memcmp(entry->words, key->words, entry->length * sizeof(uint64_t)) == 0;
    return matches ? entry->result : NULL;
}

Status memo_add(Memo *memo, Plan *plan, const MemoKey *key, Operand *result) {
    if (!is_complete(key)) {
        return ONNXRUN_OK;
    }
    size_t size = key->length * sizeof(uint64_t);
    MemoEntry *entry = plan_allocate(plan, 1, sizeof *entry + size);
    if (!entry) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    entry->result = result;
    entry->length = key->length;
    memcpy(entry->words, key->words, size);
    memo->slots[slot_of(key)] = entry;
    return ONNXRUN_OK;
}
