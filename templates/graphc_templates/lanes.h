/* Lanes, masks and conversions, and the way to the few instructions that C has no operator for.
 *
 * The intrinsics headers take longer to compile than most programs, so GCC on x86 is given its
 * builtins directly. Every use has a portable form, from which Clang, and GCC on Arm, find the
 * same instructions. Builtins are preferred to inline assembly because equal calls are merged. */

typedef uint32_t u32v __attribute__((vector_size(VECTOR_BYTES)));

typedef uint64_t u64v __attribute__((vector_size(VECTOR_BYTES)));

/* f(0, ...), f(1, ...) and so on, for each 64-bit lane. */
#if VECTOR_BYTES == 16
#define EACH_LANES64(f, ...) f(0, __VA_ARGS__), f(1, __VA_ARGS__)
#elif VECTOR_BYTES == 32
#define EACH_LANES64(f, ...) \
    f(0, __VA_ARGS__), f(1, __VA_ARGS__), f(2, __VA_ARGS__), f(3, __VA_ARGS__)
#else
#define EACH_LANES64(f, ...) \
    f(0, __VA_ARGS__), f(1, __VA_ARGS__), f(2, __VA_ARGS__), f(3, __VA_ARGS__), \
    f(4, __VA_ARGS__), f(5, __VA_ARGS__), f(6, __VA_ARGS__), f(7, __VA_ARGS__)
#endif

/* f(0, ...), f(1, ...) and so on, for each 32-bit lane. */
#if VECTOR_BYTES == 16
#define EACH_LANES32(f, ...) EACH_LANES64(f, __VA_ARGS__), f(2, __VA_ARGS__), f(3, __VA_ARGS__)
#elif VECTOR_BYTES == 32
#define EACH_LANES32(f, ...) EACH_LANES64(f, __VA_ARGS__), \
    f(4, __VA_ARGS__), f(5, __VA_ARGS__), f(6, __VA_ARGS__), f(7, __VA_ARGS__)
#else
#define EACH_LANES32(f, ...) EACH_LANES64(f, __VA_ARGS__), \
    f(8, __VA_ARGS__), f(9, __VA_ARGS__), f(10, __VA_ARGS__), f(11, __VA_ARGS__), \
    f(12, __VA_ARGS__), f(13, __VA_ARGS__), f(14, __VA_ARGS__), f(15, __VA_ARGS__)
#endif

/* Picks lanes by constant indices, which count through a and then through b. */
#ifdef __clang__
#define SHUFFLE_$V(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE_$V(a, b, ...) __builtin_shuffle(a, b, ($M){__VA_ARGS__})
#endif

#define SAME_IN_LANE(lane, value) value

#define CALL_IN_LANE(lane, function, x) function((x)[lane])

/* Applies a function of <math.h> to each lane. */
#define BY_LANE_f32v(function, x) ((f32v){EACH_LANES32(CALL_IN_LANE, __builtin_##function##f, x)})

/* Applies a function of <math.h> to each lane. */
#define BY_LANE_f64v(function, x) ((f64v){EACH_LANES64(CALL_IN_LANE, __builtin_##function, x)})

/* The width of GCC's x86 builtins that fit our vectors, or 0 if there are none. */
#if defined(__clang__)
#define X86_BITS 0
#elif VECTOR_BYTES == 64 && defined(__AVX512F__)
#define X86_BITS 512
#elif VECTOR_BYTES == 32 && defined(__AVX2__)
#define X86_BITS 256
#elif VECTOR_BYTES == 16 && defined(__SSE2__)
#define X86_BITS 128
#else
#define X86_BITS 0
#endif

/* An x86 instruction on floats. AVX-512 also takes a lane mask and a rounding mode. */
#if X86_BITS == 512
#define X86_f32v(name, ...) __builtin_ia32_##name##ps512_mask(__VA_ARGS__, -1, 4)
#elif X86_BITS == 256
#define X86_f32v(name, ...) __builtin_ia32_##name##ps256(__VA_ARGS__)
#else
#define X86_f32v(name, ...) __builtin_ia32_##name##ps(__VA_ARGS__)
#endif

