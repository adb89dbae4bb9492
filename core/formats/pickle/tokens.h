/* Cuts a pickle into its instructions. */
#ifndef FX_CORE_FORMATS_PICKLE_TOKENS_H
#define FX_CORE_FORMATS_PICKLE_TOKENS_H

#include "core/base/bytes.h"
#include "core/base/error.h"

typedef struct {
    unsigned opcode;
    fx_span operand; /* Without its length or its newline. */
    fx_span second;  /* A global's name, after its module. */
} fx_pickle_token;

/* False for an opcode that is not known. If the code is cut short, the cursor overruns. */
bool fx_pickle_next(fx_cursor *code, fx_pickle_token *token);

/* Finds the size of the pickle that `bytes` starts with, and holds it to the limits before anything
 * is built. `size` is 0 if it does not end within them. */
fx_status fx_pickle_measure(fx_span bytes, size_t *size, fx_error *err);

#endif
