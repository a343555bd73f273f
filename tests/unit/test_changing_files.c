/* A model's files are overwritten at the 1st, 2nd, ... allocation of a load. That must end in an
 * error that says so, or in one version's weights, and never in a mixture or a crash. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "onnx/onnx-ml.pb-c.h"
#include "onnxrun.h"
#include "support/testing.h"

/* y = (x @ packed) * copied, with ones for x and the version's number for every weight. */
enum { SIZE = 256, WEIGHT_COUNT = SIZE * SIZE + SIZE, MOST_BYTES = 4 * WEIGHT_COUNT + 1024 };

typedef struct Contents {
    size_t size;
    uint8_t bytes[MOST_BYTES];
} Contents;

static void make_weights(Contents *contents, float version) {
    contents->size = WEIGHT_COUNT * sizeof version;
    for (size_t offset = 0; offset < contents->size; offset += sizeof version) {
        memcpy(contents->bytes + offset, &version, sizeof version);
    }
}

typedef struct Weight {
    Onnx__TensorProto tensor;
    int64_t shape[2];
    Onnx__StringStringEntryProto entries[2], *pointers[2];
} Weight;

/* Without `data`, it lies in the file "weights" at `offset`. */
static void describe_weight(Weight *weight, char *name, int64_t rows, uint8_t *data, char *offset) {
    *weight =
        (Weight){ONNX__TENSOR_PROTO__INIT,
                 {rows, SIZE},
                 {ONNX__STRING_STRING_ENTRY_PROTO__INIT, ONNX__STRING_STRING_ENTRY_PROTO__INIT},
                 {&weight->entries[0], &weight->entries[1]}};
    weight->entries[0].key = "location";
    weight->entries[0].value = "weights";
    weight->entries[1].key = "offset";
    weight->entries[1].value = offset;
    Onnx__TensorProto *tensor = &weight->tensor;
    tensor->name = name;
    tensor->has_data_type = true;
    tensor->data_type = ONNXRUN_FLOAT32;
    tensor->n_dims = 2;
    tensor->dims = weight->shape;
    tensor->has_raw_data = data != NULL;
    tensor->raw_data = (ProtobufCBinaryData){rows * SIZE * sizeof(float), data};
    tensor->has_data_location = !data;
    tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    tensor->n_external_data = data ? 0 : 2;
    tensor->external_data = weight->pointers;
}

static Onnx__NodeProto binary_node(char *type, char **names) {
    Onnx__NodeProto node = ONNX__NODE_PROTO__INIT;
    node.op_type = type;
    node.n_input = 2;
    node.input = names;
    node.n_output = 1;
    node.output = names + 2;
    return node;
}

static void make_model(Contents *contents, float version, bool is_external) {
    static Contents data;
    make_weights(&data, version);
    Weight packed;
    Weight copied;
    describe_weight(&packed, "packed", SIZE, is_external ? NULL : data.bytes, "1024");
    describe_weight(&copied, "copied", 1, is_external ? NULL : data.bytes, "0");
    Onnx__NodeProto product = binary_node("MatMul", (char *[]){"x", "packed", "sums"});
    Onnx__NodeProto scaling = binary_node("Mul", (char *[]){"sums", "copied", "y"});
    Onnx__ValueInfoProto ports[] = {ONNX__VALUE_INFO_PROTO__INIT, ONNX__VALUE_INFO_PROTO__INIT};
    ports[0].name = "x";
    ports[1].name = "y";
    Onnx__GraphProto graph = ONNX__GRAPH_PROTO__INIT;
    graph.n_input = graph.n_output = 1;
    graph.input = (Onnx__ValueInfoProto *[]){&ports[0]};
    graph.output = (Onnx__ValueInfoProto *[]){&ports[1]};
    graph.n_node = graph.n_initializer = 2;
    graph.node = (Onnx__NodeProto *[]){&product, &scaling};
    graph.initializer = (Onnx__TensorProto *[]){&packed.tensor, &copied.tensor};
    Onnx__OperatorSetIdProto opset = ONNX__OPERATOR_SET_ID_PROTO__INIT;
    opset.has_version = true;
    opset.version = 18;
    Onnx__ModelProto proto = ONNX__MODEL_PROTO__INIT;
    proto.has_ir_version = true;
    proto.ir_version = 8;
    proto.n_opset_import = 1;
    proto.opset_import = (Onnx__OperatorSetIdProto *[]){&opset};
    proto.graph = &graph;
    contents->size = onnx__model_proto__pack(&proto, contents->bytes);
}

static void write_file(const char *path, int flags, const Contents *contents, bool is_backdated) {
    int file = open(path, O_WRONLY | O_CREAT | flags, 0600);
    assert_int_equal(write(file, contents->bytes, contents->size), contents->size);
    if (is_backdated) {
        futimens(file, (struct timespec[]){{.tv_sec = 1000}, {.tv_sec = 1000}});
    }
    close(file);
}

typedef enum Change { TRUNCATE, COPY, COPY_KEEPING_DATE, WRITE_IN_PLACE, RENAME_OVER } Change;

typedef struct Saboteur {
    Change change;
    const char *path;
    Contents replacement;
    int countdown; /* allocations until it strikes */
} Saboteur;

