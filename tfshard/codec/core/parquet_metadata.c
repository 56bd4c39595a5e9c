#include "parquet_metadata.h"

#include "thrift.h"

/* Each `case` is the id of a field in parquet.thrift. */

static uint64_t fields_to(unsigned last) { return FIELD_BIT(last + 1) - 2; }

/* Skips a list of structs that start with `count` required fields of these types. They are not
 * needed here, but a footer that lacks one is damaged. */
static void skip_structs(Thrift *thrift, unsigned type, unsigned count, const unsigned *types) {
    for (size_t left = thrift_list(thrift, type, THRIFT_STRUCT); left && !thrift->failed; left--) {
        for (ThriftField field = {0}; thrift_next(thrift, &field, fields_to(count));) {
            unsigned found = field.type == THRIFT_FALSE ? THRIFT_TRUE : field.type;
            thrift_require(thrift, field.id > count || found == types[field.id - 1]);
            thrift_skip(thrift, field.type);
        }
    }
}

static const unsigned KEY_VALUE[] = {THRIFT_BINARY};
static const unsigned ENCODING_STATISTICS[] = {THRIFT_I32, THRIFT_I32, THRIFT_I32};
static const unsigned SORTING_COLUMN[] = {THRIFT_I32, THRIFT_TRUE, THRIFT_TRUE};

static void skip_names(Thrift *thrift, unsigned type) {
    for (size_t left = thrift_list(thrift, type, THRIFT_BINARY); left; left--)
        thrift_skip(thrift, THRIFT_BINARY);
}

static bool has_decodable_encodings(Thrift *thrift, unsigned type) {
    bool decodable = true;
    for (size_t left = thrift_list(thrift, type, THRIFT_I32); left; left--) {
        uint64_t encoding = thrift_count(thrift, THRIFT_I32, THRIFT_I32);
        decodable &= encoding <= ENCODING_BIT_PACKED || encoding == ENCODING_RLE_DICTIONARY;
    }
    return decodable;
}

static bool is_known_codec(uint64_t codec) { return codec <= CODEC_GZIP || codec == CODEC_ZSTD; }

static void read_size_statistics(Thrift *thrift, Chunk *chunk) {
    for (ThriftField field = {0}; thrift_next(thrift, &field, 0);) {
        Thrift ahead = *thrift;
        switch (field.id) {
        case 1: chunk->is_decodable &= chunk->physical_type == PHYSICAL_BYTE_ARRAY; break;
        case 2: chunk->repetition_levels = thrift_list(&ahead, field.type, THRIFT_I64); break;
        case 3: chunk->definition_levels = thrift_list(&ahead, field.type, THRIFT_I64); break;
        }
        thrift_require(thrift, !ahead.failed);
        thrift_skip(thrift, field.type);
    }
}

static void read_column_metadata(Thrift *thrift, Chunk *chunk) {
    for (ThriftField field = {0}; thrift_next(thrift, &field, fields_to(7) | FIELD_BIT(9));) {
        switch (field.id) {
        case 1: chunk->physical_type = thrift_count(thrift, field.type, THRIFT_I32); break;
        case 2: chunk->is_decodable = has_decodable_encodings(thrift, field.type); break;
        case 3: skip_names(thrift, field.type); break;
        case 4: chunk->codec = thrift_count(thrift, field.type, THRIFT_I32); break;
        case 5: chunk->values = thrift_count(thrift, field.type, THRIFT_I64); break;
        case 6: thrift_count(thrift, field.type, THRIFT_I64); break;
        case 7: chunk->size = thrift_count(thrift, field.type, THRIFT_I64); break;
        case 8: skip_structs(thrift, field.type, 1, KEY_VALUE); break;
        case 9: chunk->start = thrift_count(thrift, field.type, THRIFT_I64); break;
        case 11: { /* Some writers give 0 for "no dictionary". */
            uint64_t dictionary = thrift_count(thrift, field.type, THRIFT_I64);
            if (dictionary && dictionary < chunk->start) chunk->start = dictionary;
            break;
        }
        case 13: skip_structs(thrift, field.type, 3, ENCODING_STATISTICS); break;
        case 16:
            thrift_require(thrift, field.type == THRIFT_STRUCT);
            read_size_statistics(thrift, chunk);
            break;
        default: thrift_skip(thrift, field.type);
        }
    }
    chunk->is_decodable &= is_known_codec(chunk->codec);
}

