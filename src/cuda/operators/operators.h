/* The operators that run on the GPU. They keep the core's `infer`, and replace the later hooks.
 *
 * A `run` hook only queues work. It describes its job anew each time, from the strides and the
 * addresses that it finds; a stretch of steps pays for that only until it is recorded. */
#pragma once

#include "cuda/context.h"

typedef struct Implementation {
    const char *const *names; /* of the operators; the list ends with NULL */
    const char *kernel;       /* for profiles */
    uint32_t flags;           /* OPERATOR_WRITES_SLICES and OPERATOR_READS_SLICES */
    bool takes_chain;         /* it applies call->expression */
    bool takes_any_size;      /* otherwise every tensor must be one that walk_fits */
    bool has_cpu_layouts;     /* with the core's hook, which must not read the state */
    size_t state_size;
    /* Whether it can run the call, whose state is still the CPU's. If so, it fills its own. */
    bool (*accepts)(const Call *call, void *state);
    void (*layouts)(Call *call, Layout *wanted);
    Status (*prepare)(Call *call);
    Status (*run)(Call *call);
} Implementation;

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

extern const Implementation cuda_map, cuda_masked_relu, cuda_copy, cuda_concat, cuda_pad,
    cuda_resize, cuda_pool, cuda_instance_norm, cuda_reduction, cuda_softmax, cuda_layer_norm,
    cuda_convolution, cuda_product;

/* adopt.c: the Backend's `adopt` and `reads_weights`, and what implementations share. */
Status operators_adopt(Call *call);
bool operators_read_weights(const Node *node);

bool call_is(const Call *call, const char *name);

/* Whether the kernels can compute on the tensor: it is not empty, and holds float32 or halves. */
bool holds_floats(const Tensor *tensor);

/* For operators that only move elements. Integers are mostly shapes and indices, which the CPU
 * needs, so they are moved on the GPU only if some are there already. */
bool is_worth_moving(const Call *call);

/* An `layouts` hook: input 0 may have any strides, and output 0 follows their order. */
void layouts_like_input(Call *call, Layout *wanted);