/* An x86 instruction on doubles. AVX-512 also takes a lane mask and a rounding mode. */
#if X86_BITS == 512
#define X86_f64v(name, ...) __builtin_ia32_##name##pd512_mask(__VA_ARGS__, -1, 4)
#elif X86_BITS == 256
#define X86_f64v(name, ...) __builtin_ia32_##name##pd256(__VA_ARGS__)
#else
#define X86_f64v(name, ...) __builtin_ia32_##name##pd(__VA_ARGS__)
#endif

INLINE $V splat_$V($T value) {
    return ($V){EACH_$LANES(SAME_IN_LANE, value)};
}

INLINE $V select_$V($M mask, $V a, $V b) {
    return ($V)((mask & ($M)a) | (~mask & ($M)b));
}

/* Whether any lane of a mask is set. */
INLINE int any_$I($I mask) {
#if VECTOR_BYTES == 32 && defined(__AVX2__)
    return __builtin_ia32_movmskps256((f32v)mask) != 0;
#elif VECTOR_BYTES == 16 && defined(__SSE2__)
    return __builtin_ia32_movmskps((f32v)mask) != 0;
#elif X86_BITS == 512
    return __builtin_ia32_ptestmd512((i32v)mask, (i32v)mask, -1) != 0;
#else
    int64_t found = 0;
    for (int lane = 0; lane < LANES64; lane++) found |= ((i64v)mask)[lane];
    return found != 0;
#endif
}

/* As many lanes as a vector of 32-bit values, at twice the width. */
typedef $T doubled_$V __attribute__((vector_size(2 * VECTOR_BYTES)));

#define READ_LANE(lane, x) (x)[lane]

/* Converts the low half of a vector of 32-bit lanes to 64-bit lanes. */
#ifdef __OPTIMIZE__
#define WIDEN(to, doubled, x) \
    doubled wide = __builtin_convertvector(x, doubled); \
    return (to){EACH_LANES64(READ_LANE, wide)}
#else /* GCC 12 crashes on the above, from int32 to double with AVX-512 */
#define WIDEN(to, doubled, x) return (to){EACH_LANES64(READ_LANE, x)}
#endif

/* Converts 64-bit lanes to the low half of a vector of 32-bit lanes. The high half is a copy. */
#define NARROW(to, doubled, x) \
    doubled wide = {EACH_LANES64(READ_LANE, x), EACH_LANES64(READ_LANE, x)}; \
    return __builtin_convertvector(wide, to)

INLINE f32v to_f32v_from_i32v(i32v x) { return __builtin_convertvector(x, f32v); }

INLINE i32v to_i32v_from_f32v(f32v x) { return __builtin_convertvector(x, i32v); }

INLINE i64v to_i64v_from_f64v(f64v x) { return __builtin_convertvector(x, i64v); }

INLINE f64v to_f64v_from_i64v(i64v x) {
#if defined(__SSE2__) && !defined(__AVX512DQ__)
    /* There is no instruction, so each half of x is planted in the mantissa of a power of two. */
    f64v low = (f64v)((x & 0xffffffff) | (i64v)splat_f64v(0x1p52));
    f64v high = (f64v)((u64v)x >> 32 ^ (u64v)splat_f64v(0x1p84 + 0x1p63));
    return (high - (0x1p84 + 0x1p63 + 0x1p52)) + low;
#else
    return __builtin_convertvector(x, f64v);
#endif
}

INLINE f64v to_f64v_from_f32v(f32v x) { WIDEN(f64v, doubled_f64v, x); }

INLINE f64v to_f64v_from_i32v(i32v x) { WIDEN(f64v, doubled_f64v, x); }

INLINE i64v to_i64v_from_i32v(i32v x) { WIDEN(i64v, doubled_i64v, x); }

INLINE i64v to_i64v_from_f32v(f32v x) { return to_i64v_from_f64v(to_f64v_from_f32v(x)); }

INLINE f32v to_f32v_from_f64v(f64v x) { NARROW(f32v, doubled_f64v, x); }

INLINE f32v to_f32v_from_i64v(i64v x) { NARROW(f32v, doubled_i64v, x); }

INLINE i32v to_i32v_from_f64v(f64v x) { NARROW(i32v, doubled_f64v, x); }

#define EVEN_LANE(lane, unused) 2 * lane

INLINE i32v to_i32v_from_i64v(i64v x) {
    return SHUFFLE_i32v((i32v)x, (i32v)x, EACH_LANES32(EVEN_LANE, 0));
}
