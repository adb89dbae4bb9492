/* Values that one uniform step would ruin. They are told by the values alone, since a tensor in a
 * federation, or arr_7, has no name to go by. NaN and infinities are passed over. */
#ifndef FX_PIPELINES_CODING_DELICATE_H
#define FX_PIPELINES_CODING_DELICATE_H

#include "core/base/bytes.h"
#include "core/model/dtype.h"

/* True of indices, masks and counts. `as_floats` are the `values` from fx_as_floats. Values so
 * large that their dtype has no fractions for them prove nothing by themselves. */
bool fx_are_whole_numbers(const void *values, fx_dtype dtype, const float *as_floats, size_t count);

/* True if nearly all have one sign, and some are much nearer zero than others. Variances and second
 * moments are like this, and a model divides by them. */
bool fx_is_spread_on_one_side(const float *values, size_t count);
/* Also true of a few values of very uneven sizes, such as the means beside those variances. */
bool fx_needs_relative_precision(const float *values, size_t count);

/* True if a value is not far from zero beside its own change, or beside the `usual` one. */
bool fx_is_near_zero(float value, float change, float usual);
/* Tells the scales of a normalisation layer from variances, by their update. A weight moves a
 * little, whatever its size. A variance moves far, or in proportion to itself. */
bool fx_moves_like_weights(const float *values, const float *base, size_t count);

/* Shortens each value's mantissa to `kept_bits`, to nearest. None becomes zero or infinite.
 * Values that differ mostly in the bits that would go are copied as they are. */
void fx_round_mantissas(uint8_t *rounded, fx_span values, fx_dtype dtype, unsigned kept_bits);

/* The magnitude from which values stand apart from the rest, as a mask's do; else infinity. */
float fx_extreme_threshold(const float *values, size_t count);
/* Judges by a sample: if the kernels' peak of the values is under this, none is extreme. */
uint32_t fx_ordinary_peak(const float *values, size_t count);

#endif
