#include "csv_number.h"

#include <float.h>

const uint64_t CSV_POWERS_OF_TEN[] = {
    1u, 10u, 100u, 1000u, 10000u, 100000u, 1000000u, 10000000u, 100000000u, 1000000000u,
    10000000000u, 100000000000u, 1000000000000u, 10000000000000u, 100000000000000u,
    1000000000000000u, 10000000000000000u, 100000000000000000u, 1000000000000000000u,
    10000000000000000000u,
};

/* 10^22 is the last power of ten that a double holds, and 5^27 the last of five that 64 bits do. */
enum { MOST_EXACT_TENS = 22, MOST_FIVES = 27 };
static const double EXACT_TENS[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

/* Gives the double nearest to digits / 10^tens, by dividing in integers. */
static bool divide_exactly(uint64_t digits, int tens, double *value) {
#ifdef __SIZEOF_INT128__
    if (!digits || tens < 0 || tens > MOST_FIVES) return false;
    int half = tens / 2, rest = tens - half;
    uint64_t fives = (CSV_POWERS_OF_TEN[half] >> half) * (CSV_POWERS_OF_TEN[rest] >> rest);
    int up = __builtin_clzll(digits), down = __builtin_clzll(fives);
    __uint128_t dividend = (__uint128_t)(digits << up) << 62;
    uint64_t divisor = fives << down, quotient = (uint64_t)(dividend / divisor);
    /* The quotient has at least 62 bits, so its last can stand for the remainder in rounding. */
    quotient |= (__uint128_t)quotient * divisor != dividend;
    uint64_t scale_bits = (uint64_t)(1023 - 62 - up + down - tens) << 52;
    double scale;
    memcpy(&scale, &scale_bits, sizeof scale);
    *value = (double)(int64_t)quotient * scale;
    return true;
#else
    (void)digits, (void)tens, (void)value;
    return false;
#endif
}

ALWAYS_INLINE bool to_double(const CsvNumber *number, double *value) {
    size_t places = number->fraction_digits;
    uint64_t digits = number->fraction, bits;
    if (UNLIKELY(places > CSV_MOST_DIGITS)) {
        if (number->whole) return false;
    } else {
        if (UNLIKELY(number->whole >= CSV_POWERS_OF_TEN[CSV_MOST_DIGITS - places])) return false;
        digits += number->whole * CSV_POWERS_OF_TEN[places];
    }
    int tens = (int)places - number->exponent;
    /* One operation on two exact doubles rounds rightly, unless it is carried out more finely. */
    if (FLT_EVAL_METHOD == 0 && digits <= 1ull << 53 && tens >= -MOST_EXACT_TENS &&
        tens <= MOST_EXACT_TENS) {
        double exact = (double)(int64_t)digits;
        *value = tens < 0 ? exact * EXACT_TENS[-tens] : exact / EXACT_TENS[tens];
    } else if (!divide_exactly(digits, tens, value)) {
        return false;
    }
    memcpy(&bits, value, sizeof bits); /* signs are random, so a branch would be slow */
    bits |= (uint64_t)number->negative << 63;
    memcpy(value, &bits, sizeof bits);
    return true;
}

bool csv_number_to_double(const CsvNumber *number, double *value) {
    return to_double(number, value);
}

ALWAYS_INLINE bool read_column(const CsvGrid grid, size_t column, const CsvWords *null_words,
                               uint8_t mark, bool floats, uint8_t *values, CsvValidity *valid) {
    CsvValidity validity = *valid;
    for (size_t row = 0; row < grid.rows; row++) {
        Cursor text = csv_cell(&grid, row, column).text;
        bool is_null = cursor_done(text) || csv_is_word(null_words, text);
        uint64_t bits = 0;
        if (!is_null) {
            CsvNumber number;
            if (!csv_number(&grid, text, &number) || (number.mark && number.mark != mark))
                return false;
            if (floats) {
                double value;
                if (!to_double(&number, &value)) return false;
                memcpy(&bits, &value, sizeof bits);
            } else {
                if (number.fraction || number.has_exponent || !number.whole_digits) return false;
                if (number.whole > INT64_MAX) return false;
                bits = number.negative ? -number.whole : number.whole;
            }
        }
        store64(values + 8 * row, bits);
        csv_set_valid(&validity, row, !is_null);
    }
    *valid = validity;
    return true;
}

bool csv_numbers(const CsvGrid *grid, size_t column, const CsvWords *null_words, uint8_t mark,
                 bool floats, uint8_t *values, CsvValidity *valid) {
    return floats ? read_column(*grid, column, null_words, mark, true, values, valid)
                  : read_column(*grid, column, null_words, mark, false, values, valid);
}
