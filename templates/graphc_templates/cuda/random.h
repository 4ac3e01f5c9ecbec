/* Random numbers: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and Box and Muller's normals. */

/* One half of the 128 bits that a key gives for the counter (low, high). */
INLINE int64_t philox_half(uint64_t key, uint64_t low, uint64_t high, int half) {
    uint32_t k0 = key, k1 = key >> 32, x0 = low, x1 = low >> 32, x2 = high, x3 = high >> 32;
    UNROLLED(round, 10) {
        uint64_t first = (uint64_t)x0 * 0xd2511f53, second = (uint64_t)x2 * 0xcd9e8d57;
        x0 = (second >> 32) ^ x1 ^ k0, x1 = second;
        x2 = (first >> 32) ^ x3 ^ k1, x3 = first;
        k0 += 0x9e3779b9, k1 += 0xbb67ae85;
    }
    return half ? (uint64_t)x3 << 32 | x2 : (uint64_t)x1 << 32 | x0;
}

#define philox(key, low, high, half) \
    each([](int64_t a, int64_t b, int64_t c) { return philox_half(a, b, c, half); }, key, low, high)

#define box_muller_$F(u, angle, half) \
    each([]($T a, $T b) { return ::sqrt(-2 * ::log(a)) * (half ? ::sin(b) : ::cos(b)); }, u, angle)
