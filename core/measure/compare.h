/* Compares two models: which tensors correspond, and how far apart their values are. */
#ifndef FX_CORE_MEASURE_COMPARE_H
#define FX_CORE_MEASURE_COMPARE_H

#include "core/base/context.h"
#include "core/measure/fidelity.h"
#include "core/model/model.h"

/* From the gravest to the slightest. */
typedef enum {
    FX_REMOVED,
    FX_ADDED,
    FX_RESHAPED,
    FX_RETYPED, /* Real on one side, and complex on the other. */
    FX_RENAMED,
    FX_CHANGED,
    FX_IDENTICAL
} fx_change;

typedef struct {
    const fx_tensor *a, *b; /* One is NULL for a tensor that was added or removed. */
    fx_change change;
    fx_distance distance; /* From FX_RENAMED on. */
    double snr;           /* Of that distance, but a mask within the tensor is no signal. */
} fx_match;

typedef struct {
    fx_match *matches; /* The worst first. */
    size_t count;
    fx_distance total;     /* As fx_fidelity_total() sums it. */
    const fx_match *worst; /* By SNR. NULL if no values differ. */
    bool compared_values;  /* False if no tensor that holds any has a partner. */
    bool same_tensors;     /* Nothing is graver than FX_CHANGED. */
} fx_comparison;

/* All models have their names indexed. The matches live in the arena. With a base, which is
 * optional, SNRs and cosines are those of the updates A - base and B - base. A tensor of A that the
 * base lacks is all update. */
fx_status fx_compare(fx_comparison *result, const fx_model *a, const fx_model *b,
                     const fx_model *base, fx_arena *arena, const fx_context *ctx, fx_error *err);

/* The tensors of A and B correspond by position. Adds to one entry of `each` for each tensor. */
fx_status fx_compare_values(const fx_model *a, const fx_model *b, const fx_model *base,
                            fx_fidelity *each, const fx_context *ctx, fx_error *err);

/* Refuses a base that has none of the model's tensors: the weights would pass for an update. */
fx_status fx_check_related(const fx_model *model, const fx_model *base, fx_error *err);

#endif
