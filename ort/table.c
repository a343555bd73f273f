/* The entry point, and the tables that it leads to. */
#include "table.h"

#include <pthread.h>

#define FOLLOWED_RELEASE "1.32.0"

/* A program built for a newer version than slots.h knows finds a refusal in each further slot. */
enum { TABLE_SIZE = 1024, PART_SIZE = 256 };

static OrtStatus *refuse(const char *name) {
    return fail(ORT_NOT_IMPLEMENTED, "%s is not implemented in onnxrun", name);
}

static OrtStatus *refuse_newer(void) { return refuse("A function from after version 26"); }
static void *give_nothing(void) { return NULL; }

#define ALL_SLOTS(S, V)                                                                            \
    API_SLOTS(S, V)                                                                                \
    MODEL_EDITOR_SLOTS(S, V) COMPILE_SLOTS(S, V) PROVIDER_SLOTS(S, V) INTEROP_SLOTS(S, V)
#define DEFINE_REFUSAL(name)                                                                       \
    static OrtStatus *refuse_##name(void) { return refuse(#name); }
#define SKIP(name)
ALL_SLOTS(DEFINE_REFUSAL, SKIP)

static Function table[TABLE_SIZE];

/* The further tables are all refusals. They exist because the C# binding reads some of them when it
 * starts, whether or not the program has a use for them. */
static Function model_editor[PART_SIZE], compile[PART_SIZE], provider[PART_SIZE],
    interop[PART_SIZE];

static const OrtModelEditorApi *get_model_editor(void) { return (const void *)model_editor; }
static const OrtCompileApi *get_compile(void) { return (const void *)compile; }
static const OrtEpApi *get_provider(void) { return (const void *)provider; }
static const OrtInteropApi *get_interop(void) { return (const void *)interop; }

static const char *get_build(void) {
    return "onnxrun " ONNXRUN_VERSION ", with the interface of ONNX Runtime " FOLLOWED_RELEASE;
}

static const Row table_rows[] = {
    ROW(GetModelEditorApi, get_model_editor),
    ROW(GetCompileApi, get_compile),
    ROW(GetEpApi, get_provider),
    ROW(GetInteropApi, get_interop),
    ROW(GetBuildInfoString, get_build),
    {0},
};

static void fill_defaults(Function *slots, size_t size, const Function *known) {
    for (size_t index = 0; index < size; index++) {
        slots[index] = *known ? *known++ : (Function)refuse_newer;
    }
}

#define REFUSAL(name) (Function) refuse_##name,
#define NOTHING(name) (Function) give_nothing,
#define DEFAULTS(SLOTS) ((const Function[]){SLOTS(REFUSAL, NOTHING) NULL})

static void fill_tables(void) {
    fill_defaults(table, TABLE_SIZE, DEFAULTS(API_SLOTS));
    fill_defaults(model_editor, PART_SIZE, DEFAULTS(MODEL_EDITOR_SLOTS));
    fill_defaults(compile, PART_SIZE, DEFAULTS(COMPILE_SLOTS));
    fill_defaults(provider, PART_SIZE, DEFAULTS(PROVIDER_SLOTS));
    fill_defaults(interop, PART_SIZE, DEFAULTS(INTEROP_SLOTS));
    const Row *const files[] = {
        binding_rows, container_rows,  environment_rows, hint_rows, memory_rows,  metadata_rows,
        option_rows,  pair_rows,       provider_rows,    run_rows,  session_rows, status_rows,
        string_rows,  run_option_rows, tensor_rows,      type_rows, port_rows,    table_rows};
    for (size_t file = 0; file < sizeof files / sizeof *files; file++) {
        for (const Row *row = files[file]; row->function; row++) {
            table[row->slot] = row->function;
        }
    }
}

/* Each version's table starts with the one before, so one table serves them all. */
static const OrtApi *get_api(uint32_t version) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
    return version > 0 ? (const void *)table : NULL;
}

static const char *get_version(void) { return FOLLOWED_RELEASE; }

ONNXRUN_API const OrtApiBase *OrtGetApiBase(void);

const OrtApiBase *OrtGetApiBase(void) {
    static const OrtApiBase base = {get_api, get_version};
    return &base;
}
