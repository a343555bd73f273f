/* Reads test case directories. */
#include "stress/cases.h"

#include <stdio.h>
#include <stdlib.h>

static uint64_t mix_bytes(uint64_t digest, const void *bytes, size_t size) {
    for (size_t index = 0; index < size; index++) {
        digest = (digest ^ ((const uint8_t *)bytes)[index]) * 0x100000001b3U;
    }
    return digest;
}

static uint64_t mix_value(uint64_t digest, const onnxrun_value *value) {
    if (value->kind == ONNXRUN_NONE) {
        return digest + 1;
    }
    digest = mix_bytes(digest + value->type, value->shape, value->rank * sizeof *value->shape);
    size_t count = 1;
    for (int axis = 0; axis < value->rank; axis++) {
        count *= value->shape[axis];
    }
    if (value->kind == ONNXRUN_TENSOR && value->type != ONNXRUN_STRING) {
        return mix_bytes(digest, value->data, count * onnxrun_type_size(value->type));
    }
    const onnxrun_string *strings = value->data;
    for (size_t index = 0; index < count; index++) {
        digest = value->kind == ONNXRUN_TENSOR
                     ? mix_bytes(digest, strings[index].bytes, strings[index].length)
                     : mix_value(digest, (const onnxrun_value *)value->data + index);
    }
    return digest;
}

onnxrun_status run_for_digest(const onnxrun_model *model, onnxrun_session *session,
                              const DataSet *set, uint64_t *digest, onnxrun_error *error) {
    onnxrun_value outputs[MAX_PORTS];
    size_t count = onnxrun_model_output_count(model);
    onnxrun_status status =
        onnxrun_run(session, set->inputs, set->input_count, outputs, count, error);
    *digest = 1;
    for (size_t index = 0; status == ONNXRUN_OK && index < count; index++) {
        *digest = mix_value(*digest, &outputs[index]);
    }
    return status;
}

static onnxrun_value *read_value(const char *path, const onnxrun_port *port) {
    FILE *file = port ? fopen(path, "rb") : NULL;
    if (!file) {
        return NULL;
    }
    fseek(file, 0, SEEK_END);
    size_t size = ftell(file);
    rewind(file);
    char *bytes = malloc(size + 1);
    onnxrun_proto proto =
        port->kind == ONNXRUN_TENSOR ? ONNXRUN_TENSOR_PROTO : ONNXRUN_SEQUENCE_PROTO;
    onnxrun_value *value = NULL;
    if (bytes && fread(bytes, 1, size, file) == size) {
        onnxrun_value_parse(bytes, size, port->optional ? ONNXRUN_OPTIONAL_PROTO : proto, &value,
                            NULL);
    }
    free(bytes);
    fclose(file);
    return value;
}

static void read_data_set(const char *folder, int number, const onnxrun_model *model,
                          DataSet *set) {
    for (size_t index = 0; index < MAX_PORTS; index++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/test_data_set_%d/input_%zu.pb", folder, number, index);
        set->owners[index] = read_value(path, onnxrun_model_input(model, index));
        if (!set->owners[index]) {
            return;
        }
        set->inputs[set->input_count++] = *set->owners[index];
    }
}

onnxrun_model_options case_options(void) {
    return (onnxrun_model_options){.size = sizeof(onnxrun_model_options),
                                   .device = getenv("ONNXRUN_TEST_GPU") ? ONNXRUN_DEVICE_CUDA
                                                                        : ONNXRUN_DEVICE_CPU,
                                   .cache_folder = getenv("ONNXRUN_TEST_CACHE")};
}

static bool open_case(const char *folder, Case *test_case) {
    snprintf(test_case->model_path, sizeof test_case->model_path, "%s/model.onnx", folder);
    onnxrun_model *model = NULL;
    onnxrun_session *session = NULL;
    /* Without a seed, two runs of a few random bits would now and then agree by chance. */
    onnxrun_session_options options = {.size = sizeof options, .threads = 1, .seed = 1};
    onnxrun_model_options model_options = case_options();
    bool runs =
        onnxrun_model_load(test_case->model_path, &model_options, &model, NULL) == ONNXRUN_OK &&
        onnxrun_model_output_count(model) <= MAX_PORTS &&
        onnxrun_session_create(model, &options, &session, NULL) == ONNXRUN_OK;
    test_case->repeatable = true;
    for (int number = 0; runs && number < MAX_DATA_SETS; number++) {
        DataSet *set = &test_case->sets[number];
        read_data_set(folder, number, model, set);
        if (number > 0 && set->input_count == 0) {
            break;
        }
        uint64_t again = 0;
        runs = run_for_digest(model, session, set, &set->digest, NULL) == ONNXRUN_OK &&
               run_for_digest(model, session, set, &again, NULL) == ONNXRUN_OK;
        test_case->repeatable &= again == set->digest;
        test_case->set_count++;
    }
    onnxrun_session_release(session);
    onnxrun_model_release(model);
    return runs;
}

int check_cases(int count, char **arguments, bool (*check)(const Case *test_case)) {
    int passed = 0;
    int failed = 0;
    for (int index = 1; index < count; index++) {
        Case test_case = {0};
        if (open_case(arguments[index], &test_case)) {
            bool good = check(&test_case);
            passed += good;
            failed += !good;
        }
        for (int number = 0; number < test_case.set_count; number++) {
            for (size_t input = 0; input < test_case.sets[number].input_count; input++) {
                onnxrun_value_release(test_case.sets[number].owners[input]);
            }
        }
    }
    printf("%d passed, %d failed, %d skipped\n", passed, failed, count - 1 - passed - failed);
    return failed > 0 || passed == 0;
}
