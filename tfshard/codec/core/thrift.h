/* Reads Thrift's compact protocol, in which Parquet writes its footer and its page headers.
 *
 * Malformed bytes set `failed`. From then on numbers read as 0, and structs and lists as empty. */
#ifndef TFSHARD_THRIFT_H
#define TFSHARD_THRIFT_H

#include "cursor.h"

typedef enum {
    THRIFT_TRUE = 1,
    THRIFT_FALSE,
    THRIFT_BYTE,
    THRIFT_I16,
    THRIFT_I32,
    THRIFT_I64,
    THRIFT_DOUBLE,
    THRIFT_BINARY,
    THRIFT_LIST,
    THRIFT_SET,
    THRIFT_MAP,
    THRIFT_STRUCT,
} ThriftType;

typedef struct {
    Cursor bytes;
    bool failed;
} Thrift;

/* The field of a struct that is being read. Start with {0}. */
typedef struct {
    int64_t id;
    unsigned type;
    uint64_t seen; /* a bit for the id of each field so far */
} ThriftField;

#define FIELD_BIT(id) ((uint64_t)1 << (id))

/* Moves to the struct's next field, whose value must then be read or skipped. False at its end,
 * where it fails unless all the `required` fields were there. */
bool thrift_next(Thrift *thrift, ThriftField *field, uint64_t required);

void thrift_skip(Thrift *thrift, unsigned type);

/* Fails unless `holds`. Returns whether all is well. */
static inline bool thrift_require(Thrift *thrift, bool holds) {
    return !(thrift->failed |= !holds);
}

/* Reads a value of the type `found`, which must be `expected`: THRIFT_I32 or THRIFT_I64. */
int64_t thrift_integer(Thrift *thrift, unsigned found, ThriftType expected);

/* The same, for a number that may not be negative. */
uint64_t thrift_count(Thrift *thrift, unsigned found, ThriftType expected);

/* Reads the head of a list of `items`, and returns their number. It is at most the bytes left. */
size_t thrift_list(Thrift *thrift, unsigned found, ThriftType items);

#endif
