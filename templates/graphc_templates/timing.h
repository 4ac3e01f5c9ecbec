/* The clock of `Compiled.profile`. Only the copy of a program that is built for it uses this. */

#include <time.h>
INLINE double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* A kernel's row of the table holds its seconds so far, its runs, and when the latest began. */
INLINE void start_timing(double *table, int kernel) {
    table[3 * kernel + 2] = seconds_now();
}

INLINE void stop_timing(double *table, int kernel) {
    table[3 * kernel] += seconds_now() - table[3 * kernel + 2];
    table[3 * kernel + 1] += 1;
}
