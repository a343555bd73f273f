/* Where a random stream's key comes from. */
#include "ops/random/stream.h"

#include <string.h>
#include <unistd.h>

Status random_stream_open(const Call *call, int bits, RandomStream *stream) {
    const Attribute *attribute = attribute_find(call->node, "seed");
    uint64_t seed = 0;
    if (attribute) {
        double number = attribute_float(call->node, "seed", 0);
        memcpy(&seed, &number, sizeof seed);
        seed += attribute_int(call->node, "seed", 0);
    } else if (getentropy(&seed, sizeof seed) != 0) {
        return error_set(call->runtime->error, ONNXRUN_SYSTEM_ERROR,
                         "the system has no random numbers to give");
    }
    *stream = (RandomStream){random_mix(seed + 1), bits};
    return ONNXRUN_OK;
}
