/* The sites of a round, and how they are to be combined. */
#ifndef FX_PIPELINES_ROUNDS_COMBINE_AGGREGATION_H
#define FX_PIPELINES_ROUNDS_COMBINE_AGGREGATION_H

#include "core/model/model.h"

typedef struct fx_method fx_method;

/* All of this must outlive the aggregate. */
typedef struct {
    const fx_method *method;
    const double *settings;       /* The method's, in the order of its table. */
    const fx_model *const *sites; /* With their names indexed. The first gives the order. */
    const double *weights;        /* None is negative, and their sum is positive and finite. */
    size_t count;
    const fx_model *base;     /* Optional: what the round started from. It may have more tensors. */
    const char *const *roles; /* The user's "GLOB=ROLE". */
    size_t role_count;
    double clip;       /* With a base: the greatest norm of an update. Zero for none. */
    bool adds_updates; /* The sites were given as differences from the base. */
    bool has_dtype;
    fx_dtype dtype; /* What the caller will cast floats to. They are no narrower until then. */
    _Atomic bool *met_not_finite; /* Optional. Is set when a read fails for such a value. */
} fx_aggregation;

#endif
