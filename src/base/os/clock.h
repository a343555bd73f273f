/* Time, for profiles and deadlines. */
#pragma once

/* A monotonic clock. */
double os_seconds(void);

/* The same clock, several times cheaper to read, but up to 10 ms behind. */
double os_rough_seconds(void);
