/* A chunk of floats as the steps that each took from its base, entropy-coded by the base's
 * exponent. This is form 7 of the zstd stage, after its shift. */
#ifndef FX_PIPELINES_CODING_FLOAT_STEPS_H
#define FX_PIPELINES_CODING_FLOAT_STEPS_H

#include "pipelines/coding/entropy.h"

typedef struct {
    fx_dtype dtype;
    const uint8_t *values;
    size_t count;
    unsigned shift; /* Low bits that neither a value nor the base uses. */
} fx_floats;

typedef struct {
    fx_symbols symbols;
    unsigned top_exponent;
    fx_room escapes;     /* The values that left their base far behind, coded without it. */
    size_t size;         /* About what writing will take, or SIZE_MAX if too many escape. */
    bool exponents_tell; /* They save more than these fine tokens cost over coarser ones. */
} fx_float_steps;

static inline bool fx_has_float_steps(fx_dtype dtype)
{
    return dtype == FX_F32 || dtype == FX_BF16 || dtype == FX_F16;
}

/* `base` is not empty, and `values` has its dtype and count. The steps live in `scratch`. */
fx_status fx_float_steps_find(fx_float_steps *steps, fx_floats base, const uint8_t *values,
                              fx_scratch *scratch, fx_error *err);
/* Appends to `out`, or sets `fits` to false. */
fx_status fx_float_steps_write(const fx_float_steps *steps, fx_room *out, bool *fits,
                               fx_scratch *scratch, fx_error *err);
/* Takes all of `stored`. */
fx_status fx_float_steps_read(fx_cursor *stored, fx_floats base, uint8_t *values,
                              fx_scratch *scratch, fx_error *err);

#endif
