/* CRC32C by carry-less multiplication. crc32c.c includes this once for each width of vector, with:
 *
 *   FOLD      the function's name          VECTOR    the type of a vector
 *   TARGET    the function's instructions  MULTIPLY  the carry-less multiplication
 *   WIDTH     the index into `factors`
 *
 * A CRC is the data's remainder by a polynomial P. So any 16 bytes may be replaced by zeros, if
 * their product with x^8n mod P is added to the 16 bytes that lie n further on. That is a fold.
 * Likewise any bytes may be replaced by zeros if their CRC is added to the four that follow them.
 *
 * The multiplier and the CRC instruction are separate parts of the processor, and on many the first
 * is no quicker than the second. To use both, the data is cut into units: LEAD_BYTES for the
 * instruction, then a vector. Four sums take turns, so that none waits for its last product. */

/* Returns a unit as one vector. `state` is that of the CRC before it. */
#define UNIT(state, at)                                      \
    ({                                                       \
        VECTOR vector;                                       \
        memcpy(&vector, (at) + LEAD_BYTES, sizeof vector);   \
        vector ^ (VECTOR){(long long)four_words(state, at)}; \
    })
#define MOVED(sum, by) (MULTIPLY(sum, by, 0x00) ^ MULTIPLY(sum, by, 0x11))

/* Returns the state after `size` bytes, which must be at least four units. */
TARGET static uint32_t FOLD(State state, const uint8_t *at, size_t size) {
    const size_t unit = LEAD_BYTES + sizeof(VECTOR);
    VECTOR by_one, by_four, sums[4];
    memcpy(&by_one, factors[WIDTH].by_one, sizeof by_one);
    memcpy(&by_four, factors[WIDTH].by_four, sizeof by_four);

    for (size_t i = 0; i < 4; i++) sums[i] = UNIT(i ? 0 : state, at + i * unit);
    for (at += 4 * unit, size -= 4 * unit; size >= 4 * unit; at += 4 * unit, size -= 4 * unit)
        for (size_t i = 0; i < 4; i++) sums[i] = MOVED(sums[i], by_four) ^ UNIT(0, at + i * unit);

    VECTOR sum = sums[0];
    for (size_t i = 1; i < 4; i++) sum = MOVED(sum, by_one) ^ sums[i];
    for (; size >= unit; at += unit, size -= unit) sum = MOVED(sum, by_one) ^ UNIT(0, at);

    /* Only zeros are left before the sum, and they leave a state of 0 as it is. */
    state = 0;
    for (size_t i = 0; i < sizeof sum / 8; i++) state = hardware_word(state, (uint64_t)sum[i]);
    return serial_update(state, at, size);
}

#undef UNIT
#undef MOVED
#undef FOLD
#undef TARGET
#undef WIDTH
#undef VECTOR
#undef MULTIPLY
