/* BLAKE2b (RFC 7693) with 16 bytes of output, for many messages at once. */
#ifndef TFSHARD_BLAKE2B_H
#define TFSHARD_BLAKE2B_H

#include "ranges.h"

/* Writes two words for each range. `person` is the first word of the personalization. */
void blake2b_ranges(Ranges ranges, const uint8_t *source, uint64_t person, uint64_t *digests);

#endif
