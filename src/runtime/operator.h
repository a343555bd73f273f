/* What an operator is: one const record. See "Adding an operator" in docs/architecture.md. */
#pragma once

#include "graph/graph.h"

typedef struct Call Call;
typedef struct Expression Expression;
typedef struct Packing Packing;

enum {
    /* Its epilogue may end in another type than its own result has. */
    OPERATOR_FUSES_CASTS = 1 << 7,
    /* The outputs differ from run to run, so it is never folded. */
    OPERATOR_RANDOM = 1 << 0,
    /* `run` reads only the shapes of its inputs, so it is computed while planning. */
    OPERATOR_READS_SHAPES = 1 << 1,
    /* `run` follows any strides of output 0 that keep the axes in the order that `layouts` chose,
     * and the innermost one adjacent. It can then write straight into a slice of a Concat. */
    OPERATOR_WRITES_SLICES = 1 << 2,
    /* Made only by the parser or by a pass; not listed as supported. */
    OPERATOR_INTERNAL = 1 << 3,
    /* `run` is called even when every output is empty. Other operators never see that case. */
    OPERATOR_RUNS_WHEN_EMPTY = 1 << 4,
    /* If `layouts` takes input 0 as it is, that may later gain gaps, as a slice of a Concat. */
    OPERATOR_READS_SLICES = 1 << 5,
    /* Never computed while loading or planning: it needs what `pack` makes, or the shapes do not
     * bound what it costs. */
    OPERATOR_NOT_FOLDED = 1 << 6,
    /* It computes nothing: each element of output 0 is a constant, or one of the inputs' elements,
     * perhaps with another sign. So it cannot overflow, and commutes with rounding. A `view` says
     * as much. */
    OPERATOR_SELECTS = 1 << 8,
    /* Its inputs after the first may be a KV cache, which is too large to convert in each run. */
    OPERATOR_READS_CACHE = 1 << 9,
    /* Output 0 is input 0, standardised, times input 1 plus input 2. So those two bound it. */
    OPERATOR_STANDARDIZES = 1 << 10,
    /* In a call on float32, input 0 may be float16, and its epilogue may end in that. */
    OPERATOR_CONVERTS_FLOAT16 = 1 << 11,
    /* A back end's: its inputs and outputs are on the device. */
    OPERATOR_ON_DEVICE = 1 << 15,
};

/* The hooks are listed in the order they are called. Most operators have only `infer` and one of
 * `express`, `view` and `run`.
 *
 * An operator without `infer` is dynamic: only running it reveals its outputs' shapes. It runs
 * between segments, on dense inputs that it may keep references to, and gives each present output
 * its data by call_allocate_output, sequence_allocate or tensor_share. */
typedef struct Operator {
    const char *name;
    const char *domain; /* NULL for ONNX's own */
    int since;          /* the first opset that has it */

    /* The inputs, "->", and the outputs, as in "T,I,T?->T". Each is a letter:
     *   T U V W  a type from types[0] to types[3], the same wherever the letter recurs
     *   I  int32 or int64     L  int64     F  float32     B  bool     N  a tensor of any type
     *   S  a sequence         A  anything: a tensor, a sequence, a map or an empty optional
     * then '?' if it may be absent, or '*' if it repeats. A repeating T, U, V or W occurs at least
     * once; a repeating A may be absent. Inputs are checked, and outputs whose letter settles their
     * type have it, before `infer` is called. */
    const char *signature;
    TypeSet types[4];

    /* As in "axis:int perm:ints mode:string!", with '!' for a required one. The kinds are int,
     * float, string, their plurals, tensor and graph. Other attributes are refused at load time. */
    const char *attributes;
    /* More of the same, which only lowering and rewrites may set. A file that has one is refused.
     */
    const char *private_attributes;

    uint32_t shape_inputs; /* a bit for each input whose contents `infer` reads; they are dense */
    /* A bit for each input whose memory output 0 may take over, if both have one type, shape and
     * strides and nothing reads the input later. `run` tells by comparing their `data`. */
    uint32_t in_place_inputs;
    uint32_t flags;
    int variant;       /* tells apart records that share their functions */
    size_t state_size; /* of call->state, which starts zeroed */

    /* While loading: the element type of an output that the signature leaves open, going by the
     * attributes and the types of node->inputs, none of which has been checked yet. It gives
     * ONNXRUN_UNDEFINED if it cannot tell. Without this hook, an S or an A has the type of input 0.
     */
    DataType (*output_type)(const Node *node, int output);

    /* Once per model: rearranges constant inputs into the form that `run` wants. */
    Status (*pack)(Packing *packing);

    /* Validates, and sets the shape and any open type of each present output. It may note what it
     * has worked out in call->state. It sees neither strides nor, beyond shape_inputs, data. */
    Status (*infer)(Call *call);

    /* For an element-wise operator: appends its formula, which ends in the output's type, and thus
     * runs in the map engine and fuses with its neighbours. False leaves this call to `run`. */
    bool (*express)(const Call *call, Expression *expression);

    /* Lets the element-wise steps after output 0 become its epilogue, call->expression, if this
     * accepts each of the epilogue's other operands. They broadcast to the output's shape. It is
     * first asked about NULL: whether it takes an epilogue at all. */
    bool (*fuses)(const Call *call, const Tensor *operand);

    /* For an operator that only rearranges input 0: sets the strides of that output, and its offset
     * in elements from the input's data. False means that the input's strides do not allow it; it
     * is then asked again with a dense copy. */
    bool (*view)(const Call *call, int output, int64_t *offset);

    /* Sees the inputs' strides, and says which layout it needs of each. `wanted` and the outputs
     * start as dense, which is all that an operator without this hook ever sees. Outputs may be
     * given any compact strides. */
    void (*layouts)(Call *call, Layout *wanted);

    /* Once all strides are final: picks tiles and kernels, and asks for scratch. */
    Status (*prepare)(Call *call);

    /* Outputs overlap inputs only as in_place_inputs allows. A plan runs many times, so this leaves
     * call->state as it is. */
    Status (*run)(Call *call);
} Operator;

static inline bool operator_reads_contents(const Operator *op, int input) {
    return input < 32 && (op->shape_inputs >> input & 1);
}

/* Each source file exports one array of records that ends with {0}; registry.c lists them. */
const Operator *operator_find(const char *domain, const char *name);
const Operator *operator_at(size_t index);
