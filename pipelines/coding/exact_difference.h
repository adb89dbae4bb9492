/* Lossless coding of one chunk, given the same chunk of a base. */
#ifndef FX_PIPELINES_CODING_EXACT_DIFFERENCE_H
#define FX_PIPELINES_CODING_EXACT_DIFFERENCE_H

#include "pipelines/coding/lossless.h"

/* As fx_lossless_encode and fx_lossless_decode, which is all they do if `base` is NULL. Otherwise
 * it has the size and dtype of the values, and is ignored where the values are smaller without it.
 */
fx_status fx_exact_encode(fx_span values, const void *base, fx_dtype dtype, int level, fx_room *out,
                          fx_scratch *scratch, fx_error *err);
fx_status fx_exact_decode(fx_span stored, const void *base, fx_dtype dtype, fx_room *out,
                          fx_scratch *scratch, fx_error *err);

#endif
