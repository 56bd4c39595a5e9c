/* Picks the few cells of a CSV column that show all there is to know about its type.
 *
 * Cells have one form if they have one short text, or are numbers or ISO dates that differ in
 * nothing that sources/csv/kinds.py looks at. That file alone says what a cell is: a new kind there
 * needs a new distinction here. A cell of no known form stands only for itself. */
#ifndef TFSHARD_CSV_SAMPLES_H
#define TFSHARD_CSV_SAMPLES_H

#include "csv_grid.h"

typedef struct {
    CsvBytes bytes;
    int32_t *offsets; /* `count + 1` of them. The caller writes the first */
    int32_t *rows;
    int32_t *counts; /* of the cells that each stands for */
    size_t count, capacity;
} CsvSamples;

/* Appends the first cell of each form, in the order of their rows. Leaves out nulls and
 * `null_words`. False if `out` is too small. */
bool csv_samples(const CsvGrid *grid, size_t column, const CsvWords *null_words, CsvSamples *out);

#endif
