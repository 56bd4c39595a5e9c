/* CRC32C (Castagnoli), as TFRecord files use it. */
#ifndef TFSHARD_CRC32C_H
#define TFSHARD_CRC32C_H

#include <stddef.h>
#include <stdint.h>

/* Fills the tables. Call it once, before any other function here. */
void crc32c_init(void);

/* Returns the CRC of some bytes whose own is `crc`, followed by these. */
uint32_t crc32c_extend(uint32_t crc, const uint8_t *data, size_t size);

static inline uint32_t crc32c(const uint8_t *data, size_t size) {
    return crc32c_extend(0, data, size);
}

/* The form that records store. */
static inline uint32_t masked_crc32c(const uint8_t *data, size_t size) {
    uint32_t crc = crc32c(data, size);
    return (crc >> 15 | crc << 17) + 0xa282ead8u;
}

#endif
