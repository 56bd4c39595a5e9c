#include "quotes.h"

#include "csv_window.h"

int64_t quotes_follow(Cursor text, uint8_t delimiter, const int64_t *places, size_t count,
                      uint8_t *outside) {
    CsvDialect dialect = {delimiter, '"'};
    CsvWindow window = CSV_START;
    int64_t size = (int64_t)cursor_left(text), part = 0;
    size_t next = 0;
    for (int64_t at = 0; at < size; at += CSV_WINDOW) {
        if (!window.quotes) { /* where quotes are rare, skip to the byte before the next */
            const uint8_t *quote = memchr(text.at + at, '"', (size_t)(size - at));
            if (!quote) break;
            if (quote - text.at > at) at = quote - text.at - 1;
            for (; next < count && places[next] < at; next++)
                outside[next] = !(window.inside >> 63);
        }
        window = csv_window((Cursor){text.at + at, text.end}, dialect, window);
        if (window.irregular) return QUOTES_IRREGULAR;
        uint64_t openings = window.quotes & window.inside & ~window.doubled;
        if (openings) part = at + 63 - __builtin_clzll(openings);
        for (; next < count && places[next] < at + CSV_WINDOW; next++)
            outside[next] = !(window.inside >> (((uint64_t)places[next] - (uint64_t)at) & 63) & 1);
    }
    for (; next < count; next++) outside[next] = !(window.inside >> 63);
    return window.inside >> 63 ? part : QUOTES_CLOSED;
}
