/* One figure for how well a model's weights were kept, which no mask, counter or other buffer of
 * large values can carry. It goes by values alone: names and dtypes do not survive OpenFL. */
#ifndef FX_CORE_MEASURE_FIDELITY_H
#define FX_CORE_MEASURE_FIDELITY_H

#include "core/base/error.h"
#include "core/model/distance.h"

typedef struct {
    fx_distance distance;
    double count;
} fx_band;

/* A tensor's distance, kept in two bands so that a mask within it can be told from the rest.
 * Starts as {0}. The first side is the signal, and decides the band. */
typedef struct {
    fx_band small, large;
    double least_large;                /* Zero if the large band is empty. */
    bool has_fractions, has_negatives; /* Among the small values. */
    bool is_update;
} fx_fidelity;

/* Of B - base against A - base. Both sides are real, or both complex. The base has the dtype of A;
 * NULL leaves both as they are. */
fx_fidelity fx_fidelity_of_update(const void *a, fx_dtype a_type, const void *b, fx_dtype b_type,
                                  const void *base, size_t count);
void fx_fidelity_add(fx_fidelity *total, const fx_fidelity *part);
/* Lets a tensor of a sample stand for so many times its values and its energy. */
void fx_fidelity_scale(fx_fidelity *tensor, double values, double energy);
/* The plain distance, over all of the tensor's values. */
fx_distance fx_fidelity_distance(const fx_fidelity *tensor);

/* The distance over a model. It is the plain sum, unless buffers outweigh the weights: then they
 * are no signal, and their errors count in proportion to their own values. `max_error` and
 * `unequal` always cover everything. Unless it is NULL, `counted` gets what each tensor adds. */
fx_status fx_fidelity_total(fx_distance *total, fx_distance *counted, const fx_fidelity *tensors,
                            size_t count, fx_error *err);
/* The SNR of one tensor by the same rule, so that a mask in it hides nothing. */
fx_status fx_fidelity_snr(double *snr, const fx_fidelity *tensor, fx_error *err);

#endif
