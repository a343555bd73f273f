/* Fails the 1st, 2nd, ... allocation while each case is loaded, planned and run. Each failure must
 * be reported, leak nothing, and leave the session able to give the right answer. */
#include <stdio.h>
#include <string.h>

#include "stress/cases.h"
#include "support/counting_allocator.h"

static long faults_injected;

static bool is_reported(onnxrun_status status, const onnxrun_error *error) {
    return status == ONNXRUN_OUT_OF_MEMORY && strstr(error->message, "memory");
}

static const char *check_runs(const Case *test_case, onnxrun_model *model, onnxrun_session *session,
                              onnxrun_error *error) {
    for (const DataSet *set = test_case->sets; set < test_case->sets + test_case->set_count;
         set++) {
        uint64_t digest = 0;
        onnxrun_status status = run_for_digest(model, session, set, &digest, error);
        if (status != ONNXRUN_OK && !is_reported(status, error)) {
            return "the run did not report it";
        }
        if (status != ONNXRUN_OK && run_for_digest(model, session, set, &digest, error)) {
            return "the session did not recover";
        }
        if (test_case->repeatable && digest != set->digest) {
            return "the outputs changed";
        }
    }
    return NULL;
}

/* What went wrong, or NULL. */
static const char *attempt(const Case *test_case, CountingAllocator *counts, onnxrun_error *error) {
    onnxrun_model_options model_options = case_options();
    model_options.allocator = counting_allocator(counts);
    onnxrun_session_options options = {.size = sizeof options, .threads = 1, .profile = true};
    onnxrun_model *model = NULL;
    onnxrun_session *session = NULL;
    onnxrun_status status =
        onnxrun_model_load(test_case->model_path, &model_options, &model, error);
    if (status == ONNXRUN_OK) {
        status = onnxrun_session_create(model, &options, &session, error);
    }
    const char *fault = is_reported(status, error) ? NULL : "loading did not report it";
    if (status == ONNXRUN_OK) {
        fault = check_runs(test_case, model, session, error);
    }
    onnxrun_session_release(session);
    onnxrun_model_release(model);
    return counts->live_bytes != 0 ? "memory leaked" : fault;
}

static bool check(const Case *test_case) {
    for (long failing_call = 1;; failing_call++) {
        CountingAllocator counts = {.failing_call = failing_call};
        onnxrun_error error = {0};
        const char *fault = attempt(test_case, &counts, &error);
        if (fault) {
            printf("%s: allocation %ld failed, and %s (%s)\n", test_case->model_path, failing_call,
                   fault, error.message);
            return false;
        }
        if (counts.calls < failing_call) {
            return true;
        }
        faults_injected++;
    }
}

int main(int count, char **arguments) {
    int status = check_cases(count, arguments, check);
    printf("%ld faults injected\n", faults_injected);
    return status;
}
