/* Reads the cells of CSV that are ordinary numbers. sources/csv/numbers.py reads all the others. */
#ifndef TFSHARD_CSV_NUMBER_H
#define TFSHARD_CSV_NUMBER_H

#include "csv_grid.h"

/* A cell of the form -12.50e+07, of which any part but the digits may be left out. */
typedef struct {
    bool negative;
    size_t whole_digits, fraction_digits;
    uint64_t whole, fraction; /* those digits as numbers, each below 10^19 */
    uint8_t mark;             /* a point or comma, or 0 */
    bool has_exponent;
    int exponent; /* of one or two digits */
} CsvNumber;

enum { CSV_MOST_DIGITS = 19 };
extern const uint64_t CSV_POWERS_OF_TEN[CSV_MOST_DIGITS + 1];

/* Reads the digits that start a part of the grid's text, and counts them. False past 10^19. */
ALWAYS_INLINE bool csv_digits(const CsvGrid *grid, Cursor *rest, uint64_t *value, size_t *count) {
    *value = *count = 0;
    for (;;) {
        uint64_t bytes = csv_load(grid, *rest) ^ 0x3030303030303030u;
        /* A carry out of one byte can only spoil those after the first that is no digit. */
        uint64_t others = ((bytes + 0x7676767676767676u) | bytes) & 0x8080808080808080u;
        size_t found = others ? lowest_bit(others) / 8 : 8;
        if (UNLIKELY(*value >= CSV_POWERS_OF_TEN[CSV_MOST_DIGITS - found])) return false;
        /* With zeros in front, neighbours join into pairs, the pairs into fours, and those. */
        bytes = bytes << 4 * (8 - found) << 4 * (8 - found);
        bytes = (bytes * 10 + (bytes >> 8)) & 0x00ff00ff00ff00ffu;
        bytes = (bytes * 100 + (bytes >> 16)) & 0x0000ffff0000ffffu;
        bytes = (bytes * 10000 + (bytes >> 32)) & 0xffffffffu;
        *value = *value * CSV_POWERS_OF_TEN[found] + bytes;
        *count += found;
        rest->at += found;
        if ((found < 8) | cursor_done(*rest)) return true;
    }
}

/* False unless the whole text, a part of the grid's, is a CsvNumber of a modest length. */
ALWAYS_INLINE bool csv_number(const CsvGrid *grid, Cursor text, CsvNumber *number) {
    if (cursor_done(text) || cursor_left(text) > 48) return false;
    *number = (CsvNumber){.negative = *text.at == '-'};
    text.at += number->negative;
    if (!csv_digits(grid, &text, &number->whole, &number->whole_digits)) return false;
    if (cursor_done(text)) return number->whole_digits > 0;
    if (*text.at == '.' || *text.at == ',') {
        number->mark = *text.at++;
        if (!csv_digits(grid, &text, &number->fraction, &number->fraction_digits)) return false;
        if (!number->fraction_digits) return false;
        if (cursor_done(text)) return true;
    } else if (!number->whole_digits) {
        return false;
    }
    if ((*text.at++ | 0x20) != 'e' || cursor_done(text)) return false;
    bool below = *text.at == '-';
    text.at += below | (*text.at == '+');
    uint64_t exponent;
    size_t digits;
    if (!csv_digits(grid, &text, &exponent, &digits) || !digits || digits > 2) return false;
    number->has_exponent = true;
    number->exponent = below ? -(int)exponent : (int)exponent;
    return cursor_done(text);
}

/* Gives the nearest double, or false for a number that would take more than 128 bits to round. */
bool csv_number_to_double(const CsvNumber *number, double *value);

/* Writes a column as int64 or double. Empty cells and `null_words` are null. False at the first
 * cell that is anything but such a number with the decimal mark `mark`. */
bool csv_numbers(const CsvGrid *grid, size_t column, const CsvWords *null_words, uint8_t mark,
                 bool floats, uint8_t *values, CsvValidity *valid);

#endif
