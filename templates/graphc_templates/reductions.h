/* Joining lanes and tasks, and sums that keep what rounding loses (Neumaier 1974). */

typedef enum { ADD, MULTIPLY, MAXIMUM, MINIMUM } Join;

INLINE $V join_$V(Join join, $V a, $V b) {
    if (join == ADD) return a + b;
    if (join == MULTIPLY) return a * b;
    return join == MAXIMUM ? maximum_$V(a, b) : minimum_$V(a, b);
}

#define PARTNER(lane, distance) (lane ^ (distance))

#define JOIN_PARTNERS_$V(join, x, distance) \
    if (distance < $LANES) \
        x = join_$V(join, x, SHUFFLE_$V(x, x, EACH_$LANES(PARTNER, distance % $LANES)));

/* The join of all lanes, in each of them. */
INLINE $V across_$V(Join join, $V x) {
    JOIN_PARTNERS_$V(join, x, 8) JOIN_PARTNERS_$V(join, x, 4)
    JOIN_PARTNERS_$V(join, x, 2) JOIN_PARTNERS_$V(join, x, 1)
    return x;
}

/* A sum with its error given back. The error of an infinite sum is NaN, and is left out. */
INLINE $V settled_$V($V sum, $V error) {
    return select_$V(($M)(error == error), sum + error, sum);
}

/* Where a kernel's tasks have left their partial results, `stride` bytes apart. */
typedef struct {
    const char *start;
    int64_t stride;
    int tasks;
} Partials;

/* Joins the partial results at `offset`, always in the same order. A sum's errors are at `errors`,
 * unless that is 0. */
ROUTINE void join_tasks_$V(Join join, $T *result, int64_t count, const Partials *partials,
                           int64_t offset, int64_t errors) {
    FOR_PADDED_VECTORS(i, 0, count, $LANES, {
        $V total = {0};
        for (int task = 0; task < partials->tasks; task++) {
            const char *own = partials->start + task * partials->stride;
            $V part = load_$V((const $T *)(own + offset) + i, $LANES);
            if (errors) part = settled_$V(part, load_$V((const $T *)(own + errors) + i, $LANES));
            total = task == 0 ? part : join_$V(join, total, part);
        }
        if (count == 1) *result = total[0];
        else store_$V(result + i, lanes, total);
    })
}

/* The buffers that this and the next routines take are padded to whole vectors. */
INLINE void fill_$V($T *array, int64_t count, $T value) {
    for (int64_t i = 0; i < count; i += $LANES) store_$V(array + i, $LANES, splat_$V(value));
}

ROUTINE void start_add_$V($T *array, int64_t count) {
    fill_$V(array, count, 0);
}

ROUTINE void start_multiply_$V($T *array, int64_t count) {
    fill_$V(array, count, 1);
}

ROUTINE void start_maximum_$F($T *array, int64_t count) {
    fill_$F(array, count, -INFINITY_$F);
}

ROUTINE void start_minimum_$F($T *array, int64_t count) {
    fill_$F(array, count, INFINITY_$F);
}

ROUTINE void start_maximum_$I($T *array, int64_t count) {
    fill_$I(array, count, sizeof($T) == 4 ? INT32_MIN : ($T)INT64_MIN);
}

ROUTINE void start_minimum_$I($T *array, int64_t count) {
    fill_$I(array, count, sizeof($T) == 4 ? INT32_MAX : ($T)INT64_MAX);
}

/* What rounding lost when `sum` was formed from a and b. */
#define LOST(sum, a, b) ((a - (sum - (sum - a))) + (b - (sum - a)))

INLINE void add_exactly_$F($T *total, $T *error, $T x) {
    $T old = *total, sum = old + x;
    *total = sum, *error += LOST(sum, old, x);
}

INLINE void add_lanes_exactly_$F($T *total, $T *error, int64_t stride, int lanes, $F x) {
    if (stride == 1) {
        $F old = load_$F(total, lanes), sum = old + x;
        store_$F(total, lanes, sum);
        store_$F(error, lanes, load_$F(error, lanes) + LOST(sum, old, x));
    } else {
        for (int lane = 0; lane < lanes; lane++)
            add_exactly_$F(total + lane * stride, error + lane * stride, x[lane]);
    }
}

ROUTINE void add_run_$F($T *total, $T *error, const $T *run, int64_t count) {
    for (int64_t i = 0; i < count; i += $LANES)
        add_lanes_exactly_$F(total + i, error + i, 1, $LANES, load_$F(run + i, $LANES));
}

ROUTINE void settle_$F($T *total, const $T *error, int64_t count) {
    for (int64_t i = 0; i < count; i += $LANES)
        store_$F(total + i, $LANES, settled_$F(load_$F(total + i, $LANES), load_$F(error + i, $LANES)));
}
