/* Random numbers: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and Box and Muller's normals.
 *
 * Each 32-bit word of the generator is the low half of a 64-bit lane, where one instruction gives
 * its whole product. Nothing reads the high halves, so they are never cleared. */

/* The 64-bit product of each lane's low half and a factor. */
INLINE u64v wide_product(u64v x, uint32_t factor) {
    u64v factors = (u64v)splat_i64v(factor);
#if X86_BITS == 512
    typedef long long Products __attribute__((vector_size(VECTOR_BYTES)));
    return (u64v)__builtin_ia32_pmuludq512_mask((i32v)x, (i32v)factors, (Products){0}, -1);
#elif X86_BITS == 256
    return (u64v)__builtin_ia32_pmuludq256((i32v)x, (i32v)factors);
#elif X86_BITS == 128
    return (u64v)__builtin_ia32_pmuludq128((i32v)x, (i32v)factors);
#else
    return (x & 0xffffffff) * factors;
#endif
}

/* One half of the 128 bits that a key gives for the counter (low, high). */
MATHS i64v philox(i64v key, i64v low, i64v high, int half) {
    u64v k0 = (u64v)key, x0 = (u64v)low, x2 = (u64v)high;
    u64v k1 = k0 >> 32, x1 = x0 >> 32, x3 = x2 >> 32;
    UNROLL for (int round = 0; round < 10; round++) {
        u64v first = wide_product(x0, 0xd2511f53), second = wide_product(x2, 0xcd9e8d57);
        x0 = (second >> 32) ^ x1 ^ k0, x1 = second;
        x2 = (first >> 32) ^ x3 ^ k1, x3 = first;
        k0 += 0x9e3779b9, k1 += 0xbb67ae85;
    }
    return (i64v)(half ? (x2 & 0xffffffff) | x3 << 32 : (x0 & 0xffffffff) | x1 << 32);
}

/* sqrt(-2 log u) times the angle's cosine, or for the second half its sine. No argument is
 * special: u is a normal number up to 1, and the angle is from 0 to 2 pi. */
MATHS $F box_muller_$F($F u, $F angle, int half) {
    factored_$F factored = factor_normal_$F(u);
    $F radius = sqrt_$F(-2 * muladd_$F(factored.k, LN2_$F, log_near_one_$F(factored.f)));
    rotation_$F turn = rotation_of_$F(angle);
    $U quadrant = half ? turn.quadrant : turn.quadrant + 1;
    $F size = select_by_sign_$F(quadrant_bit_$F(quadrant, 0), turn.cosine, turn.sine);
    return radius * flip_sign_$F(size, quadrant_bit_$F(quadrant, 1));
}
