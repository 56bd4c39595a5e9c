#include "arrow_batch.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct {
    ArrowArray array, *child;
    const void *buffers[3];
} LentArray;

typedef struct {
    ColumnBuilder builder;
    LentArray lists, values;
} BatchColumn;

struct ArrowBatch {
    atomic_size_t holders; /* the maker, and each array that is lent */
    size_t column_count;
    BatchColumn *columns;
    ArrowArray **children;
    const void *no_validity;
};

/* A few batches are kept for their memory. malloc would give it back to the system, and fresh
 * pages cost about as much as filling them. */
enum { SPARE_BATCHES = 4, MOST_SPARE_BYTES = 20 << 20 };
static _Atomic(ArrowBatch *) spares[SPARE_BATCHES];

static bool fill_validity(Buffer *validity, size_t bits) {
    size_t size = (bits + 7) / 8;
    if (size <= validity->size) return true;
    if (!buffer_reserve(validity, size - validity->size)) return false;
    memset(buffer_end(validity), 0xff, size - validity->size);
    validity->size = size;
    return true;
}

bool builder_extend(ArrayBuilder *array, size_t count, const Nulls *nulls) {
    size_t first = array->length;
    array->length += count, array->null_count += nulls->count;
    if (!nulls->count) return true;
    if (!fill_validity(&array->validity, array->length + 64)) return false;
    uint8_t *at = array->validity.data + first / 8;
    for (size_t word = 0; 64 * word < count; word++, at += 8) {
        store64(at, load64(at) & ~(nulls->words[word] << first % 8));
        at[8] &= (uint8_t)~(nulls->words[word] >> 1 >> (63 - first % 8));
    }
    return true;
}

static void builder_free(ArrayBuilder *array) {
    free(array->validity.data);
    free(array->items.data);
    free(array->data.data);
}

static void batch_free(ArrowBatch *batch) {
    for (size_t i = 0; i < batch->column_count; i++) {
        builder_free(&batch_column(batch, i)->lists);
        builder_free(&batch_column(batch, i)->values);
    }
    free(batch->columns);
    free(batch->children);
    free(batch);
}

/* Returns the bytes that it keeps. */
static size_t builder_clear(ArrayBuilder *array) {
    array->length = array->null_count = 0;
    array->validity.size = array->items.size = array->data.size = 0;
    return array->validity.capacity + array->items.capacity + array->data.capacity;
}

void batch_drop(ArrowBatch *batch) {
    if (atomic_fetch_sub(&batch->holders, 1) > 1) return;
    size_t kept = 0;
    for (size_t i = 0; i < batch->column_count; i++)
        kept += builder_clear(&batch_column(batch, i)->lists) +
                builder_clear(&batch_column(batch, i)->values);
    for (size_t i = 0; i < SPARE_BATCHES && batch && kept <= MOST_SPARE_BYTES; i++)
        batch = atomic_exchange(&spares[i], batch);
    if (batch) batch_free(batch);
}

static ArrowBatch *take_spare(size_t columns) {
    for (size_t i = 0; i < SPARE_BATCHES; i++) {
        ArrowBatch *batch = atomic_exchange(&spares[i], NULL);
        if (batch && batch->column_count == columns) return batch;
        if (batch) batch_free(batch);
    }
    return NULL;
}

ArrowBatch *batch_new(size_t columns) {
    ArrowBatch *batch = take_spare(columns);
    if (!batch) {
        if (!(batch = calloc(1, sizeof *batch))) return NULL;
        batch->columns = calloc(columns, sizeof *batch->columns);
        batch->children = calloc(columns, sizeof *batch->children);
        if (!batch->columns || !batch->children) {
            batch_free(batch);
            return NULL;
        }
        batch->column_count = columns;
    }
    atomic_store(&batch->holders, 1);
    return batch;
}

ColumnBuilder *batch_column(ArrowBatch *batch, size_t number) {
    return &batch->columns[number].builder;
}

static void release_array(ArrowArray *array) {
    ArrowBatch *batch = array->private_data;
    for (int64_t i = 0; i < array->n_children; i++)
        if (array->children[i]->release) array->children[i]->release(array->children[i]);
    array->release = NULL;
    batch_drop(batch);
}

static ArrowArray lent_array(ArrowBatch *batch, size_t length, const void **buffers, int count) {
    atomic_fetch_add(&batch->holders, 1);
    return (ArrowArray){.length = (int64_t)length,
                        .n_buffers = count,
                        .buffers = buffers,
                        .release = release_array,
                        .private_data = batch};
}

static ArrowArray *lend(ArrowBatch *batch, const ArrayBuilder *built, bool has_strings,
                        LentArray *lent) {
    lent->buffers[0] = built->validity.size ? built->validity.data : NULL;
    lent->buffers[1] = built->items.data, lent->buffers[2] = built->data.data;
    lent->array = lent_array(batch, built->length, lent->buffers, has_strings ? 3 : 2);
    /* Arrow drops the validity of an array that it knows to have no null. -1 is "unknown". */
    bool hides_count = lent->buffers[0] && !built->null_count;
    lent->array.null_count = hides_count ? -1 : (int64_t)built->null_count;
    return &lent->array;
}

static bool complete_validity(ArrayBuilder *array, bool always) {
    return !(array->null_count || always) || fill_validity(&array->validity, array->length);
}

bool batch_lend(ArrowBatch *batch, size_t rows, ArrowArray *out) {
    for (size_t i = 0; i < batch->column_count; i++) {
        ColumnBuilder *built = batch_column(batch, i);
        if (!complete_validity(&built->lists, false) ||
            !complete_validity(&built->values, built->keeps_validity))
            return false;
    }
    for (size_t i = 0; i < batch->column_count; i++) {
        BatchColumn *column = &batch->columns[i];
        const ColumnBuilder *built = &column->builder;
        batch->children[i] = lend(batch, &built->values, built->has_strings, &column->values);
        if (!built->has_lists) continue;
        column->lists.child = batch->children[i];
        batch->children[i] = lend(batch, &built->lists, false, &column->lists);
        column->lists.array.n_children = 1, column->lists.array.children = &column->lists.child;
    }
    *out = lent_array(batch, rows, &batch->no_validity, 1);
    out->n_children = (int64_t)batch->column_count, out->children = batch->children;
    return true;
}
