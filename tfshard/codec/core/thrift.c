#include "thrift.h"

enum { MOST_DEPTH = 32 };

static inline uint64_t read_varint(Thrift *thrift) {
    uint64_t value = 0;
    return thrift_require(thrift, cursor_varint(&thrift->bytes, &value)) ? value : 0;
}

static inline int64_t read_zigzag(Thrift *thrift) {
    uint64_t value = read_varint(thrift);
    return (int64_t)(value >> 1 ^ (0 - (value & 1)));
}

static inline unsigned read_byte(Thrift *thrift) {
    return thrift_require(thrift, !cursor_done(thrift->bytes)) ? *thrift->bytes.at++ : 0;
}

static void skip_bytes(Thrift *thrift, uint64_t size) {
    Cursor skipped;
    thrift_require(thrift, cursor_take(&thrift->bytes, size, &skipped));
}

bool thrift_next(Thrift *thrift, ThriftField *field, uint64_t required) {
    unsigned head = read_byte(thrift);
    if (!head) {
        thrift_require(thrift, (field->seen & required) == required);
        return false;
    }
    /* Writers give fields in order. So none comes twice, which readers might take differently. */
    int64_t id = head >> 4 ? field->id + (head >> 4) : read_zigzag(thrift);
    if (!thrift_require(thrift, id > field->id && id <= INT16_MAX)) return false;
    *field = (ThriftField){id, head & 15, field->seen | (id < 64 ? FIELD_BIT(id) : 0)};
    return true;
}

static size_t read_list_head(Thrift *thrift, unsigned *items) {
    unsigned head = read_byte(thrift);
    uint64_t count = head >> 4 == 15 ? read_varint(thrift) : head >> 4;
    *items = head & 15;
    bool is_sound = *items <= THRIFT_STRUCT && count <= cursor_left(thrift->bytes);
    return thrift_require(thrift, is_sound) ? (size_t)count : 0;
}

static void skip_value(Thrift *thrift, unsigned type, unsigned depth) {
    if (type >= THRIFT_I16 && type <= THRIFT_I64) {
        read_varint(thrift);
    } else if (type == THRIFT_BINARY) {
        skip_bytes(thrift, read_varint(thrift));
    } else if (type == THRIFT_BYTE || type == THRIFT_DOUBLE) {
        skip_bytes(thrift, type == THRIFT_BYTE ? 1 : 8);
    } else if (type == THRIFT_STRUCT && depth < MOST_DEPTH) {
        for (ThriftField field = {0}; thrift_next(thrift, &field, 0);)
            skip_value(thrift, field.type, depth + 1);
    } else if (type == THRIFT_LIST && depth < MOST_DEPTH) {
        unsigned items;
        for (size_t left = read_list_head(thrift, &items); left && !thrift->failed; left--)
            skip_value(thrift, items <= THRIFT_FALSE ? THRIFT_BYTE : items, depth + 1);
    } else { /* A field's type holds its boolean. Parquet has no sets or maps. */
        thrift_require(thrift, type == THRIFT_TRUE || type == THRIFT_FALSE);
    }
}

void thrift_skip(Thrift *thrift, unsigned type) { skip_value(thrift, type, 0); }

int64_t thrift_integer(Thrift *thrift, unsigned found, ThriftType expected) {
    int64_t value = read_zigzag(thrift);
    bool fits = expected == THRIFT_I64 || (value >= INT32_MIN && value <= INT32_MAX);
    return thrift_require(thrift, found == expected && fits) ? value : 0;
}

uint64_t thrift_count(Thrift *thrift, unsigned found, ThriftType expected) {
    int64_t value = thrift_integer(thrift, found, expected);
    return thrift_require(thrift, value >= 0) ? (uint64_t)value : 0;
}

size_t thrift_list(Thrift *thrift, unsigned found, ThriftType items) {
    unsigned found_items;
    size_t count = read_list_head(thrift, &found_items);
    bool is_expected = found == THRIFT_LIST && (found_items == items || !count);
    return thrift_require(thrift, is_expected) ? count : 0;
}
