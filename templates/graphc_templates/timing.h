/* The clock of `Compiled.profile`. Only the copy of a program that is built for it uses this. */

#include <time.h>
INLINE double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* A kernel's row of the table holds its seconds so far, its runs, those in which this thread met
 * subnormals, and when the latest began. */
INLINE void start_timing(double *table, int kernel) {
    has_met_subnormals();
    table[4 * kernel + 3] = seconds_now();
}

INLINE void stop_timing(double *table, int kernel) {
    table[4 * kernel] += seconds_now() - table[4 * kernel + 3];
    table[4 * kernel + 1] += 1;
    table[4 * kernel + 2] += has_met_subnormals();
}
