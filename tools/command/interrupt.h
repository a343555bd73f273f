/* Ctrl-C, a request to terminate, and --timeout. Each ends the process at once, wherever it is,
 * except while temporary files exist. */
#pragma once

#include <stdbool.h>

void interrupt_install(void);

/* Ends the process with status 1 after that time. Zero means never. */
void interrupt_after(double seconds);

/* Between these two, a first signal only becomes pending, and takes effect on release. */
void interrupt_hold(void);
void interrupt_release(void);
bool interrupt_is_pending(void);
