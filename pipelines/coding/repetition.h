/* Tells from a small sample whether a chunk is worth a search for matches. */
#ifndef FX_PIPELINES_CODING_REPETITION_H
#define FX_PIPELINES_CODING_REPETITION_H

#include "core/base/buf.h"

/* Do values of `width` bytes, or runs of them, recur? In trained weights they do not. */
bool fx_looks_repetitive(fx_span values, size_t width);

/* From a sample: the bits a value that an exact difference of floats will hardly get below. */
double fx_bits_of_distance(fx_span values, const uint8_t *base, size_t width);

#endif
