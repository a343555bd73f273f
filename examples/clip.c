/* The smallest use of the library: clip models/clip_both.onnx */
#include <onnxrun.h>
#include <stdio.h>

int main(int count, char **arguments) {
    if (count != 2) {
        fprintf(stderr, "usage: %s MODEL\n", arguments[0]);
        return 2;
    }
    const int64_t shape[] = {2, 4};
    const float numbers[] = {-3, -0.5F, 0, 0.5F, 5.5F, 6, 7, 9};
    onnxrun_value input = {.type = ONNXRUN_FLOAT32, .rank = 2, .shape = shape, .data = numbers};
    onnxrun_value output;

    onnxrun_model *model = NULL;
    onnxrun_session *session = NULL;
    onnxrun_error error;
    bool failed = onnxrun_model_load(arguments[1], NULL, &model, &error) ||
                  onnxrun_session_create(model, NULL, &session, &error) ||
                  onnxrun_run(session, &input, 1, &output, 1, &error);
    if (failed) {
        fprintf(stderr, "%s\n", error.message);
    } else if (output.type == ONNXRUN_FLOAT32) {
        /* The session owns the output until its next run. */
        int64_t size = 1;
        for (int axis = 0; axis < output.rank; axis++) {
            size *= output.shape[axis];
        }
        for (int64_t index = 0; index < size; index++) {
            printf("%g%s", ((const float *)output.data)[index], index + 1 < size ? " " : "\n");
        }
    }
    onnxrun_session_release(session);
    onnxrun_model_release(model);
    return failed;
}