static Chunk read_chunk(Thrift *thrift) {
    Chunk chunk = {0};
    ThriftField field = {0};
    while (thrift_next(thrift, &field, FIELD_BIT(2))) {
        if (field.id == 3 && field.type == THRIFT_STRUCT) read_column_metadata(thrift, &chunk);
        else if (field.id == 2) thrift_integer(thrift, field.type, THRIFT_I64);
        else thrift_skip(thrift, field.type);
    }
    const uint64_t elsewhere = FIELD_BIT(1), encrypted = FIELD_BIT(8) | FIELD_BIT(9);
    if (field.seen & (elsewhere | encrypted)) chunk.is_decodable = false;
    return chunk;
}

static void add_bytes(Thrift *thrift, Buffer *buffer, const void *bytes, size_t size) {
    thrift_require(thrift, buffer_add(buffer, cursor_over(bytes, size)));
}

static void read_row_group(Thrift *thrift, Footer *footer, bool is_wanted) {
    size_t before = footer->chunks.size, leaves = 0;
    uint64_t rows = 0, size = 0;
    for (ThriftField field = {0}; thrift_next(thrift, &field, fields_to(3));) {
        switch (field.id) {
        case 1:
            leaves = thrift_list(thrift, field.type, THRIFT_STRUCT);
            for (size_t i = 0; i < leaves && !thrift->failed; i++) {
                Chunk chunk = read_chunk(thrift);
                add_bytes(thrift, &footer->chunks, &chunk, sizeof chunk);
            }
            break;
        case 2: size = thrift_count(thrift, field.type, THRIFT_I64); break;
        case 3: rows = thrift_count(thrift, field.type, THRIFT_I64); break;
        case 4: skip_structs(thrift, field.type, 3, SORTING_COLUMN); break;
        default: thrift_skip(thrift, field.type);
        }
    }
    if (!thrift_require(thrift, leaves && (!footer->leaves || leaves == footer->leaves))) return;
    footer->leaves = leaves;
    add_bytes(thrift, &footer->groups, (uint64_t[]){rows, size}, 2 * sizeof(uint64_t));
    for (size_t i = 0; i < leaves; i++) ((Chunk *)(footer->chunks.data + before))[i].rows = rows;
    if (!rows || !is_wanted) footer->chunks.size = before;
}

bool footer_parse(Cursor bytes, size_t first, size_t stop, Footer *footer) {
    Thrift thrift = {bytes, false};
    for (ThriftField field = {0}; thrift_next(&thrift, &field, fields_to(4));) {
        if (field.id == 3) {
            thrift_count(&thrift, field.type, THRIFT_I64);
        } else if (field.id == 4) {
            size_t groups = thrift_list(&thrift, field.type, THRIFT_STRUCT);
            for (size_t i = 0; i < groups && !thrift.failed; i++)
                read_row_group(&thrift, footer, i >= first && i < stop);
            footer->after_rows = thrift.bytes;
        } else {
            thrift_require(&thrift, field.id != 8); /* it names a way of encrypting */
            thrift_skip(&thrift, field.type);
            if (field.id == 2) footer->before_rows = (Cursor){bytes.at, thrift.bytes.at};
        }
    }
    return !thrift.failed;
}

/* Reads a struct on the way from the footer to a leaf's statistics, `depth` steps along it. */
static void find_bounds(Thrift *thrift, size_t depth, size_t leaf, size_t *shortest) {
    enum { FOOTER, ROW_GROUP, CHUNK, COLUMN_METADATA, STATISTICS };
    static const int64_t NEXT_FIELD[STATISTICS] = {4, 1, 3, 12};
    for (ThriftField field = {0}; thrift_next(thrift, &field, 0);) {
        if (depth == STATISTICS && field.type == THRIFT_BINARY) { /* only bounds have that type */
            Cursor bound = thrift->bytes;
            thrift_require(thrift, cursor_delimited(&thrift->bytes, &bound));
            if (cursor_left(bound) < *shortest) *shortest = cursor_left(bound);
        } else if (depth == STATISTICS || field.id != NEXT_FIELD[depth]) {
            thrift_skip(thrift, field.type);
        } else if (depth <= ROW_GROUP) {
            size_t count = thrift_list(thrift, field.type, THRIFT_STRUCT);
            for (size_t i = 0; i < count && !thrift->failed; i++) {
                if (depth == FOOTER || i == leaf) find_bounds(thrift, depth + 1, leaf, shortest);
                else thrift_skip(thrift, THRIFT_STRUCT);
            }
        } else if (thrift_require(thrift, field.type == THRIFT_STRUCT)) {
            find_bounds(thrift, depth + 1, leaf, shortest);
        }
    }
}

