/* Reads the pages of a Parquet file into memory, decompressed.
 *
 * Each function returns false where the file is damaged or cannot be read, or memory runs out. */
#ifndef TFSHARD_PARQUET_PAGES_H
#define TFSHARD_PARQUET_PAGES_H

#include "parquet_metadata.h"

/* Where one page after another is kept. Start with {0}. */
typedef struct {
    Buffer own;
    void *loan; /* what the PageFile's owner needs to take back the memory that it has lent */
} PageMemory;

typedef struct PageFile {
    int descriptor;
    uint64_t size;
    Buffer window; /* the bytes that were read last */
    uint64_t window_start;
    /* The owner has a pool for large pages, and the codecs and the CRC that the core lacks. Both
     * functions end the earlier loan, and return NULL if they fail. `unpack` reads the page whose
     * body is at `start`, checks its CRC, and decompresses what follows its levels. */
    uint8_t *(*allocate)(struct PageFile *file, void **loan, size_t size);
    const uint8_t *(*unpack)(struct PageFile *file, void **loan, uint64_t codec, uint64_t start,
                             const PageHeader *header);
} PageFile;

static inline size_t levels_size(const PageHeader *header) {
    return header->repetitions_size + header->definitions_size;
}

bool page_file_read(const PageFile *file, uint64_t start, uint8_t *out, size_t size);

/* Reads the header at `position`, and moves to its body, which must end by `stop`. */
bool page_read_header(PageFile *file, uint64_t *position, uint64_t stop, PageHeader *header);

/* Reads the body at `start`, without the levels of a PAGE_DATA_V2. */
bool page_read_body(PageFile *file, uint64_t codec, uint64_t start, const PageHeader *header,
                    PageMemory *memory, Cursor *body);

#endif
