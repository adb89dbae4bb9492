/* A sample of the weights before and after a step. It tells whether a later base is that step's
 * result, even after a cast or a lossy pipeline has changed every checksum. */
#ifndef FX_PIPELINES_ROUNDS_STEP_TRAIL_H
#define FX_PIPELINES_ROUNDS_STEP_TRAIL_H

#include "core/base/context.h"
#include "core/model/model.h"

/* Each is a row of `count` values. The lag is what lossy differences had yet to deliver. */
typedef enum { FX_TRAIL_START, FX_TRAIL_END, FX_TRAIL_LAG, FX_TRAIL_ROWS } fx_trail_row;

typedef struct {
    double *values; /* An end of NaN marks a position that was not stepped. */
    size_t count;
} fx_trail;

static inline double *fx_trail_values(const fx_trail *trail, fx_trail_row row)
{
    return trail->values + row * trail->count;
}

/* All zeros, with room for a sample of `like`. */
fx_status fx_trail_init(fx_trail *trail, const fx_model *like, fx_arena *arena, fx_error *err);
/* Fills a row from the tensors of `model` that `like` has. `wanted` is optional: a flag for each
 * tensor of `like`. The others are not read, and give NaN. Floats are rounded to `stored`. */
fx_status fx_trail_sample(fx_trail *trail, fx_trail_row row, const fx_model *like,
                          const fx_model *model, const bool *wanted, fx_dtype stored,
                          const fx_context *ctx, fx_error *err);

/* How a start compares with a copy of the last result, from the worst to the best. */
typedef enum {
    FX_UNLIKE,
    FX_OVERSHOOTS, /* As near as a coarse copy, but it has gone further than one would. */
    FX_LIKE
} fx_likeness;

/* These compare where `next` starts with `last`, and set the lag of `next` unless they say no. */
bool fx_trail_repeats(fx_trail *next, const fx_trail *last);
fx_likeness fx_trail_continues(fx_trail *next, const fx_trail *last);
/* For a start that went whole through a lossy pipeline, whose noise may drown a step. */
bool fx_trail_resembles(const fx_trail *next, const fx_trail *last);

#endif
