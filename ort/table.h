/* ONNX Runtime's C interface, over onnxrun.h. Each file of this folder ends in the rows of the
 * table that it fills. A slot without a row fails as not implemented or, if it cannot report a
 * failure, does nothing and gives 0. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "abi.h"
#include "onnxrun.h"
#include "slots.h"

#define NUMBER_SLOT(name) SLOT_##name,
typedef enum Slot { API_SLOTS(NUMBER_SLOT, NUMBER_SLOT) SLOT_COUNT } Slot;

typedef void (*Function)(void);

typedef struct Row {
    Slot slot;
    Function function;
} Row;

/* Each ends with {0}. */
extern const Row binding_rows[], container_rows[], environment_rows[], hint_rows[], memory_rows[],
    metadata_rows[], option_rows[], pair_rows[], port_rows[], provider_rows[], run_rows[],
    session_rows[], status_rows[], string_rows[], tensor_rows[], run_option_rows[], type_rows[];

/* status.c. Success is NULL. */
OrtStatus *fail(unsigned code, const char *format, ...) __attribute__((format(printf, 2, 3)));
OrtStatus *fail_out_of_memory(void);
OrtStatus *fail_with(const onnxrun_error *error);
void release_status(OrtStatus *status);

#define TRY(expression)                                                                            \
    do {                                                                                           \
        OrtStatus *failure = (expression);                                                         \
        if (failure) {                                                                             \
            return failure;                                                                        \
        }                                                                                          \
    } while (0)

static inline OrtStatus *check_allocated(const void *memory) {
    return memory ? NULL : fail_out_of_memory();
}

/* memory.c. What a program gets through an allocator, it frees through the same one. */
extern OrtAllocator default_allocator;
extern const OrtMemoryInfo cpu_memory;
OrtStatus *check_on_cpu(const OrtMemoryInfo *info);
OrtStatus *allocate_with(OrtAllocator *allocator, size_t size, void **memory);
OrtStatus *copy_text_with(OrtAllocator *allocator, const char *text, char **copy);
