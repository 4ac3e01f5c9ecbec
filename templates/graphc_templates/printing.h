/* The line that `debug_print` writes to standard output. */

/* `form` is a float's significant digits, or else 'b', 'i' or 'u'. */
#include <stdio.h>
INLINE void print_number_$F($T x, int form) {
    if (x != x) printf("nan");
    else printf("%.*g", form, (double)x);
}

#include <stdio.h>
INLINE void print_number_$I($T x, int form) {
    unsigned long long bits = sizeof x == 4 ? (uint32_t)x : (uint64_t)x;
    if (form == 'b') printf(x ? "True" : "False");
    else if (form == 'u') printf("%llu", bits);
    else printf("%lld", (long long)x);
}

/* Copies `x` to `y`, and prints it. `spans` counts the elements of each axis with those after it.
 * Of more than `most` elements, it shows `ends` at each end. */
ROUTINE void print_array_$V(Call *call, $T *y, const $T *x, const uint8_t *label,
                            const int64_t *spans, int64_t length, int rank, int form, int most,
                            int ends) {
    (void)call;
    int64_t count = spans[0];
    int is_cut = count > most, is_flat = is_cut || !count, nested = is_flat ? 0 : rank;
    fwrite(label, 1, length, stdout);
    if (is_flat) printf("[");
    for (int64_t i = 0; i < count; i++) {
        if (i) printf(", ");
        if (is_cut && i == ends) printf("..., "), i = count - ends;
        for (int axis = 0; axis < nested; axis++)
            if (i % spans[axis] == 0) printf("[");
        print_number_$V(x[i], form);
        for (int axis = 0; axis < nested; axis++)
            if ((i + 1) % spans[axis] == 0) printf("]");
    }
    if (is_cut) printf("] of shape [");
    for (int axis = 0; is_cut && axis < rank; axis++)
        printf(axis ? ", %lld" : "%lld", (long long)(spans[axis] / spans[axis + 1]));
    printf(is_flat ? "]\n" : "\n");
    fflush(stdout);
    for (int64_t i = 0; i < count; i++) y[i] = x[i];
}
