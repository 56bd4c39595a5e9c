#include "csv_samples.h"

#include "csv_number.h"

/* The top byte of a form tells its family. A short text has its length there, plus SHORT_TEXT. */
enum { NO_FORM, SMALL_COUNT, NUMBER, TIMESTAMP, SHORT_TEXT };
enum { SLOT_BITS = 8, SLOTS = 1 << SLOT_BITS, PROBES = 4 };

static inline uint64_t with_fact(uint64_t form, bool fact) { return form << 1 | fact; }

/* Whether a float with this many bits of precision would round the number. */
static inline bool is_rounded(uint64_t number, unsigned precision) {
    return number >> lowest_bit(number | 1ull << 63) >> precision != 0;
}

ALWAYS_INLINE uint64_t number_form(const CsvGrid *grid, Cursor text) {
    CsvNumber number;
    /* Nearer to the end of int64, a float rounds past it. */
    if (!csv_number(grid, text, &number) || number.whole > 9223000000000000000u) return NO_FORM;
    bool is_whole = !number.fraction;
    if (is_whole && !number.whole_digits) return NO_FORM; /* what .000 is depends on its length */
    if (number.has_exponent) { /* only if it is plain to see that it has a fraction */
        CsvNumber copy = number;
        double value;
        if (number.mark == ',' || !csv_number_to_double(&copy, &value)) return NO_FORM;
        if (value > 1e15 || value < -1e15 || value == (double)(int64_t)value) return NO_FORM;
        is_whole = false;
    }
    uint64_t form = number.mark;
    form = with_fact(form, number.negative);
    form = with_fact(form, number.has_exponent);
    form = with_fact(form, text.at[number.negative] == '0');
    form = with_fact(form, number.whole_digits > 0);
    form = with_fact(form, number.whole_digits > 1);
    form = with_fact(form, number.whole_digits > 3);
    form = with_fact(form, number.fraction_digits == 3);
    form = with_fact(form, is_whole);
    form = with_fact(form, is_whole & is_rounded(number.whole, 24));
    form = with_fact(form, is_whole & is_rounded(number.whole, 53));
    return form | (uint64_t)NUMBER << 56;
}

/* The number that two digits make, or one above 99. */
static inline unsigned two_digits(const uint8_t *at) {
    unsigned tens = at[0] - (unsigned)'0', ones = at[1] - (unsigned)'0';
    return ((tens > 9) | (ones > 9)) ? 100 : 10 * tens + ones;
}

/* Whether 10 bytes are a day of the years 1600 to 2199, none of which is unusual. */
static inline bool is_date(const uint8_t *at) {
    static const uint8_t lengths[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    unsigned century = two_digits(at), year = two_digits(at + 2);
    unsigned month = two_digits(at + 5), day = two_digits(at + 8);
    if (at[4] != '-' || at[7] != '-' || century < 16 || century > 21 || year > 99) return false;
    if (month < 1 || month > 12 || day < 1) return false;
    return day <= lengths[month - 1] || (day == 29 && (year ? year : century) % 4 == 0);
}

/* The form of 2026-01-15, or of 2026-01-15T10:30:00.250Z with or without fraction and zone. */
static uint64_t timestamp_form(const CsvGrid *grid, Cursor text) {
    const uint8_t *at = text.at;
    size_t size = cursor_left(text);
    if ((size != 10 && size < 19) || !is_date(at)) return NO_FORM;
    if (size == 10) return (uint64_t)TIMESTAMP << 56;
    if ((at[10] != 'T' && at[10] != ' ') || at[13] != ':' || at[16] != ':') return NO_FORM;
    if (two_digits(at + 11) > 23 || two_digits(at + 14) > 59 || two_digits(at + 17) > 59)
        return NO_FORM;
    text.at += 19;
    uint64_t nanos = 0;
    size_t digits = 0;
    if (!cursor_done(text) && *text.at == '.') {
        text.at++;
        if (!csv_digits(grid, &text, &nanos, &digits) || !digits || digits > 9) return NO_FORM;
        nanos *= CSV_POWERS_OF_TEN[9 - digits];
    }
    /* What is left goes into the form as it is, so it need not be understood. */
    if (cursor_left(text) > 6 || (!cursor_done(text) && !text.end[-1])) return NO_FORM;
    uint64_t zone = csv_load(grid, text);
    if (zone && *text.at != 'Z' && *text.at != '+' && *text.at != '-') return NO_FORM;
    uint64_t form = zone << 4 | (digits + 1);
    form = with_fact(form, at[10] == 'T');
    form = with_fact(form, nanos != 0);
    form = with_fact(form, nanos % 1000000 != 0);
    form = with_fact(form, nanos % 1000 != 0);
    return form | (uint64_t)TIMESTAMP << 56;
}

ALWAYS_INLINE uint64_t form_of(const CsvGrid *grid, Cursor text) {
    size_t size = cursor_left(text);
    uint64_t ignored;
    if (size <= 7 && csv_few_digits(grid, text, &ignored) && (*text.at != '0') | (size == 1))
        return (uint64_t)SMALL_COUNT << 56; /* the commonest number, which no float rounds */
    if ((csv_load(grid, text) & 0xff0000ff00000000u) == 0x2d00002d00000000u) /* ????-??- */
        return timestamp_form(grid, text);
    uint64_t form = number_form(grid, text);
    if (form || size > 7) return form;
    return csv_load(grid, text) | (uint64_t)(SHORT_TEXT + size) << 56;
}

bool csv_samples(const CsvGrid *shared, size_t column, const CsvWords *null_words,
                 CsvSamples *out) {
    const CsvGrid grid = *shared;
    /* A form that loses its slot is sampled again, which is slower and no less right. */
    uint64_t forms[SLOTS + PROBES] = {NO_FORM};
    int32_t *counts[SLOTS + PROBES];
    for (size_t row = 0; row < grid.rows; row++) {
        CsvCell cell = csv_cell(&grid, row, column);
        if (csv_is_null(cell) || csv_is_word(null_words, cell.text)) continue;
        uint64_t form = form_of(&grid, cell.text);
        if (form) {
            size_t slot = (size_t)(form * 0x9e3779b97f4a7c15u >> (64 - SLOT_BITS));
            for (size_t last = slot + PROBES - 1; slot < last; slot++)
                if (LIKELY(forms[slot] == form) || !forms[slot]) break;
            if (LIKELY(forms[slot] == form)) {
                ++*counts[slot];
                continue;
            }
            forms[slot] = form;
            counts[slot] = out->counts + out->count;
        }
        if (out->count == out->capacity || !csv_append(&out->bytes, &grid, cell)) return false;
        out->rows[out->count] = (int32_t)row;
        out->counts[out->count] = 1;
        out->offsets[++out->count] = (int32_t)out->bytes.size;
    }
    return true;
}
