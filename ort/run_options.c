/* A run's options, through which another thread can end it. */
#include <unistd.h>

#include "session.h"

enum { CANCEL_ATTEMPTS = 100, CANCEL_PAUSE_MICROSECONDS = 1000 };

struct OrtRunOptions {
    int verbosity, severity;
    char *tag;
    OrtKeyValuePairs configuration;
    pthread_mutex_t lock; /* for the rest */
    bool terminates;
    Runner *running;
};

static OrtStatus *create(OrtRunOptions **options) {
    TRY(check_allocated(*options = malloc(sizeof **options)));
    **options = (OrtRunOptions){.severity = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
    return NULL;
}

static void release(OrtRunOptions *options) {
    if (options) {
        pairs_clear(&options->configuration);
        free(options->tag);
        free(options);
    }
}

OrtStatus *run_options_enter(const OrtRunOptions *options, Runner *runner) {
    OrtRunOptions *shared = (OrtRunOptions *)options;
    if (!shared) {
        return NULL;
    }
    pthread_mutex_lock(&shared->lock);
    bool terminates = shared->terminates;
    if (!terminates) {
        runner->next = shared->running;
        shared->running = runner;
    }
    pthread_mutex_unlock(&shared->lock);
    return terminates ? fail(ORT_FAIL, "the run was cancelled: the terminate flag is set") : NULL;
}

void run_options_leave(const OrtRunOptions *options, Runner *runner) {
    OrtRunOptions *shared = (OrtRunOptions *)options;
    if (!shared) {
        return;
    }
    pthread_mutex_lock(&shared->lock);
    Runner **link = &shared->running;
    while (*link != runner) {
        link = &(*link)->next;
    }
    *link = runner->next;
    pthread_mutex_unlock(&shared->lock);
}

/* A cancellation reaches only a run in progress, and a runner that has entered may be just about to
 * start. So it is repeated until they have all left. */
static OrtStatus *set_terminate(OrtRunOptions *options) {
    pthread_mutex_lock(&options->lock);
    options->terminates = true;
    for (int attempt = 0; options->terminates && options->running && attempt < CANCEL_ATTEMPTS;
         attempt++) {
        for (Runner *runner = options->running; runner; runner = runner->next) {
            onnxrun_session_cancel(runner->session);
        }
        pthread_mutex_unlock(&options->lock);
        usleep(CANCEL_PAUSE_MICROSECONDS);
        pthread_mutex_lock(&options->lock);
    }
    pthread_mutex_unlock(&options->lock);
    return NULL;
}

static OrtStatus *unset_terminate(OrtRunOptions *options) {
    pthread_mutex_lock(&options->lock);
    options->terminates = false;
    pthread_mutex_unlock(&options->lock);
    return NULL;
}

static OrtStatus *set_verbosity(OrtRunOptions *options, int level) {
    options->verbosity = level;
    return NULL;
}

static OrtStatus *get_verbosity(const OrtRunOptions *options, int *level) {
    *level = options->verbosity;
    return NULL;
}

static OrtStatus *set_severity(OrtRunOptions *options, int level) {
    options->severity = level;
    return NULL;
}

static OrtStatus *get_severity(const OrtRunOptions *options, int *level) {
    *level = options->severity;
    return NULL;
}

static OrtStatus *set_tag(OrtRunOptions *options, const char *tag) {
    char *copy = strdup(tag ? tag : "");
    TRY(check_allocated(copy));
    free(options->tag);
    options->tag = copy;
    return NULL;
}

static OrtStatus *get_tag(const OrtRunOptions *options, const char **tag) {
    *tag = options->tag ? options->tag : "";
    return NULL;
}

static OrtStatus *add_entry(OrtRunOptions *options, const char *key, const char *value) {
    return pairs_set(&options->configuration, key, value);
}

static const char *get_entry(const OrtRunOptions *options, const char *key) {
    return pairs_find(&options->configuration, key);
}

const Row run_option_rows[] = {
    ROW(CreateRunOptions, create),
    ROW(ReleaseRunOptions, release),
    ROW(RunOptionsSetTerminate, set_terminate),
    ROW(RunOptionsUnsetTerminate, unset_terminate),
    ROW(RunOptionsSetRunLogVerbosityLevel, set_verbosity),
    ROW(RunOptionsGetRunLogVerbosityLevel, get_verbosity),
    ROW(RunOptionsSetRunLogSeverityLevel, set_severity),
    ROW(RunOptionsGetRunLogSeverityLevel, get_severity),
    ROW(RunOptionsSetRunTag, set_tag),
    ROW(RunOptionsGetRunTag, get_tag),
    ROW(AddRunConfigEntry, add_entry),
    ROW(GetRunConfigEntry, get_entry),
    {0},
};
