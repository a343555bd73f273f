/* onnxrun test: runs cases and counts the verdicts.
 *
 * The cases run in a child process that shares its progress with this one. One that crashes, hangs
 * or exhausts the memory thus fails alone, and a new child goes on with the next. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command/actions.h"
#include "command/interrupt.h"
#include "command/runner.h"
#include "command/test/cases.h"
#include "formats/text.h"

typedef struct Progress {
    size_t done;
    size_t totals[VERDICT_COUNT];
    Outcome outcomes[];
} Progress;

typedef struct Tester {
    const Options *options;
    Cases cases;
    Progress *progress;
    bool is_on_terminal;
} Tester;

static void clear_status_line(const Tester *tester) {
    if (tester->is_on_terminal) {
        fputs("\r\033[K", stderr);
    }
}

static void record(Scope *scope, const Tester *tester, Verdict verdict, const char *reason) {
    static const char *const labels[] = {"PASS", "FAIL", "SKIP"};
    Progress *progress = tester->progress;
    Outcome *outcome = &progress->outcomes[progress->done];
    outcome->verdict = verdict;
    strncat(outcome->reason, reason, sizeof outcome->reason - 1);
    if (verdict == VERDICT_FAILED || tester->options->verbose) {
        clear_status_line(tester);
        printf("%s %s%s%s\n", labels[verdict],
               printable(scope, tester->cases.items[progress->done].name), *reason ? ": " : "",
               printable(scope, reason));
        fflush(stdout);
    }
    progress->totals[verdict]++;
    progress->done++;
}

static void run_next_case(Scope *scope, const Tester *tester) {
    Progress *progress = tester->progress;
    const Case *test = &tester->cases.items[progress->done];
    if (tester->is_on_terminal) {
        fprintf(stderr, "\r\033[K[%zu/%zu, %zu failed] %.50s", progress->done + 1,
                tester->cases.count, progress->totals[VERDICT_FAILED],
                printable(scope, test->name));
    }
    double start = clock_seconds();
    interrupt_after(tester->options->timeout);
    bool is_run = !test->known_failure || !test->known_failure->is_not_run;
    bool passed = is_run && case_check(scope, tester->options, test);
    interrupt_after(0);
    progress->outcomes[progress->done].seconds = clock_seconds() - start;
    if (!test->known_failure) {
        record(scope, tester, passed ? VERDICT_PASSED : VERDICT_FAILED,
               passed ? "" : scope->error.message);
    } else if (passed) {
        record(scope, tester, VERDICT_FAILED, "it passes now: take it off the known failures");
    } else {
        record(scope, tester, VERDICT_SKIPPED, test->known_failure->reason);
    }
}

static void work_as_child(const Tester *tester) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGALRM, SIG_DFL);
    while (tester->progress->done < tester->cases.count) {
        Scope scope = {.memory_limit = tester->options->session.memory_limit};
        run_next_case(&scope, tester);
        scope_end(&scope);
    }
    exit(EXIT_SUCCESS);
}

static const char *describe_end(Scope *scope, int status) {
    if (!WIFSIGNALED(status)) {
        return scope_format(scope, "the process ended with status %d", WEXITSTATUS(status));
    }
    return WTERMSIG(status) == SIGALRM
               ? "timed out"
               : scope_format(scope, "the process died: %s", strsignal(WTERMSIG(status)));
}

static bool run_all(Scope *scope, const Tester *tester) {
    int status = 0;
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, there would be no status to wait for */
    while (tester->progress->done < tester->cases.count) {
        pid_t child = fork();
        if (child == 0) {
            work_as_child(tester);
        }
        if (child < 0 || waitpid(child, &status, 0) < 0) {
            return scope_fail_system(scope, "cannot run a process");
        }
        if (tester->progress->done < tester->cases.count) {
            record(scope, tester, VERDICT_FAILED, describe_end(scope, status));
            status = 0;
        }
    }
    /* That is how a sanitizer reports a leak. */
    return status == 0 || scope_fail(scope, "after the last case, %s", describe_end(scope, status));
}

bool action_test(Scope *scope, const Options *options) {
    Tester tester = {options, .is_on_terminal = isatty(STDERR_FILENO)};
    REQUIRE(cases_collect(scope, options, &tester.cases));
    size_t size = sizeof(Progress) + tester.cases.count * sizeof(Outcome);
    tester.progress = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(tester.progress != MAP_FAILED || scope_fail(scope, "out of memory"));
    bool succeeded = run_all(scope, &tester);
    clear_status_line(&tester);
    const size_t *totals = tester.progress->totals;
    printf("%zu passed, %zu failed, %zu skipped\n", totals[VERDICT_PASSED], totals[VERDICT_FAILED],
           totals[VERDICT_SKIPPED]);
    if (options->junit_path) {
        succeeded &= junit_write(scope, options->junit_path, &tester.cases,
                                 tester.progress->outcomes, totals);
    }
    succeeded &= totals[VERDICT_FAILED] == 0;
    munmap(tester.progress, size);
    return succeeded;
}
