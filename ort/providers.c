/* Execution providers and their devices. There is one of each, the CPU's. Asking for another fails,
 * as in a build of ONNX Runtime without it, so a program takes its own way back to the CPU. */
#include "session.h"

#define PROVIDER "CPUExecutionProvider"

/* The device and its hardware have no properties, so this serves as the handle of both. */
static const OrtKeyValuePairs no_pairs;
static const OrtEpDevice *const devices[] = {(const void *)&no_pairs};

static OrtStatus *get_providers(char ***names, int *count) {
    static char name[] = PROVIDER;
    static char *list[] = {name};
    *names = list;
    *count = 1;
    return NULL;
}

static OrtStatus *release_providers(char **names, int count) {
    (void)names, (void)count;
    return NULL;
}

static OrtStatus *append_by_name(OrtSessionOptions *options, const char *name,
                                 const char *const *keys, const char *const *values, size_t count) {
    (void)options, (void)keys, (void)values, (void)count;
    return strcmp(name, "CPU") == 0 || strcmp(name, PROVIDER) == 0
               ? NULL
               : fail(ORT_NOT_IMPLEMENTED, "the provider '%s' is not implemented in onnxrun", name);
}

static OrtStatus *append_by_device(OrtSessionOptions *options, OrtEnv *environment,
                                   const OrtEpDevice *const *chosen, size_t chosen_count,
                                   const char *const *keys, const char *const *values,
                                   size_t count) {
    (void)environment, (void)chosen, (void)chosen_count;
    return append_by_name(options, PROVIDER, keys, values, count);
}

/* The one function that programs reach by its symbol, beside OrtGetApiBase. */
ONNXRUN_API OrtStatus *OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions *options,
                                                                    int use_arena);

OrtStatus *OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions *options, int use_arena) {
    (void)options, (void)use_arena;
    return NULL;
}

static OrtStatus *get_devices(const OrtEnv *environment, const OrtEpDevice *const **list,
                              size_t *count) {
    (void)environment;
    *list = devices;
    *count = 1;
    return NULL;
}

static const char *get_name(const OrtEpDevice *device) { return device ? PROVIDER : ""; }
static const char *get_vendor(const OrtEpDevice *device) { return device ? "onnxrun" : ""; }
static const OrtKeyValuePairs *get_pairs(const OrtEpDevice *device) { return (const void *)device; }

static const OrtHardwareDevice *get_hardware(const OrtEpDevice *device) {
    return (const void *)device;
}

static const char *get_hardware_vendor(const OrtHardwareDevice *hardware) {
    (void)hardware;
    return "";
}

static const OrtKeyValuePairs *get_hardware_pairs(const OrtHardwareDevice *hardware) {
    return (const void *)hardware;
}

static OrtStatus *get_port_devices(const OrtSession *session, const OrtEpDevice **list,
                                   size_t count) {
    (void)session;
    for (size_t index = 0; index < count; index++) {
        list[index] = devices[0];
    }
    return NULL;
}

static OrtStatus *get_port_memory(const OrtSession *session, const OrtMemoryInfo **list,
                                  size_t count) {
    (void)session;
    for (size_t index = 0; index < count; index++) {
        list[index] = &cpu_memory;
    }
    return NULL;
}

/* The hardware's type and numbers have no rows: 0 means a CPU, and an unknown maker. */
const Row provider_rows[] = {
    ROW(GetAvailableProviders, get_providers),
    ROW(ReleaseAvailableProviders, release_providers),
    ROW(SessionOptionsAppendExecutionProvider, append_by_name),
    ROW(SessionOptionsAppendExecutionProvider_V2, append_by_device),
    ROW(GetEpDevices, get_devices),
    ROW(EpDevice_EpName, get_name),
    ROW(EpDevice_EpVendor, get_vendor),
    ROW(EpDevice_EpMetadata, get_pairs),
    ROW(EpDevice_EpOptions, get_pairs),
    ROW(EpDevice_Device, get_hardware),
    ROW(HardwareDevice_Vendor, get_hardware_vendor),
    ROW(HardwareDevice_Metadata, get_hardware_pairs),
    ROW(SessionGetEpDeviceForInputs, get_port_devices),
    ROW(SessionGetEpDeviceForOutputs, get_port_devices),
    ROW(SessionGetMemoryInfoForInputs, get_port_memory),
    ROW(SessionGetMemoryInfoForOutputs, get_port_memory),
    {0},
};
