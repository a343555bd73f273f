/* Where a random stream's key comes from. */
#include "ops/random/stream.h"

#include <string.h>

#include "base/os/entropy.h"

typedef struct SeededNode {
    const Node *node;
    uint64_t state;
    struct SeededNode *next;
} SeededNode;

static Status next_seed(const Call *call, uint64_t *seed) {
    Runtime *runtime = call->runtime;
    SeededNode *seeded = runtime->seeded_nodes;
    while (seeded && seeded->node != call->node) {
        seeded = seeded->next;
    }
    if (!seeded) {
        seeded = region_allocate(runtime->lasting, 1, sizeof *seeded);
        if (!seeded) {
            return error_out_of_memory(runtime->error);
        }
        /* Dropout's seed is an integer, and the others' a float. */
        double number = attribute_float(call->node, "seed", 0);
        memcpy(seed, &number, sizeof *seed);
        *seeded = (SeededNode){call->node, *seed + attribute_int(call->node, "seed", 0),
                               runtime->seeded_nodes};
        runtime->seeded_nodes = seeded;
    }
    *seed = seeded->state = random_mix(seeded->state + 1);
    return ONNXRUN_OK;
}

Status random_stream_open(const Call *call, int bits, RandomStream *stream) {
    uint64_t key = 0;
    if (attribute_find(call->node, "seed")) {
        TRY(next_seed(call, &key));
    } else if (call->runtime->seed) {
        key = random_mix(call->runtime->seed);
        call->runtime->seed = key | 1;
    } else if (!os_random_bits(&key)) {
        return error_set(call->runtime->error, ONNXRUN_SYSTEM_ERROR,
                         "the system has no random numbers to give");
    }
    *stream = (RandomStream){key, bits};
    return ONNXRUN_OK;
}
