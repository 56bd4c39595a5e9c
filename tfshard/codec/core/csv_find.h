/* Lists where some bytes occur in a text. */
#ifndef TFSHARD_CSV_FIND_H
#define TFSHARD_CSV_FIND_H

#include "buffer.h"

/* Appends the place of each byte that is one of `wanted`, as an int64. False if memory runs out. */
bool csv_find(Cursor text, Cursor wanted, Buffer *places);

#endif
