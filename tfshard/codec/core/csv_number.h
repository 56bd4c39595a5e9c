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

#define CSV_ZEROS 0x3030303030303030u
enum { CSV_MOST_DIGITS = 19 };
extern const uint64_t CSV_POWERS_OF_TEN[CSV_MOST_DIGITS + 1];

/* The number that 8 bytes spell, each from 0 to 9. Neighbours join into pairs, and so on. */
static inline uint64_t csv_join_digits(uint64_t digits) {
    digits = (digits * (1 + (10 << 8)) >> 8) & 0x00ff00ff00ff00ffu;
    digits = (digits * (1 + (100 << 16)) >> 16) & 0x0000ffff0000ffffu;
    return digits * (1 + (10000ull << 32)) >> 32;
}

/* The top bit of each byte above 9. A carry can only spoil those after the first. */
static inline uint64_t csv_non_digits(uint64_t digits) {
    return ((digits + 0x7676767676767676u) | digits) & 0x8080808080808080u;
}

/* Reads a part of the grid's text that is from 1 to 8 digits. False for any other, and near the
 * text's end. It is quicker than csv_digits, which has to find where the digits stop. */
ALWAYS_INLINE bool csv_few_digits(const CsvGrid *grid, Cursor part, uint64_t *value) {
    if (cursor_left(part) - 1 >= 8 || grid->text.end - part.at < 8) return false;
    uint64_t digits = (load64(part.at) ^ CSV_ZEROS) << 8 * (8 - cursor_left(part));
    if (csv_non_digits(digits)) return false;
    *value = csv_join_digits(digits);
    return true;
}

/* Reads the digits that start a part of the grid's text, and counts them. False past 10^19. */
ALWAYS_INLINE bool csv_digits(const CsvGrid *grid, Cursor *rest, uint64_t *value, size_t *count) {
    *value = *count = 0;
    for (;;) {
        uint64_t digits = csv_load(grid, *rest) ^ CSV_ZEROS, others = csv_non_digits(digits);
        size_t found = others ? lowest_bit(others) / 8 : 8;
        if (UNLIKELY(*value >= CSV_POWERS_OF_TEN[CSV_MOST_DIGITS - found])) return false;
        digits = digits << 4 * (8 - found) << 4 * (8 - found);
        *value = *value * CSV_POWERS_OF_TEN[found] + csv_join_digits(digits);
        *count += found;
        rest->at += found;
        if ((found < 8) | cursor_done(*rest)) return true;
    }
}

/* Reads a number that has no exponent, and at most 8 digits on either side of its mark. */
ALWAYS_INLINE bool csv_short_number(const CsvGrid *grid, Cursor text, CsvNumber *number) {
    if (csv_few_digits(grid, text, &number->whole)) {
        number->whole_digits = cursor_left(text);
        return true;
    }
    if (cursor_left(text) > 16 || grid->text.end - text.at < 8) return false;
    uint64_t digits = load64(text.at) ^ CSV_ZEROS, others = csv_non_digits(digits);
    size_t found = lowest_bit(others | 1ull << 63) / 8;
    if (!found || found >= cursor_left(text) || (text.at[found] | 2) != '.') return false;
    Cursor fraction = {text.at + found + 1, text.end};
    if (!csv_few_digits(grid, fraction, &number->fraction)) return false;
    number->whole = csv_join_digits(digits << 8 * (8 - found));
    number->whole_digits = found;
    number->mark = text.at[found];
    number->fraction_digits = cursor_left(fraction);
    return true;
}

/* False unless the whole text, a part of the grid's, is a CsvNumber of a modest length. */
ALWAYS_INLINE bool csv_number(const CsvGrid *grid, Cursor text, CsvNumber *number) {
    if (cursor_done(text) || cursor_left(text) > 48) return false;
    *number = (CsvNumber){.negative = *text.at == '-'};
    text.at += number->negative;
    if (csv_short_number(grid, text, number)) return true;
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
