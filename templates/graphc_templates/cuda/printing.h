/* The line that `debug_print` writes, by the first thread of one block. See `../printing.h`. */

#include <stdio.h>
template <class T> INLINE void print_number(T x, int form) {
    if (form == 'b') printf(x ? "True" : "False");
    else if (form == 'u') printf("%llu", (unsigned long long)(typename Kind<T>::Wrapping)x);
    else if (form == 'i') printf("%lld", (long long)x);
    else if (x != x) printf("nan");
    else printf(form == 4 ? "%.4g" : form == 7 ? "%.7g" : "%.8g", (double)x); /* it has no `*` */
}

template <class T>
__device__ void print_block(T *y, const T *x, const uint8_t *label, const int64_t *spans,
                            int64_t length, int rank, int form, int most, int ends) {
    int64_t count = spans[0];
    if (threadIdx.x == 0) {
        int is_cut = count > most, is_flat = is_cut || !count, nested = is_flat ? 0 : rank;
        for (int64_t i = 0; i < length; i++) printf("%c", label[i]);
        if (is_flat) printf("[");
        for (int64_t i = 0; i < count; i++) {
            if (i) printf(", ");
            if (is_cut && i == ends) printf("..., "), i = count - ends;
            for (int axis = 0; axis < nested; axis++)
                if (i % spans[axis] == 0) printf("[");
            print_number(x[i], form);
            for (int axis = 0; axis < nested; axis++)
                if ((i + 1) % spans[axis] == 0) printf("]");
        }
        if (is_cut) printf("] of shape [");
        for (int axis = 0; is_cut && axis < rank; axis++)
            printf(axis ? ", %lld" : "%lld", (long long)(spans[axis] / spans[axis + 1]));
        printf(is_flat ? "]\n" : "\n");
    }
    FOR_ELEMENTS(i, count) y[i] = x[i];
    __syncthreads();
}

#define print_array_$V(call, ...) print_block<$T>(__VA_ARGS__)
