/* A fuzz target for the core's walk of a tar archive. An input is two bytes, then an archive.
 *
 * The first byte gives the limit, in blocks. The second has the flags below. Each archive is walked
 * as a file and through windows that have no byte to spare, and both must find the same. */
#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tar_samples.h"

/* As in tar_seeds.py. */
enum { MENDS_CHECKSUMS = 1, NEEDS_DATA = 2, HAS_LIMIT = 4 };

#define CHECK(condition) ((condition) ? (void)0 : abort())

typedef struct {
    TarStatus status;
    int64_t position;
    uint64_t digest;
} Outcome;

/* Without it, nearly every change to a header would end at its checksum. */
static void mend_checksums(uint8_t *data, size_t size) {
    for (uint8_t *block = data; size >= TAR_BLOCK; block += TAR_BLOCK, size -= TAR_BLOCK) {
        if (block[155] != ' ') continue;
        memset(block + 148, ' ', 8);
        unsigned sum = 0;
        for (size_t i = 0; i < TAR_BLOCK; i++) sum += block[i];
        snprintf((char *)block + 148, 7, "%06o", sum & 0777777);
    }
}

static TarPlace step(TarInput *input, TarPlace place, Buffer *key, const uint8_t *flags,
                     Outcome *outcome) {
    TarWalk walk = {.place = place, .key = *key, .needs_data = flags[1] & NEEDS_DATA,
                    .limit = flags[1] & HAS_LIMIT ? flags[0] % 8 * TAR_BLOCK : TAR_MOST_BYTES};
    outcome->status = tar_walk(&walk, input);
    outcome->position = walk.place.position;
    CHECK(walk.place.position >= place.position);
    size_t key_bytes = 0;
    for (size_t i = 0; i < walk.members.size / sizeof(TarMember); i++) {
        TarMember member = ((const TarMember *)walk.members.data)[i];
        CHECK(member.data > place.position && member.size >= 0);
        CHECK(member.data + member.size <= walk.place.position);
        CHECK(walk.place.position <= input->size && (size_t)member.field < walk.field_count);
        key_bytes += (size_t)member.key_size;
        outcome->digest = outcome->digest * 31 + (uint64_t)(member.data + member.key_size);
    }
    CHECK(key_bytes == walk.keys.size);
    CHECK(walk.field_offsets[walk.field_count] == walk.fields.size);
    *key = walk.key, walk.key = (Buffer){0};
    tar_walk_free(&walk);
    return walk.place;
}

static Outcome walk_file(const uint8_t *data, size_t size, const uint8_t *flags) {
    static FILE *file;
    if (!file) CHECK(file = tmpfile());
    CHECK(pwrite(fileno(file), data, size, 0) == (ssize_t)size);
    TarInput input = {.fd = fileno(file), .size = (int64_t)size};
    Outcome outcome = {0};
    Buffer key = {0};
    step(&input, (TarPlace){0}, &key, flags, &outcome);
    free(key.data);
    free(input.read_ahead.data);
    return outcome;
}

static Outcome walk_windows(const uint8_t *data, size_t size, const uint8_t *flags) {
    Outcome outcome = {0};
    Buffer key = {0};
    TarPlace place = {0};
    int64_t stop = 0;
    do {
        size_t held = (size_t)(stop - place.position);
        uint8_t *window = memcpy(malloc(held ? held : 1), data + place.position, held);
        TarInput input = {-1, (int64_t)size, cursor_over(window, held), place.position};
        place = step(&input, place, &key, flags, &outcome);
        CHECK(outcome.status != TAR_NEEDS_BYTES || input.wanted > stop);
        stop = input.wanted;
        free(window);
    } while (outcome.status == TAR_NEEDS_BYTES);
    free(key.data);
    return outcome;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
    if (size < 3) return 0;
    size -= 2;
    uint8_t *data = memcpy(malloc(size), input + 2, size);
    if (input[1] & MENDS_CHECKSUMS) mend_checksums(data, size);
    CHECK(tar_find_header(cursor_over(data, size)) < (int64_t)size);
    Outcome one = walk_file(data, size, input), other = walk_windows(data, size, input);
    CHECK(one.status == other.status && one.position == other.position);
    CHECK(one.digest == other.digest);
    free(data);
    return 0;
}
