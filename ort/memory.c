/* Descriptions of memory, and allocators. A description may name another device, since programs
 * make those just to compare them with a tensor's; but no memory is ever anywhere but on the CPU.
 */
#include "pairs.h"

struct OrtMemoryInfo {
    const char *name;
    int allocator_type, memory_type, id;
    unsigned device, device_memory_type, vendor;
};

enum { ALIGNMENT = 64, ALLOCATOR_VERSION = 23, DEVICE_GPU = 1 };

const OrtMemoryInfo cpu_memory = {"Cpu", OrtDeviceAllocator, OrtMemTypeDefault};

OrtStatus *check_on_cpu(const OrtMemoryInfo *info) {
    if (!info) {
        return fail(ORT_INVALID_ARGUMENT, "the memory info is NULL");
    }
    return info->device == OrtMemoryInfoDeviceType_CPU
               ? NULL
               : fail(ORT_NOT_IMPLEMENTED, "'%s' memory is not implemented in onnxrun", info->name);
}

static OrtStatus *copy_info(OrtMemoryInfo info, OrtMemoryInfo **result) {
    size_t size = strlen(info.name) + 1;
    TRY(check_allocated(*result = malloc(sizeof info + size)));
    info.name = memcpy(*result + 1, info.name, size);
    **result = info;
    return NULL;
}

static OrtStatus *create_info(const char *name, int allocator_type, int id, int memory_type,
                              OrtMemoryInfo **result) {
    bool on_cpu = strcmp(name, cpu_memory.name) == 0 || strstr(name, "Pinned");
    return copy_info((OrtMemoryInfo){name, allocator_type, memory_type, id,
                                     on_cpu ? OrtMemoryInfoDeviceType_CPU : DEVICE_GPU},
                     result);
}

static OrtStatus *create_cpu_info(int allocator_type, int memory_type, OrtMemoryInfo **result) {
    return create_info(cpu_memory.name, allocator_type, 0, memory_type, result);
}

static OrtStatus *create_device_info(const char *name, unsigned device, uint32_t vendor, int32_t id,
                                     unsigned device_memory_type, size_t alignment,
                                     int allocator_type, OrtMemoryInfo **result) {
    (void)alignment;
    return copy_info((OrtMemoryInfo){name, allocator_type, OrtMemTypeDefault, id, device,
                                     device_memory_type, vendor},
                     result);
}

static void release_info(OrtMemoryInfo *info) {
    if (info != &cpu_memory) {
        free(info);
    }
}

static OrtStatus *compare_infos(const OrtMemoryInfo *one, const OrtMemoryInfo *other, int *result) {
    bool same = one->device == other->device && one->id == other->id &&
                one->allocator_type == other->allocator_type &&
                one->memory_type == other->memory_type;
    *result = same ? 0 : -1;
    return NULL;
}

static OrtStatus *get_name(const OrtMemoryInfo *info, const char **name) {
    *name = info->name;
    return NULL;
}

static OrtStatus *get_id(const OrtMemoryInfo *info, int *id) {
    *id = info->id;
    return NULL;
}

static OrtStatus *get_memory_type(const OrtMemoryInfo *info, int *type) {
    *type = info->memory_type;
    return NULL;
}

static OrtStatus *get_allocator_type(const OrtMemoryInfo *info, int *type) {
    *type = info->allocator_type;
    return NULL;
}

static void get_device(const OrtMemoryInfo *info, unsigned *device) { *device = info->device; }
static unsigned get_device_memory(const OrtMemoryInfo *info) { return info->device_memory_type; }
static uint32_t get_vendor(const OrtMemoryInfo *info) { return info->vendor; }

static void *default_allocate(OrtAllocator *allocator, size_t size) {
    (void)allocator;
    void *memory = NULL;
    return posix_memalign(&memory, ALIGNMENT, size ? size : 1) == 0 ? memory : NULL;
}

static void *default_allocate_on(OrtAllocator *allocator, size_t size, OrtSyncStream *stream) {
    (void)stream;
    return default_allocate(allocator, size);
}

static void default_free(OrtAllocator *allocator, void *memory) {
    (void)allocator;
    free(memory);
}

static const OrtMemoryInfo *default_info(const OrtAllocator *allocator) {
    (void)allocator;
    return &cpu_memory;
}

