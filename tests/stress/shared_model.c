/* Many sessions share each case's model while its shapes change, on threads with small stacks, and
 * another thread cancels their runs. Half of them share a thread pool too. Every run that ends must
 * give the undisturbed bits. This is the program to build with ThreadSanitizer. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "stress/cases.h"

enum { SESSION_COUNT = 4, ROUNDS = 6, STACK_BYTES = 256 << 10, CANCEL_MICROSECONDS = 200 };

typedef struct User {
    const Case *test_case;
    onnxrun_model *model;
    onnxrun_session *session;
    int number;
    bool good;
    atomic_bool cancellable;
} User;

static void *use_session(void *argument) {
    User *user = argument;
    const Case *test_case = user->test_case;
    user->good = true;
    for (int round = 0; round < ROUNDS; round++) {
        const DataSet *set = &test_case->sets[(user->number + round) % test_case->set_count];
        uint64_t digest = 0;
        onnxrun_status status = run_for_digest(user->model, user->session, set, &digest, NULL);
        if (round == 0) {
            atomic_store(&user->cancellable, false);
        }
        while (status == ONNXRUN_CANCELLED) {
            status = run_for_digest(user->model, user->session, set, &digest, NULL);
        }
        user->good &= status == ONNXRUN_OK && (digest == set->digest || !test_case->repeatable);
    }
    return NULL;
}

/* First runs are the ones to disturb: they plan, and derive the weights that all sessions share. */
static void cancel_first_runs(User *users) {
    for (bool waiting = true; waiting; usleep(CANCEL_MICROSECONDS)) {
        waiting = false;
        for (int index = 0; index < SESSION_COUNT; index += 2) {
            if (atomic_load(&users[index].cancellable)) {
                onnxrun_session_cancel(users[index].session);
                waiting = true;
            }
        }
    }
}

static bool check(const Case *test_case) {
    onnxrun_model *model = NULL;
    onnxrun_model_options model_options = case_options();
    bool good =
        onnxrun_model_load(test_case->model_path, &model_options, &model, NULL) == ONNXRUN_OK;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    User users[SESSION_COUNT] = {0};
    pthread_t threads[SESSION_COUNT];
    onnxrun_thread_pool *pool = NULL;
    onnxrun_thread_pool_options pool_options = {.size = sizeof pool_options, .threads = 3};
    good = good && onnxrun_thread_pool_create(&pool_options, &pool, NULL) == ONNXRUN_OK;
    int started = 0;
    while (good && started < SESSION_COUNT) {
        User *user = &users[started];
        *user = (User){.test_case = test_case, .model = model, .number = started};
        onnxrun_session_options options = {.size = sizeof options, .threads = 1 + started};
        if (started >= SESSION_COUNT / 2) {
            options = (onnxrun_session_options){.size = sizeof options, .thread_pool = pool};
        }
        atomic_store(&user->cancellable, true);
        good = onnxrun_session_create(model, &options, &user->session, NULL) == ONNXRUN_OK &&
               pthread_create(&threads[started], &attributes, use_session, user) == 0;
        started += good;
    }
    onnxrun_thread_pool_release(pool);
    if (good) {
        cancel_first_runs(users);
    }
    for (int index = 0; index < started; index++) {
        pthread_join(threads[index], NULL);
        good &= users[index].good;
        onnxrun_session_release(users[index].session);
    }
    pthread_attr_destroy(&attributes);
    onnxrun_model_release(model);
    if (!good) {
        printf("%s: a session failed or gave other bits\n", test_case->model_path);
    }
    return good;
}

int main(int count, char **arguments) { return check_cases(count, arguments, check); }