size_t footer_shortest_bound(Cursor bytes, size_t leaf) {
    Thrift thrift = {bytes, false};
    size_t shortest = SIZE_MAX;
    find_bounds(&thrift, 0, leaf, &shortest);
    return thrift.failed ? 0 : shortest;
}

static size_t read_size(Thrift *thrift, ThriftField field) {
    return (size_t)thrift_count(thrift, field.type, THRIFT_I32);
}

static void read_data_header(Thrift *thrift, PageHeader *header) {
    for (ThriftField field = {0}; thrift_next(thrift, &field, fields_to(4));) {
        switch (field.id) {
        case 1: header->values = read_size(thrift, field); break;
        case 2: header->encoding = read_size(thrift, field); break;
        case 3: header->has_rle_definitions = read_size(thrift, field) == ENCODING_RLE; break;
        case 4: header->has_rle_repetitions = read_size(thrift, field) == ENCODING_RLE; break;
        default: thrift_skip(thrift, field.type);
        }
    }
}

static void read_dictionary_header(Thrift *thrift, PageHeader *header) {
    for (ThriftField field = {0}; thrift_next(thrift, &field, fields_to(2));) {
        switch (field.id) {
        case 1: header->values = read_size(thrift, field); break;
        case 2: header->encoding = read_size(thrift, field); break;
        default: thrift_skip(thrift, field.type);
        }
    }
}

static void read_data_header_v2(Thrift *thrift, PageHeader *header) {
    header->has_rle_definitions = header->has_rle_repetitions = true;
    for (ThriftField field = {0}; thrift_next(thrift, &field, fields_to(6));) {
        switch (field.id) {
        case 1: header->values = read_size(thrift, field); break;
        case 2:
        case 3: thrift_require(thrift, read_size(thrift, field) <= header->values); break;
        case 4: header->encoding = read_size(thrift, field); break;
        case 5: header->definitions_size = read_size(thrift, field); break;
        case 6: header->repetitions_size = read_size(thrift, field); break;
        case 7:
            thrift_require(thrift, field.type == THRIFT_TRUE || field.type == THRIFT_FALSE);
            header->is_compressed = field.type == THRIFT_TRUE;
            break;
        default: thrift_skip(thrift, field.type);
        }
    }
}

bool page_header_parse(Cursor *bytes, PageHeader *header) {
    Thrift thrift = {*bytes, false};
    *header = (PageHeader){.crc = -1, .is_compressed = true};
    bool has_details = false;
    for (ThriftField field = {0}; thrift_next(&thrift, &field, fields_to(3));) {
        switch (field.id) {
        case 1: header->type = read_size(&thrift, field); break;
        case 2: header->size = read_size(&thrift, field); break;
        case 3: header->stored_size = read_size(&thrift, field); break;
        case 4: header->crc = (uint32_t)thrift_integer(&thrift, field.type, THRIFT_I32); break;
        default: /* The details of each type of page have a field of their own, from 5 on. */
            has_details = field.type == THRIFT_STRUCT && (uint64_t)field.id == 5 + header->type;
            if (!has_details) return false;
            if (header->type == PAGE_DATA) read_data_header(&thrift, header);
            else if (header->type == PAGE_DICTIONARY) read_dictionary_header(&thrift, header);
            else if (header->type == PAGE_DATA_V2) read_data_header_v2(&thrift, header);
            else return false;
        }
    }
    *bytes = thrift.bytes;
    return has_details && !thrift.failed;
}
