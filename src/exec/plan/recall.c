/* A question is a short string of words, so hashing and comparing it need not know its parts. */
#include "exec/plan/recall.h"

#include <string.h>

#include "exec/plan/edit.h"

typedef struct Answer {
    Operand *result;
    int length;
    uint64_t words[];
} Answer;

static bool is_complete(const Question *question) { return question->length <= MAX_QUESTION_WORDS; }

static void abandon(Question *question) { question->length = MAX_QUESTION_WORDS + 1; }

static void add_word(Question *question, uint64_t word) {
    if (question->length >= MAX_QUESTION_WORDS) {
        abandon(question);
        return;
    }
    question->words[question->length++] = word;
    question->hash = (question->hash + word + 1) * 0x9e3779b97f4a7c15U;
}

static void add_bytes(Question *question, const void *bytes, int64_t size) {
    add_word(question, size);
    if (size > (int64_t)sizeof question->words) {
        abandon(question);
    }
    for (int64_t done = 0; done < size && is_complete(question); done += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (size - done >= (int64_t)sizeof word) {
            memcpy(&word, (const char *)bytes + done, sizeof word);
        } else {
            memcpy(&word, (const char *)bytes + done, size - done);
        }
        add_word(question, word);
    }
}

static void add_shape(Question *question, const Tensor *tensor) {
    add_word(question, (uint64_t)tensor->type << 32 | tensor->rank);
    for (int axis = 0; axis < tensor->rank; axis++) {
        add_word(question, tensor->shape[axis]);
    }
}

static void add_tensor(Question *question, const Tensor *tensor) {
    add_shape(question, tensor);
    /* The data of a larger constant may have been dropped after packing. */
    if (tensor_count(tensor) > MAX_PLAN_TIME_ELEMENTS) {
        abandon(question);
    }
    add_bytes(question, tensor->data, tensor_bytes(tensor));
}

static void add_input(Question *question, const Node *node, const Value *input,
                      Operand *const *operands) {
    const Operand *operand = input ? operands[input->index] : NULL;
    if (!input) {
        add_word(question, UINT64_MAX);
    } else if (input->constant) {
        add_tensor(question, &input->constant->tensor);
    } else if (operand && node->op->flags & OPERATOR_READS_SHAPES) {
        add_shape(question, &operand->tensor);
    } else if (operand && operand->kind == OPERAND_KNOWN) {
        add_tensor(question, &operand->tensor);
    } else {
        abandon(question);
    }
}

static void add_attribute(Question *question, const Attribute *attribute) {
    add_bytes(question, attribute->name, (int64_t)strlen(attribute->name));
    if (attribute->kind == ATTRIBUTE_INT || attribute->kind == ATTRIBUTE_INTS) {
        add_bytes(question, attribute->ints, attribute->count * (int64_t)sizeof(int64_t));
    } else if (attribute->kind == ATTRIBUTE_TENSOR) {
        add_tensor(question, &attribute->tensor->tensor);
    } else {
        abandon(question);
    }
}

static size_t slot_of(const Question *question) { return (question->hash >> 48) % RECALL_SLOTS; }

Operand *recall_find(const Recall *recall, const Node *node, Operand *const *operands,
                     Question *question) {
    question->length = 0;
    question->hash = 0;
    add_word(question, (uintptr_t)node->op);
    add_word(question, node->input_count);
    if (node->output_count != 1 || !node->outputs[0] || node->packed) {
        abandon(question);
    }
    for (int index = 0; index < node->input_count && is_complete(question); index++) {
        add_input(question, node, node->inputs[index], operands);
    }
    for (int index = 0; index < node->attribute_count && is_complete(question); index++) {
        add_attribute(question, &node->attributes[index]);
    }
    const Answer *answer = recall->slots[slot_of(question)];
    bool matches = answer && answer->length == question->length &&
                   memcmp(answer->words, question->words, answer->length * sizeof(uint64_t)) == 0;
    return matches ? answer->result : NULL;
}

Status recall_keep(Recall *recall, Plan *plan, const Question *question, Operand *result) {
    if (!is_complete(question)) {
        return ONNXRUN_OK;
    }
    size_t size = question->length * sizeof(uint64_t);
    Answer *answer = plan_allocate(plan, 1, sizeof *answer + size);
    if (!answer) {
        return ONNXRUN_OUT_OF_MEMORY;
    }
    answer->result = result;
    answer->length = question->length;
    memcpy(answer->words, question->words, size);
    recall->slots[slot_of(question)] = answer;
    return ONNXRUN_OK;
}
