/* One figure for how well a model's weights were kept, which no mask, counter or other buffer of
 * large values can carry. Roles say what is no weight, and values show the buffers that have none.
 */
#ifndef FX_CORE_MEASURE_FIDELITY_H
#define FX_CORE_MEASURE_FIDELITY_H

#include "core/model/distance.h"
#include "core/model/model.h"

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
    bool is_update, is_no_weight;
} fx_fidelity;

/* Of B - base against A - base. Both sides are real, or both complex. A and the base have the dtype
 * of `tensor`; NULL leaves both as they are. */
fx_fidelity fx_fidelity_of_update(const void *a, const fx_tensor *tensor, const void *b,
                                  fx_dtype b_type, const void *base, size_t count);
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
