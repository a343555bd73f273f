/* The results of `test` as JUnit XML, which CI services display. */
#include <stdlib.h>

#include "command/files/staging.h"
#include "command/test/cases.h"
#include "formats/text.h"

bool junit_write(Scope *scope, const char *path, const Cases *cases, const Outcome *outcomes,
                 const size_t *totals) {
    char *text = NULL;
    size_t length = 0;
    FILE *xml = open_memstream(&text, &length);
    REQUIRE(xml || scope_fail_system(scope, path));
    fprintf(xml,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
            "<testsuite name=\"onnxrun\" tests=\"%zu\" failures=\"%zu\" skipped=\"%zu\">\n",
            cases->count, totals[VERDICT_FAILED], totals[VERDICT_SKIPPED]);
    for (size_t index = 0; index < cases->count; index++) {
        const Outcome *outcome = &outcomes[index];
        fprintf(xml, "  <testcase classname=\"%s\" name=\"%s\" time=\"%.6f\">",
                text_for(scope, cases->items[index].group, MEDIUM_XML),
                text_for(scope, cases->items[index].name, MEDIUM_XML), outcome->seconds);
        if (outcome->verdict != VERDICT_PASSED) {
            fprintf(xml, "<%s message=\"%s\"/>",
                    outcome->verdict == VERDICT_FAILED ? "failure" : "skipped",
                    text_for(scope, outcome->reason, MEDIUM_XML));
        }
        fputs("</testcase>\n", xml);
    }
    fputs("</testsuite>\n</testsuites>\n", xml);
    REQUIRE(fclose(xml) == 0 || scope_fail_system(scope, path));
    return write_whole_file(scope, path, scope_adopt(scope, text, free));
}
