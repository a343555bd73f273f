/* Mutations of a decoded model. Changing bytes would mostly give files that the parser refuses. */
#pragma once

#include "base/arithmetic.h"
#include "base/region.h"
#include "onnx/onnx-ml.pb-c.h"

typedef struct Mutator {
    uint64_t random;
    Region region;
    Onnx__ModelProto *model;
} Mutator;

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);

/* ---- mutate_fields.c: any protobuf message ---- */

/* From 0 up to `count`, which is positive. */
size_t pick(Mutator *mutator, size_t count);
#define PICK(mutator, array) ((array)[pick(mutator, COUNT_OF(array))])

/* Mostly small, and sometimes at the edge of a type or a limit. */
int64_t pick_int(Mutator *mutator);
float pick_float(Mutator *mutator);

/* A copy of a list with one more item, which is zeroed. */
void *longer_list(Mutator *mutator, const void *items, size_t count, size_t item_size);

/* Calls `visit` on each message of that kind, at any depth. */
void for_each_message(Mutator *mutator, const ProtobufCMessageDescriptor *kind,
                      void (*visit)(Mutator *mutator, void *message, void *context), void *context);

/* A random message of that kind, or NULL. */
void *pick_message(Mutator *mutator, const ProtobufCMessageDescriptor *kind);

/* Changes a number or name in the message, or drops, repeats or swaps items of one of its lists. */
void mutate_field(Mutator *mutator, ProtobufCMessage *message);

/* ---- mutate_tensors.c: these keep a tensor's data as long as its shape says ---- */

void mutate_sizes(Mutator *mutator);
void mutate_to_empty(Mutator *mutator);
void mutate_rank(Mutator *mutator);
void mutate_types(Mutator *mutator);
void mutate_elements(Mutator *mutator);
