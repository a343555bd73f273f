/* The onnxrun command. It uses the library through its public header alone. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "command/actions.h"
#include "command/interrupt.h"
#include "command/print.h"

enum { EXIT_USAGE = 2 };

static bool act(Scope *scope, const Options *options) {
    static bool (*const actions[])(Scope *, const Options *) = {
        action_run, action_inspect, action_test, action_bench, action_ops};
    if (options->help) {
        options_print_help();
        return true;
    }
    if (options->version) {
        printf("onnxrun %s\n", onnxrun_version());
        return true;
    }
    scope->memory_limit = options->session.memory_limit;
    interrupt_install();
    if (options->action != ACTION_TEST) {
        interrupt_after(options->timeout);
    }
    return actions[options->action](scope, options);
}

static bool finish_printing(Scope *scope) {
    if (fflush(stdout) == 0 && !ferror(stdout)) {
        return true;
    }
    /* A reader that has left, as `head` does, needs no explanation. */
    if (errno != EPIPE) {
        print_notice(scope, "cannot write to standard output: %s", strerror(errno));
    }
    return false;
}

int main(int count, char **arguments) {
    Scope scope = {0};
    Options options;
    int status = EXIT_USAGE;
    if (options_parse(&scope, count, arguments, &options)) {
        bool succeeded = act(&scope, &options);
        status = finish_printing(&scope) && succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
        if (!succeeded && scope.error.message[0]) {
            print_notice(&scope, "%s", scope.error.message);
        }
    } else {
        print_notice(&scope, "%s (see onnxrun --help)", scope.error.message);
    }
    scope_end(&scope);
    return status;
}
