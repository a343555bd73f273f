/* The seam between the core and a back end for a device, which is a module of its own.
 *
 * The planner infers and fuses as it does for the CPU. The back end then adopts the calls that it
 * can run, and the planner moves tensors to the side that reads them. All work on the device is
 * queued in order, and only `copy` and `end` wait for it. */
#pragma once

#include "runtime/call.h"

typedef struct Backend Backend;

/* What a back end keeps for a model: above all its weights, which sessions share. */
typedef struct DeviceModel DeviceModel;

/* The start of what a back end keeps for a session. */
typedef struct Device {
    const Backend *backend;
    /* Memory and handles that planning has made, linked by `next`. The new plan takes them over. */
    Buffer *resources;
    Tensor arena; /* of bytes, for the intermediate values of all plans */
} Device;

/* A module reads the core's structs, so the two must come from one version. */
#define BACKEND_VERSION ONNXRUN_VERSION
#define BACKEND_LAYOUT (sizeof(Call) << 32 | sizeof(Runtime) << 16 | sizeof(Node))
#define BACKEND_SYMBOL "onnxrun_backend"

struct Backend {
    const char *version;
    uint64_t layout;

    Status (*open_model)(Store *store, int gpu, DeviceModel **model);
    void (*close_model)(DeviceModel *model);

    /* Whether the node's constants must not be packed for the CPU. */
    bool (*reads_weights)(const Node *node);

    /* Sets runtime->device. Its memory may outlive `close`, in outputs that the caller keeps. */
    Status (*open)(DeviceModel *model, Runtime *runtime);
    void (*trim)(Device *device);
    void (*close)(Device *device);

    /* All that follows is called between these two. `end` returns `status`, or a later failure. */
    Status (*begin)(Runtime *runtime);
    Status (*end)(Runtime *runtime, Status status);

    /* Fails unless the caller's pointer leads to memory that the device can use. */
    Status (*check)(Runtime *runtime, const void *data);

    /* Gives a compact tensor data on the device, and the buffer that owns it. */
    Status (*allocate)(Runtime *runtime, Tensor *tensor);

    /* Copies between compact tensors of equal strides, each on either side. */
    Status (*copy)(Runtime *runtime, const Tensor *to, const Tensor *from);

    /* Gives the compact `twin` the contents of `known`, for as long as the plan needs them. */
    Status (*settle)(Runtime *runtime, Tensor *twin, const Tensor *known);

    /* If the device can run the inferred call: gives it an operator with OPERATOR_ON_DEVICE, which
     * reads none of the shape_inputs. Every Copy of a tensor on the device is adopted. */
    Status (*adopt)(Call *call);

    /* Makes the first of these prepared calls run them all; with `waits`, to their end. */
    Status (*join)(Call *const *calls, int count, bool waits);
};

/* Has the plan that is being built release `buffer` when it ends. */
static inline void device_keep(Device *device, Buffer *buffer) {
    buffer->next = device->resources;
    device->resources = buffer;
}
