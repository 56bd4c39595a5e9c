/* Reads what decoding needs of a Parquet footer, and of a page's header. */
#ifndef TFSHARD_PARQUET_METADATA_H
#define TFSHARD_PARQUET_METADATA_H

#include "buffer.h"

/* The numbers are those of parquet.thrift. */
enum { CODEC_NONE = 0, CODEC_SNAPPY = 1, CODEC_GZIP = 2, CODEC_ZSTD = 6 };
enum { PHYSICAL_BYTE_ARRAY = 6 };
enum { PAGE_DATA = 0, PAGE_DICTIONARY = 2, PAGE_DATA_V2 = 3 };
enum {
    ENCODING_PLAIN = 0,
    ENCODING_PLAIN_DICTIONARY = 2,
    ENCODING_RLE = 3,
    ENCODING_BIT_PACKED = 4,
    ENCODING_RLE_DICTIONARY = 8,
};

/* One leaf of one row group. The same fields as in codec/parquet_pages.py. */
typedef struct {
    uint64_t start, size; /* in the file */
    uint64_t rows, values;
    uint64_t physical_type, codec;
    uint64_t is_decodable; /* it is in this file, not encrypted, and in forms that are known here */
    uint64_t repetition_levels, definition_levels; /* that its statistics count; 0 without any */
} Chunk;

typedef struct {
    Cursor before_rows, after_rows; /* the bytes around those that count and list the rows */
    size_t leaves;
    Buffer groups; /* two uint64 for each row group: its rows, and its bytes uncompressed */
    Buffer chunks; /* for each row group that was asked for and has rows, a Chunk for each leaf */
} Footer;

/* Asks for the row groups `first` to `stop`. False if the bytes are malformed or memory runs out.
 * Start with {0}; the Buffers are the caller's to free either way. */
bool footer_parse(Cursor bytes, size_t first, size_t stop, Footer *footer);

/* Returns the fewest bytes that a least or greatest value has in one leaf's statistics: SIZE_MAX
 * if there is none, and 0 if the footer is malformed. */
size_t footer_shortest_bound(Cursor bytes, size_t leaf);

typedef struct {
    uint64_t type;
    size_t stored_size, size; /* of the body: in the file, and once it is decompressed */
    int64_t crc;              /* -1 if it has none */
    size_t values;
    uint64_t encoding;
    bool has_rle_definitions, has_rle_repetitions;
    bool is_compressed;
    size_t repetitions_size, definitions_size; /* of PAGE_DATA_V2, which never compresses them */
} PageHeader;

/* Moves past a header. False if it is malformed, cut short, or of another type of page. */
bool page_header_parse(Cursor *bytes, PageHeader *header);

#endif
