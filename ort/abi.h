/* The numbers and the open structs of ONNX Runtime's binary interface, under its names. The tests
 * compile this folder against ONNX Runtime's own header in the place of this one, which checks the
 * type of every row. Its enumerations are spelled as the integer types that they are passed as. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct OrtAllocator OrtAllocator;
typedef struct OrtApi OrtApi;
typedef struct OrtArenaCfg OrtArenaCfg;
typedef struct OrtCompileApi OrtCompileApi;
typedef struct OrtEnv OrtEnv;
typedef struct OrtEpApi OrtEpApi;
typedef struct OrtEpDevice OrtEpDevice;
typedef struct OrtHardwareDevice OrtHardwareDevice;
typedef struct OrtInteropApi OrtInteropApi;
typedef struct OrtIoBinding OrtIoBinding;
typedef struct OrtKeyValuePairs OrtKeyValuePairs;
typedef struct OrtMapTypeInfo OrtMapTypeInfo;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtModelEditorApi OrtModelEditorApi;
typedef struct OrtModelMetadata OrtModelMetadata;
typedef struct OrtOptionalTypeInfo OrtOptionalTypeInfo;
typedef struct OrtPrepackedWeightsContainer OrtPrepackedWeightsContainer;
typedef struct OrtRunOptions OrtRunOptions;
typedef struct OrtSequenceTypeInfo OrtSequenceTypeInfo;
typedef struct OrtSession OrtSession;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus;
typedef struct OrtSyncStream OrtSyncStream;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtThreadingOptions OrtThreadingOptions;
typedef struct OrtTypeInfo OrtTypeInfo;
typedef struct OrtValue OrtValue;

enum {
    ORT_FAIL = 1,
    ORT_INVALID_ARGUMENT = 2,
    ORT_NO_SUCHFILE = 3,
    ORT_NOT_IMPLEMENTED = 9,
    ORT_INVALID_GRAPH = 10,

    ONNX_TYPE_UNKNOWN = 0,
    ONNX_TYPE_TENSOR = 1,
    ONNX_TYPE_SEQUENCE = 2,
    ONNX_TYPE_MAP = 3,
    ONNX_TYPE_OPTIONAL = 6,

    /* The element types below these have ONNX's numbers. */
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2 = 24,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2 = 25,

    OrtDeviceAllocator = 0,
    OrtMemTypeDefault = 0,
    OrtMemoryInfoDeviceType_CPU = 0,
};

/* A program may bring its own. The last three exist from versions 18 and 23 on. */
struct OrtAllocator {
    uint32_t version;
    void *(*Alloc)(OrtAllocator *allocator, size_t size);
    void (*Free)(OrtAllocator *allocator, void *memory);
    const OrtMemoryInfo *(*Info)(const OrtAllocator *allocator);
    void *(*Reserve)(OrtAllocator *allocator, size_t size);
    OrtStatus *(*GetStats)(const OrtAllocator *allocator, OrtKeyValuePairs **statistics);
    void *(*AllocOnStream)(OrtAllocator *allocator, size_t size, OrtSyncStream *stream);
};

typedef struct OrtApiBase {
    const OrtApi *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
} OrtApiBase;

typedef void (*OrtLoggingFunction)(void *context, unsigned severity, const char *category,
                                   const char *id, const char *location, const char *message);
typedef void (*RunAsyncCallbackFn)(void *context, OrtValue **outputs, size_t count,
                                   OrtStatus *status);

typedef struct OrtEnvCreationOptions {
    uint32_t version;
    int32_t severity;
    const char *id;
    OrtLoggingFunction log;
    void *log_context;
    const OrtThreadingOptions *threading_options;
} OrtEnvCreationOptions;

/* The function that fills a slot. */
#define ROW(slot, function)                                                                        \
    { SLOT_##slot, (Function)(function) }