static void strike(const Saboteur *saboteur) {
    if (saboteur->change == TRUNCATE) {
        assert_int_equal(truncate(saboteur->path, 0), 0);
    } else if (saboteur->change == RENAME_OVER) {
        write_file("new", O_TRUNC, &saboteur->replacement, false);
        assert_int_equal(rename("new", saboteur->path), 0);
    } else {
        bool keeps_date = saboteur->change == COPY_KEEPING_DATE;
        usleep(keeps_date ? 11000 : 0); /* ctime may move in ticks of 10 ms */
        write_file(saboteur->path, saboteur->change == WRITE_IN_PLACE ? 0 : O_TRUNC,
                   &saboteur->replacement, keeps_date);
    }
}

static void *allocate(void *context, size_t size) {
    Saboteur *saboteur = context;
    if (--saboteur->countdown == 0) {
        strike(saboteur);
    }
    return aligned_alloc(64, size / 64 * 64 + 64);
}

static void release(void *context, void *memory, size_t size) {
    (void)context, (void)size;
    free(memory);
}

static void expect_one_version(onnxrun_model *model) {
    float ones[SIZE];
    for (int index = 0; index < SIZE; index++) {
        ones[index] = 1;
    }
    onnxrun_value x = {ONNXRUN_FLOAT32, 2, (int64_t[]){1, SIZE}, ones};
    onnxrun_value y;
    onnxrun_session *session = NULL;
    onnxrun_session_options options = {.size = sizeof options, .threads = 1};
    assert_int_equal(onnxrun_session_create(model, &options, &session, NULL), ONNXRUN_OK);
    assert_int_equal(onnxrun_run(session, &x, 1, &y, 1, NULL), ONNXRUN_OK);
    const float *results = y.data;
    assert_true(results[0] == SIZE || results[0] == 3 * 3 * SIZE);
    assert_memory_equal(results, results + 1, (SIZE - 1) * sizeof *results);
    onnxrun_session_release(session);
    onnxrun_model_release(model);
}

/* Gives the number of loads that noticed. */
static int sweep(Change change, bool is_external) {
    static Saboteur saboteur;
    static Contents original;
    saboteur = (Saboteur){change, is_external ? "weights" : "model.onnx"};
    if (is_external) {
        make_weights(&saboteur.replacement, 3);
    } else {
        make_model(&saboteur.replacement, 3, false);
    }
    int noticed = 0;
    for (int moment = 1; saboteur.countdown <= 0; moment++) {
        make_model(&original, 1, is_external);
        write_file("model.onnx", O_TRUNC, &original, true);
        make_weights(&original, 1);
        write_file("weights", O_TRUNC, &original, true);
        saboteur.countdown = moment;
        onnxrun_model_options options = {.size = sizeof options,
                                         .allocator = {allocate, release, &saboteur}};
        onnxrun_model *model = NULL;
        onnxrun_error error;
        if (onnxrun_model_load("model.onnx", &options, &model, &error) == ONNXRUN_OK) {
            expect_one_version(model);
        } else if (strstr(error.message, "changed while it was read")) {
            assert_int_equal(strstr(error.message, "external data 'weights'") != NULL, is_external);
            noticed++;
        } else {
            assert_int_equal(change, TRUNCATE); /* before the file was opened */
            assert_int_equal(error.status, ONNXRUN_INVALID_MODEL);
        }
    }
    return noticed;
}

static void overwriting_is_noticed(void **state) {
    (void)state;
    for (Change change = TRUNCATE; change < RENAME_OVER; change++) {
        assert_true(sweep(change, false) > 0);
        assert_true(sweep(change, true) > 0);
    }
}

static void renaming_over_a_file_disturbs_no_load(void **state) {
    (void)state;
    assert_int_equal(sweep(RENAME_OVER, false) + sweep(RENAME_OVER, true), 0);
}

static void ignore(int number) { (void)number; }

static void handled_signals_do_not_fail_a_load_from_a_pipe(void **state) {
    (void)state;
    static Contents contents;
    make_model(&contents, 1, false);
    assert_int_equal(mkfifo("pipe", 0600), 0);
    pid_t writer = fork();
    if (writer == 0) {
        alarm(20);
        usleep(20000);
        int file = open("pipe", O_WRONLY);
        usleep(20000);
        _exit(write(file, contents.bytes, contents.size) < 0);
    }
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL); /* without SA_RESTART */
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    onnxrun_model *model = NULL;
    onnxrun_status status = onnxrun_model_load("pipe", NULL, &model, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert_int_equal(status, ONNXRUN_OK);
    expect_one_version(model);
    waitpid(writer, NULL, 0);
}

static char folder[] = "/tmp/onnxrun-files-XXXXXX";

static int enter_folder(void **state) {
    (void)state;
    return !mkdtemp(folder) || chdir(folder);
}

static int remove_folder(void **state) {
    (void)state;
    unlink("model.onnx");
    unlink("weights");
    unlink("pipe");
    return rmdir(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(overwriting_is_noticed),
        cmocka_unit_test(renaming_over_a_file_disturbs_no_load),
        cmocka_unit_test(handled_signals_do_not_fail_a_load_from_a_pipe),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
