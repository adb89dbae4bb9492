/* Converts values from one dtype to another. */
#ifndef FX_CORE_MODEL_CAST_H
#define FX_CORE_MODEL_CAST_H

#include "core/model/dtype.h"

/* How many values to widen at a time, so that they stay in the first-level cache. */
enum { FX_BLOCK = 1024 };

/* Complex numbers have no cast. No tensor is cast to the exponent-only float8, which has neither
 * sign nor zero; fx_cast takes it all the same, for what is computed from such values. */
bool fx_cast_exists(fx_dtype from, fx_dtype to);

/* Rounds to nearest even. Returns false if `to_type` is an integer that cannot hold a value. */
bool fx_cast(void *to, fx_dtype to_type, const void *from, fx_dtype from_type, size_t count);

/* Value `index` of a real dtype. A long double holds every one exactly, 64-bit integers too. */
long double fx_value_at(const void *values, fx_dtype dtype, size_t index);

/* For arithmetic, a complex value counts as two real ones. This is their type. */
fx_dtype fx_real_dtype(fx_dtype dtype);
/* The same, and it turns a count of values into one of real ones. */
fx_dtype fx_real_parts(fx_dtype dtype, size_t *count);

/* Values of any dtype, taken as doubles a block at a time. */
typedef struct {
    const unsigned char *next;
    fx_dtype dtype;
    size_t left;
} fx_blocks;

fx_blocks fx_blocks_over(const void *values, fx_dtype dtype, size_t count);
/* Splits off up to `most` values, as they are stored. */
fx_blocks fx_blocks_take(fx_blocks *blocks, size_t most);
/* Returns how many it stored; zero at the end. */
size_t fx_blocks_next(fx_blocks *blocks, double block[static FX_BLOCK]);

#endif
