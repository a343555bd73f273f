/* Custom operators, through the public interface. */
#include <stdio.h>
#include <string.h>

#include "onnx/onnx-ml.pb-c.h"
#include "onnxrun.h"
#include "support/testing.h"

typedef enum Behaviour { WORK, FAIL, FORGET_OUTPUT, REPEAT_OUTPUT, NEGATIVE_SIZE } Behaviour;

/* Repeats its input `times` times. Its input 1 is absent, and its output 0 has no name. */
static onnxrun_status repeat(void *context, onnxrun_call *call, const onnxrun_value *inputs,
                             size_t input_count, size_t output_count, onnxrun_error *error) {
    Behaviour behaviour = *(Behaviour *)context;
    assert_int_equal(input_count, 3);
    assert_int_equal(output_count, 2);
    assert_int_equal(inputs[1].kind, ONNXRUN_NONE);
    assert_int_equal(onnxrun_call_attribute(call, "absent").kind, ONNXRUN_NONE);
    onnxrun_value times = onnxrun_call_attribute(call, "times");
    assert_int_equal(times.type, ONNXRUN_INT64);
    assert_int_equal(times.rank, 0);
    if (behaviour == FAIL) {
        snprintf(error->message, sizeof error->message, "100%% refused");
        return ONNXRUN_INVALID_INPUT;
    }
    void *data = NULL;
    assert_int_equal(onnxrun_call_output(call, 0, ONNXRUN_INT8, 0, NULL, &data), ONNXRUN_OK);
    if (behaviour == FORGET_OUTPUT) {
        return ONNXRUN_OK;
    }
    int64_t length = inputs[0].shape[0];
    int64_t shape[] = {behaviour == NEGATIVE_SIZE ? -1 : *(const int64_t *)times.data, length};
    onnxrun_status status = onnxrun_call_output(call, 1, ONNXRUN_FLOAT32, 2, shape, &data);
    for (int64_t row = 0; status == ONNXRUN_OK && row < shape[0]; row++) {
        memcpy((float *)data + row * length, inputs[0].data, length * sizeof(float));
    }
    return behaviour == REPEAT_OUTPUT
               ? onnxrun_call_output(call, 1, ONNXRUN_FLOAT32, 2, shape, &data)
               : status;
}

/* y = Neg(host.Repeat(x, "", x, times=2)) */
static onnxrun_status load(const onnxrun_custom_operator *custom, onnxrun_model **model,
                           onnxrun_error *error) {
    Onnx__AttributeProto times = ONNX__ATTRIBUTE_PROTO__INIT;
    times.name = "times";
    times.has_type = times.has_i = true;
    times.type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
    times.i = 2;
    Onnx__NodeProto nodes[] = {ONNX__NODE_PROTO__INIT, ONNX__NODE_PROTO__INIT};
    nodes[0] = (Onnx__NodeProto){nodes[0].base,    .name = "twice",
                                 .domain = "host", .op_type = "Repeat",
                                 .n_input = 3,     .input = (char *[]){"x", "", "x"},
                                 .n_output = 2,    .output = (char *[]){"", "t"},
                                 .n_attribute = 1, .attribute = (Onnx__AttributeProto *[]){&times}};
    nodes[1] = (Onnx__NodeProto){nodes[1].base, .op_type = "Neg",
                                 .n_input = 1,  .input = (char *[]){"t"},
                                 .n_output = 1, .output = (char *[]){"y"}};
    Onnx__ValueInfoProto ports[] = {ONNX__VALUE_INFO_PROTO__INIT, ONNX__VALUE_INFO_PROTO__INIT};
    ports[0].name = "x";
    ports[1].name = "y";
    Onnx__GraphProto graph = ONNX__GRAPH_PROTO__INIT;
    graph = (Onnx__GraphProto){graph.base,
                               .n_node = 2,
                               .node = (Onnx__NodeProto *[]){&nodes[0], &nodes[1]},
                               .n_input = 1,
                               .input = (Onnx__ValueInfoProto *[]){&ports[0]},
                               .n_output = 1,
                               .output = (Onnx__ValueInfoProto *[]){&ports[1]}};
    Onnx__OperatorSetIdProto opset = ONNX__OPERATOR_SET_ID_PROTO__INIT;
    opset.has_version = true;
    opset.version = 18;
    Onnx__ModelProto proto = ONNX__MODEL_PROTO__INIT;
    proto = (Onnx__ModelProto){
        proto.base,          .has_ir_version = true,
        .ir_version = 8,     .graph = &graph,
        .n_opset_import = 1, .opset_import = (Onnx__OperatorSetIdProto *[]){&opset}};
    uint8_t bytes[256];
    onnxrun_model_options options = {sizeof options, .custom_operators = custom,
                                     .custom_operator_count = 1};
    return onnxrun_model_load_memory(bytes, onnx__model_proto__pack(&proto, bytes), &options, model,
                                     error);
}

static void runs_and_reports_failures(void **state) {
    (void)state;
    Behaviour behaviour = WORK;
    char name[] = "Repeat";
    onnxrun_model *model = NULL;
    onnxrun_session *session = NULL;
    onnxrun_error error;
    assert_int_equal(
        load(&(onnxrun_custom_operator){"host", name, repeat, &behaviour}, &model, &error),
        ONNXRUN_OK);
    name[0] = '\0';
    assert_int_equal(onnxrun_session_create(model, NULL, &session, &error), ONNXRUN_OK);
    onnxrun_value x = {ONNXRUN_FLOAT32, 1, (int64_t[]){3}, (float[]){1, -2, 3}};
    onnxrun_value y;

    const char *messages[] = {[FAIL] = "100% refused",
                              [FORGET_OUTPUT] = "did not make output 1",
                              [REPEAT_OUTPUT] = "already made",
                              [NEGATIVE_SIZE] = "-1"};
    for (behaviour = FAIL; behaviour <= NEGATIVE_SIZE; behaviour++) {
        assert_int_not_equal(onnxrun_run(session, &x, 1, &y, 1, &error), ONNXRUN_OK);
        assert_non_null(strstr(error.message, messages[behaviour]));
        assert_non_null(strstr(error.message, "twice"));
    }
    behaviour = WORK;
    assert_int_equal(onnxrun_run(session, &x, 1, &y, 1, &error), ONNXRUN_OK);
    assert_memory_equal(y.shape, ((int64_t[]){2, 3}), 2 * sizeof(int64_t));
    assert_memory_equal(y.data, ((float[]){-1, 2, -3, -1, 2, -3}), 6 * sizeof(float));
    onnxrun_session_release(session);
    onnxrun_model_release(model);
}

static void refuses_what_it_cannot_register(void **state) {
    (void)state;
    onnxrun_model *model = NULL;
    const onnxrun_custom_operator wrong[] = {
        {"", "Neg", repeat}, {"", "Clip", repeat}, {"host", "Repeat"}};
    for (int index = 0; index < 3; index++) {
        assert_int_equal(load(&wrong[index], &model, NULL), ONNXRUN_INVALID_ARGUMENT);
    }
    assert_int_equal(load(&(onnxrun_custom_operator){"other", "Repeat", repeat}, &model, NULL),
                     ONNXRUN_UNSUPPORTED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(runs_and_reports_failures),
        cmocka_unit_test(refuses_what_it_cannot_register),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
