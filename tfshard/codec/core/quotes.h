/* The quotes of well-formed CSV. sources/csv/rows.py has the whole grammar. */
#ifndef TFSHARD_QUOTES_H
#define TFSHARD_QUOTES_H

#include "cursor.h"

enum { QUOTES_CLOSED = -1, QUOTES_IRREGULAR = -2 };

/* Follows quotes that open and close cells by turns, and says of each of the ascending `places`
 * whether it lies outside them.
 *
 * Returns where the quoted part starts that is still open at the end, or QUOTES_CLOSED. Gives up
 * with QUOTES_IRREGULAR at a quote that has no delimiter, line end or quote on its outer side. */
int64_t quotes_follow(Cursor text, uint8_t delimiter, const int64_t *places, size_t count,
                      uint8_t *outside);

#endif