/* An allocator that keeps no statistics gives an empty list. */
static OrtStatus *get_statistics(const OrtAllocator *allocator, OrtKeyValuePairs **statistics) {
    if (allocator != &default_allocator && allocator->version >= ALLOCATOR_VERSION &&
        allocator->GetStats) {
        return allocator->GetStats(allocator, statistics);
    }
    return pairs_clone(&(OrtKeyValuePairs){0}, statistics);
}

OrtAllocator default_allocator = {.version = ALLOCATOR_VERSION,
                                  .Alloc = default_allocate,
                                  .Free = default_free,
                                  .Info = default_info,
                                  .Reserve = default_allocate,
                                  .GetStats = get_statistics,
                                  .AllocOnStream = default_allocate_on};

OrtStatus *allocate_with(OrtAllocator *allocator, size_t size, void **memory) {
    if (!allocator) {
        return fail(ORT_INVALID_ARGUMENT, "the allocator is NULL");
    }
    *memory = allocator->Alloc(allocator, size);
    return size ? check_allocated(*memory) : NULL;
}

OrtStatus *copy_text_with(OrtAllocator *allocator, const char *text, char **copy) {
    void *memory = NULL;
    size_t size = strlen(text) + 1;
    TRY(allocate_with(allocator, size, &memory));
    *copy = memcpy(memory, text, size);
    return NULL;
}

static OrtStatus *free_with(OrtAllocator *allocator, void *memory) {
    allocator->Free(allocator, memory);
    return NULL;
}

static OrtStatus *get_info(const OrtAllocator *allocator, const OrtMemoryInfo **info) {
    *info = allocator->Info(allocator);
    return NULL;
}

static OrtStatus *get_default(OrtAllocator **allocator) {
    *allocator = &default_allocator;
    return NULL;
}

static OrtStatus *get_for_session(const OrtSession *session, const OrtMemoryInfo *info,
                                  OrtAllocator **allocator) {
    (void)session;
    TRY(check_on_cpu(info));
    return get_default(allocator);
}

static OrtStatus *get_shared(OrtEnv *environment, const OrtMemoryInfo *info,
                             OrtAllocator **allocator) {
    (void)environment;
    *allocator = info->device == OrtMemoryInfoDeviceType_CPU ? &default_allocator : NULL;
    return NULL;
}

/* An arena's settings are hints. The handle only has to differ from NULL. */
static OrtStatus *configure_arena(size_t limit, int strategy, int first_chunk, int dead_bytes,
                                  OrtArenaCfg **result) {
    (void)limit, (void)strategy, (void)first_chunk, (void)dead_bytes;
    *result = (void *)&default_allocator;
    return NULL;
}

static OrtStatus *configure_arena_by_keys(const char *const *keys, const size_t *values,
                                          size_t count, OrtArenaCfg **result) {
    (void)keys, (void)values, (void)count;
    return configure_arena(0, 0, 0, 0, result);
}

const Row memory_rows[] = {
    ROW(CreateMemoryInfo, create_info),
    ROW(CreateCpuMemoryInfo, create_cpu_info),
    ROW(CreateMemoryInfo_V2, create_device_info),
    ROW(ReleaseMemoryInfo, release_info),
    ROW(CompareMemoryInfo, compare_infos),
    ROW(MemoryInfoGetName, get_name),
    ROW(MemoryInfoGetId, get_id),
    ROW(MemoryInfoGetMemType, get_memory_type),
    ROW(MemoryInfoGetType, get_allocator_type),
    ROW(MemoryInfoGetDeviceType, get_device),
    ROW(MemoryInfoGetDeviceMemType, get_device_memory),
    ROW(MemoryInfoGetVendorId, get_vendor),
    ROW(AllocatorAlloc, allocate_with),
    ROW(AllocatorFree, free_with),
    ROW(AllocatorGetInfo, get_info),
    ROW(AllocatorGetStats, get_statistics),
    ROW(GetAllocatorWithDefaultOptions, get_default),
    ROW(CreateAllocator, get_for_session),
    ROW(GetSharedAllocator, get_shared),
    ROW(CreateArenaCfg, configure_arena),
    ROW(CreateArenaCfgV2, configure_arena_by_keys),
    {0},
};
